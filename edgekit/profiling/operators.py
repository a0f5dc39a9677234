"""Time by node and by operator type, from the events of onnxruntime's profiler."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

_RUN, _NODE_SUFFIX = "model_run", "_kernel_time"


class Event(NamedTuple):
    name: str
    op: str  # empty for a whole run
    provider: str
    start: int  # microseconds, as is the duration
    duration: int


@dataclass(frozen=True, kw_only=True)
class NodeTime:
    name: str
    op: str
    provider: str
    inside: str  # the Loop, If or Scan whose body holds it, or empty
    calls: float  # in a run, on average
    ms: float  # in the median run, without the nodes of its body
    share: float


@dataclass(frozen=True, kw_only=True)
class OperatorTime:
    op: str
    nodes: int
    ms: float
    share: float


@dataclass
class _Call:
    event: Event
    body: list["_Call"] = field(default_factory=list)

    def own_times(self, inside: str = "") -> Iterator[tuple[tuple[str, str, str, str], int]]:
        event, name = self.event, self.event.name.removesuffix(_NODE_SUFFIX)
        own = event.duration - sum(call.event.duration for call in self.body)
        yield (name, event.op, event.provider, inside), max(own, 0)
        for call in self.body:
            yield from call.own_times(f"{inside} > {name}" if inside else name)


def node_times(events: Iterable[Event], warm: Sequence[bool]) -> tuple[NodeTime, ...]:
    """Slowest first. `warm` tells of each run whether it counts; a full profiler records only the first."""
    runs = [run for run, counts in zip(_runs(events), warm, strict=False) if counts]
    times: dict[tuple[str, str, str, str], list[int]] = defaultdict(lambda: [0] * len(runs))
    calls: Counter[tuple[str, str, str, str]] = Counter()
    for index, run in enumerate(runs):
        for key, microseconds in (own for call in run for own in call.own_times()):
            times[key][index] += microseconds
            calls[key] += 1
    medians = {key: statistics.median(values) / 1000 for key, values in times.items()}
    total = sum(medians.values()) or 1
    return tuple(
        NodeTime(
            name=key[0],
            op=key[1],
            provider=key[2],
            inside=key[3],
            calls=calls[key] / len(runs),
            ms=ms,
            share=ms / total,
        )
        for key, ms in sorted(medians.items(), key=lambda item: -item[1])
    )


def operator_times(nodes: Iterable[NodeTime]) -> tuple[OperatorTime, ...]:
    groups: dict[str, list[NodeTime]] = defaultdict(list)
    for node in nodes:
        groups[node.op].append(node)
    totals = (
        OperatorTime(op=op, nodes=len(group), ms=sum(n.ms for n in group), share=sum(n.share for n in group))
        for op, group in groups.items()
    )
    return tuple(sorted(totals, key=lambda total: -total.ms))


def _runs(events: Iterable[Event]) -> Iterator[list[_Call]]:
    """Events come as they ended, so a body's nodes are those just before its owner that began within it."""
    calls: list[_Call] = []
    for event in events:
        if event.name == _RUN:
            yield calls
            calls = []
            continue
        call = _Call(event)
        while calls and _began_within(calls[-1].event, event):
            call.body.append(calls.pop())
        calls.append(call)


def _began_within(earlier: Event, owner: Event) -> bool:
    # A neighbour that took no time can share the start.
    return (earlier.start, earlier.duration) > (owner.start, 0)
