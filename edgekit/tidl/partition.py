"""How TIDL groups the nodes that it accepts into subgraphs. Follows its source of 9.x and 11.2."""

from collections import deque
from collections.abc import Collection
from itertools import groupby

import onnx_ir as ir

from edgekit.graph.nodes import RESHAPES, op_of, reads, variables
from edgekit.targets import Sdk

MAX_SUBGRAPHS = 16
_MAX_NODES = 864


def partition(graph: ir.Graph, accepted: Collection[ir.Node], sdk: Sdk) -> list[list[ir.Node]]:
    """Unbroken runs of accepted nodes, each joined to the run that it alone depends on."""
    groups: list[list[ir.Node]] = []
    owner: dict[ir.Node | None, int] = {}
    for is_accepted, nodes in groupby(visiting_order(graph, sdk), key=accepted.__contains__):
        run = list(nodes)
        if not is_accepted or all(op_of(node) in RESHAPES | {"Cast"} for node in run):
            continue
        sources = {value.producer() for node in run for value in variables(node)} - set(run)
        owners = {owner.get(source, -1) for source in sources}
        index = owners.pop() if len(owners) == 1 and -1 not in owners else len(groups)
        if index == len(groups):
            groups.append([])
        groups[index] += run
        owner.update(dict.fromkeys(run, index))
    if sdk.release >= (11, 0):
        return [part for group in groups for part in _cut_to_size(group)]
    return groups


def visiting_order(graph: ir.Graph, sdk: Sdk) -> list[ir.Node]:
    """File order at first; later releases go breadth first, from one root at a time."""
    if sdk.release < (10, 0):
        return list(graph)
    readers: dict[ir.Value, list[ir.Node]] = {}
    waiting = dict.fromkeys(graph, 0)
    for node in graph:
        for value in reads(node):
            if value.producer() is not None:
                readers.setdefault(value, []).append(node)
                waiting[node] += 1
    order = []
    for root in [node for node in graph if not waiting[node]]:
        queue = deque([root])
        while queue:
            order.append(node := queue.popleft())
            for reader in (reader for value in node.outputs for reader in readers.get(value, ())):
                waiting[reader] -= 1
                if not waiting[reader]:
                    queue.append(reader)
    return order


def _cut_to_size(group: list[ir.Node]) -> list[list[ir.Node]]:
    size = len(group) // -(-len(group) // _MAX_NODES) + 1
    return [group[start : start + size] for start in range(0, len(group), size)]
