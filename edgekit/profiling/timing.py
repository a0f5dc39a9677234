"""The one way a model is measured: nodes in a session with the profiler, latency in another without."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

import numpy as np

from edgekit.bundle import Feed
from edgekit.errors import CheckFailed
from edgekit.profiling.operators import NodeTime, node_times
from edgekit.profiling.sessions import Loaded
from edgekit.progress import progress
from edgekit.runtime.inference import Inference
from edgekit.runtime.latency import LatencySplit, median_split
from edgekit.runtime.runner import CPU

Opener = Callable[[bool], AbstractContextManager[Loaded]]  # told whether the profiler is on
_MOST_PROFILED_RUNS = 20  # its events stay in memory


class TookNoNode(CheckFailed):
    """The provider started, and left the whole model to the CPU."""


@dataclass(frozen=True, kw_only=True)
class Latency:
    median_ms: float
    mean_ms: float
    min_ms: float
    p90_ms: float
    p95_ms: float
    p99_ms: float
    max_ms: float
    split: LatencySplit | None  # of the median; only from the accelerator

    @classmethod
    def of(cls, runs_ms: Sequence[float], split: LatencySplit | None) -> "Latency":
        low, median, p90, p95, p99, high = np.percentile(runs_ms, [0, 50, 90, 95, 99, 100]).tolist()
        mean = float(np.mean(runs_ms))
        return cls(
            median_ms=median,
            mean_ms=mean,
            min_ms=low,
            p90_ms=p90,
            p95_ms=p95,
            p99_ms=p99,
            max_ms=high,
            split=split,
        )


@dataclass(frozen=True)
class Timings:
    runs_ms: tuple[float, ...]
    latency: Latency
    outputs: Sequence[Feed]  # for each frame that ran; empty where numpy lacks an output's type
    unknown_options: tuple[str, ...]


def time_nodes(opener: Opener, frames: Sequence[Feed], runs: int, warmup: int) -> tuple[NodeTime, ...]:
    with opener(True) as loaded:
        warm = [counts for _, _, counts in _runs(loaded, frames, min(runs, _MOST_PROFILED_RUNS), warmup)]
        return node_times(loaded.events(), warm)


def time_runs(opener: Opener, frames: Sequence[Feed], runs: int, warmup: int) -> Timings:
    runs_ms, splits, outputs = [], [], {}
    with opener(False) as loaded:
        for index, run, counts in _runs(loaded, frames, runs, warmup):
            if counts:
                runs_ms.append(1000 * run.seconds)
                splits.append(run.split)
                outputs[index] = run.outputs
    latency = Latency.of(runs_ms, median_split(splits))
    return Timings(tuple(runs_ms), latency, list(outputs.values()), loaded.unknown_options)


def require_used(provider: str, nodes: Sequence[NodeTime], name: str) -> None:
    """onnxruntime gives the CPU whatever a provider declines, and says nothing."""
    if provider != CPU and not any(n.provider == provider and not n.op.startswith("Memcpy") for n in nodes):
        raise TookNoNode(
            f"{provider} took no node of {name}, so its time would be the CPU's.",
            "Check that the provider supports the model's operators and types, or use --provider cpu.",
        )


def _runs(
    loaded: Loaded, frames: Sequence[Feed], runs: int, warmup: int
) -> Iterator[tuple[int, Inference, bool]]:
    """Each run with its frame's index, and whether it counts. The frames share the runs evenly."""
    with progress("Timing", runs) as advance:
        for index, frame in enumerate(frames[:runs]):
            wanted = len(range(index, runs, len(frames)))
            # A later frame has new buffers, and may have new sizes.
            left = wanted + (min(warmup, 1) if index else warmup)
            while left:
                for run in loaded.repeat(frame, left):
                    yield index, run, left <= wanted
                    advance(left <= wanted)
                    left -= 1
