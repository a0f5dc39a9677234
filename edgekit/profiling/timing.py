"""The one way a model is measured: nodes in a session with the profiler, latency in another without."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from edgekit.bundle import Bundle
from edgekit.errors import CheckFailed, EnvironmentFault, InputError
from edgekit.profiling.machine import Machine, Setup
from edgekit.profiling.operators import Event, NodeTime, node_times
from edgekit.progress import progress
from edgekit.remote import CPU, Reply, RunnerFailed, RunnerProcess, RuntimeRaised
from edgekit.runners import Inference, LatencySplit, median_split
from edgekit.runners.tidl import TidlRunner
from edgekit.tensors import Feed
from edgekit.tidl.artifacts.logs import failures_in

_ERROR_LINE = re.compile(r"\[[EF]:onnxruntime[^\x1b\n]*")
_ERROR_PREFIX = re.compile(r"^.*?\[ONNXRuntimeError\] : \d+ : \w+ : ")
_MOST_PROFILED_RUNS = 20  # its events stay in memory


class Refused(InputError):
    """onnxruntime does not load or run this model, for `reason`."""

    reason: str


@dataclass(frozen=True)
class Loaded:
    ask: Callable[[Mapping[str, Any], Feed], Reply]
    inference: Callable[[Mapping[str, Any], Feed], Inference]
    unknown_options: tuple[str, ...] = ()  # given, and not among those that the provider reports

    def repeat(self, frame: Feed, most: int) -> list[Inference]:
        """At least one run. All have the outputs of the last."""
        # numpy itself has neither bfloat16 nor float8, so they travel as their bits.
        foreign = {
            name: array.dtype for name, array in frame.items() if array.dtype.type.__module__ != "numpy"
        }
        types = {name: onnx.helper.np_dtype_to_tensor_dtype(dtype) for name, dtype in foreign.items()}
        bits = {name: frame[name].view(f"u{dtype.itemsize}") for name, dtype in foreign.items()}
        reply = self.ask({"count": most, "types": types}, frame | bits)
        return [self.inference(timing, reply.arrays) for timing in reply.fields["runs"]]

    def events(self) -> list[Event]:
        return [Event(*event) for event in self.ask({}, {}).fields["events"]]


@contextmanager
def on_accelerator(
    board: Machine, bundle: Bundle, folder: str, threads: int | None, profiler: bool
) -> Iterator[Loaded]:
    with board.runner() as runner:
        session = TidlRunner(runner, bundle.manifest, cpu=False, timeout=board.timeout)
        job = {"verb": "profile", "profiler": profiler, "threads": threads}
        with session.loaded(folder, job, board=True):
            yield Loaded(session.ask, session.inference)


@contextmanager
def on_provider(machine: Machine, name: str, model: str, setup: Setup, profiler: bool) -> Iterator[Loaded]:
    """`model` is its path on the machine, and `name` what the user calls it."""
    with machine.runner() as runner, _explained(machine, name, setup):

        def ask(fields: Mapping[str, Any], frame: Feed) -> Reply:
            with runner.process.limit(machine.timeout):
                return runner.ask(fields, frame)

        opened = ask(setup.job() | {"model": model, "profiler": profiler}, {}).fields
        if started := setup.provider in opened["providers"]:
            unknown = tuple(key for key in setup.options if key not in opened["options"])
            yield Loaded(ask, lambda timing, outputs: Inference(outputs, timing["seconds"]), unknown)
        with runner.process.limit(machine.timeout):
            runner.finish()
    if not started:
        raise EnvironmentFault(
            f"{setup.provider} did not start on {machine.host.name}, and onnxruntime fell back to the CPU. "
            f"{_logged_errors(runner)}".strip(),
            "Check the provider's options, drivers and libraries.",
        )
    if errors := _logged_errors(runner):
        raise CheckFailed(
            f"{runner.where} logged an error while it ran {name}, so no latency is given: {errors}",
            "Mend what the log names, and profile again.",
        )


@contextmanager
def _explained(machine: Machine, name: str, setup: Setup) -> Iterator[None]:
    where = f"onnxruntime {machine.version} on {machine.host.name}"
    try:
        yield
    except RuntimeRaised as error:
        reason = _ERROR_PREFIX.sub("", " ".join(error.reason.split()))
        if re.search("Failed to allocate|bad_alloc|MemoryError|out of memory", error.reason):
            raise EnvironmentFault(f"{where} ran out of memory on {name}.", "Use smaller sizes.") from error
        refused = Refused(
            f"{where} cannot run {name} on {setup.provider}: {reason}.",
            "Check the model's opset, and give free input sizes with --shape or --data. Custom operators "
            "need --custom-ops, with a library built for that machine.",
        )
        refused.reason = reason
        raise refused from error
    except RunnerFailed as error:
        raise EnvironmentFault(
            f"While it ran {name}, {error.cause}",
            "Check the free memory, the provider and any custom operators.",
        ) from error


def _logged_errors(runner: RunnerProcess) -> str:
    log = runner.process.log
    return " ".join([*_ERROR_LINE.findall(log), *failures_in(log)][:3])


Opener = Callable[[bool], AbstractContextManager[Loaded]]  # told whether the profiler is on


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
