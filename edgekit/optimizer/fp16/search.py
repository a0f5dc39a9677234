"""Finding the few nodes whose rounding spoils the outputs.

A group of nodes is measured by the error at the outputs when it alone is in fp16. Only the worst group
is ever split, so one culprit among n nodes takes about 2 log2(n) trials.
"""

import heapq
from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache

Error = Callable[[frozenset[str]], float]  # at the outputs, with only these nodes in fp16

MOST_SPLITS = 48  # an error that is spread over more nodes is met with whole groups
MOST_RELEASES = 24


@dataclass(frozen=True)
class _Group:
    nodes: tuple[str, ...]
    error: float
    cost: float

    def __lt__(self, other: "_Group") -> bool:
        return self.error > other.error  # the heap gives the worst first


def culprits(
    groups: Sequence[Sequence[str]], costs: Mapping[str, float], error: Error, tolerance: float
) -> set[str]:
    """Nodes of `groups` to keep in float32, at a low total cost. All of them, if nothing less will do."""
    everything, error = frozenset(node for group in groups for node in group), cache(error)

    def measured(nodes: Sequence[str]) -> _Group:
        return _Group(tuple(nodes), error(frozenset(nodes)), sum(costs[node] for node in nodes))

    def suffice(kept: Sequence[_Group]) -> bool:
        return error(everything.difference(*(group.nodes for group in kept))) <= tolerance

    waiting = sorted(measured(group) for group in groups if group)
    singles: list[_Group] = []
    choices, splits = [], 0
    while waiting and splits < MOST_SPLITS:
        worst = heapq.heappop(waiting)
        if middle := len(worst.nodes) // 2:
            splits += 1
            heapq.heappush(waiting, measured(worst.nodes[:middle]))
            heapq.heappush(waiting, measured(worst.nodes[middle:]))
            continue
        singles.append(worst)
        # While another group is far over the tolerance by itself, the trial would be wasted.
        if not (waiting and waiting[0].error > 2 * tolerance) and suffice(singles):
            choices.append(_cheapest(singles, suffice))
            break
    choices.append(_cheapest(singles + waiting, suffice))  # many light nodes may stand in for one layer
    best = min(choices, key=lambda kept: sum(group.cost for group in kept))
    return {node for group in best for node in group.nodes}


def _cheapest(groups: list[_Group], suffice: Callable[[Sequence[_Group]], bool]) -> list[_Group]:
    """Take those that remove the most noise for their cost, then give back what is not needed."""
    ranked = sorted(groups, key=lambda group: -group.error * group.error / group.cost)
    kept = ranked[: bisect_left(range(len(ranked)), True, key=lambda count: suffice(ranked[:count]))]
    for group in sorted(kept, key=lambda group: (-group.cost, group.error))[:MOST_RELEASES]:
        if suffice(rest := [other for other in kept if other is not group]):
            kept = rest
    return kept
