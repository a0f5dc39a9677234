"""How TIDL groups the nodes that it supports into subgraphs."""

from collections import defaultdict, deque
from itertools import groupby, permutations

from .operators import is_offloaded

NO_COMPUTE = {"Reshape", "Squeeze", "Unsqueeze", "Cast", "Flatten"}


def partition(graph, options):
    """The node indices of each subgraph."""
    release = options.release.number
    order = _breadth_first(graph) if release >= (10, 0) else range(len(graph.nodes))
    runs = groupby(order, lambda index: is_offloaded(graph, graph.nodes[index], options))
    groups = [list(run) for offloaded, run in runs if offloaded]
    groups = [group for group in groups if {graph.nodes[index].op_type for index in group} - NO_COMPUTE]
    while pair := _feeder_and_fed(graph, groups):
        pair[0].extend(pair[1])
        groups.remove(pair[1])
    if release >= (11, 0):
        largest = sorted(map(len, groups), reverse=True)[: options.max_subgraphs]
        groups = [group for group in groups if len(group) in largest]
    return groups[: options.max_subgraphs]


def _breadth_first(graph):
    """A topological order that exhausts each root before it starts on the next."""
    made = {name for node in graph.nodes for name in node.output if name}
    waiting = [made.intersection(node.input) for node in graph.nodes]
    readers = defaultdict(list)
    for index, names in enumerate(waiting):
        for name in names:
            readers[name].append(index)
    for root in [index for index, names in enumerate(waiting) if not names]:
        queue = deque([root])
        while queue:
            yield queue[0]
            for name in graph.nodes[queue.popleft()].output:
                for reader in readers[name]:
                    waiting[reader].remove(name)
                    if not waiting[reader]:
                        queue.append(reader)


def _feeder_and_fed(graph, groups):
    """The first two groups of which one makes all that the other reads."""
    for feeder, fed in permutations(groups, 2):
        made = {name for index in feeder for name in graph.nodes[index].output}
        if made.issuperset(graph.reads([graph.nodes[index] for index in fed])):
            return feeder, fed
    return None


def schedule(graph, groups):
    """The steps of the whole model, in order: a subgraph's number, or a piece for the Arm."""
    offloaded = {index for group in groups for index in group}
    arm = [node for index, node in enumerate(graph.nodes) if index not in offloaded]
    subgraphs = {number: [graph.nodes[index] for index in group] for number, group in enumerate(groups)}
    known, steps = set(graph.inputs), []
    while True:
        ready, later = [], []
        for node in arm:
            if known.issuperset(graph.variables(node)):
                ready.append(node)
                known.update(node.output)
            else:
                later.append(node)
        arm = later
        if graph.gives(ready):
            steps.append(graph.piece(ready))
        if not subgraphs:
            return steps
        steps.append(
            next(number for number, nodes in subgraphs.items() if known.issuperset(graph.reads(nodes)))
        )
        known.update(name for node in subgraphs.pop(steps[-1]) for name in node.output)
