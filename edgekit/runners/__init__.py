"""One way to run a bundle's frames: in float, on the simulator, on TI's emulator or on a board."""

import statistics
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import astuple, dataclass
from typing import Protocol

from edgekit.bundle import FLOAT, SIM, Bundle
from edgekit.graph.session import Session
from edgekit.tensors import Feed, are_large


@dataclass(frozen=True)
class LatencySplit:
    accelerator_ms: float
    copies_ms: float  # into and out of the accelerator's buffers
    arm_ms: float  # the rest: layers that are not offloaded, and onnxruntime itself

    @property
    def total_ms(self) -> float:
        return self.accelerator_ms + self.copies_ms + self.arm_ms

    @classmethod
    def of_run(cls, seconds: float, stamps: Mapping[str, int]) -> "LatencySplit | None":
        """From `get_TI_benchmark_data()`, in nanoseconds. None if its stamps cannot be of this run."""
        subgraphs = [key.removesuffix("_proc_start") for key in stamps if key.endswith("_proc_start")]
        try:
            spans = {
                stage: [stamps[f"{name}_{stage}_end"] - stamps[f"{name}_{stage}_start"] for name in subgraphs]
                for stage in ("proc", "copy_in", "copy_out")
            }
        except KeyError:
            return None
        accelerator, copies = sum(spans["proc"]) / 1e6, sum(spans["copy_in"] + spans["copy_out"]) / 1e6
        arm = 1000 * seconds - accelerator - copies
        if accelerator <= 0 or arm < 0 or min(map(min, spans.values())) < 0:
            return None
        return cls(accelerator, copies, arm)


def median_split(runs: Sequence[LatencySplit | None]) -> LatencySplit | None:
    """That of the median run, so that its parts add up to the median. None unless every run has one."""
    ordered = sorted(filter(None, runs), key=lambda run: run.total_ms)
    if not runs or len(ordered) < len(runs):
        return None
    middle = ordered[(len(runs) - 1) // 2 : len(runs) // 2 + 1]
    return LatencySplit(*map(statistics.fmean, zip(*map(astuple, middle), strict=True)))


@dataclass(frozen=True)
class Inference:
    outputs: Feed
    seconds: float  # of the run alone, without warm-up or transfer
    split: LatencySplit | None = None


class Runner(Protocol):
    """A loaded model. If it was opened by `with`, its results stand only once that block ends well."""

    def run(self, frame: Feed) -> Inference:
        """`frame` is in the units of the user's model."""


class HostRunner:
    def __init__(self, bundle: Bundle, file: str) -> None:
        self._session = Session(bundle.path / file, frugal=are_large(bundle.manifest.outputs))

    def run(self, frame: Feed) -> Inference:
        start = time.perf_counter()
        return Inference(self._session.run(frame), time.perf_counter() - start)


def float_runner(bundle: Bundle) -> Runner:
    return HostRunner(bundle, FLOAT)


@contextmanager
def on_simulator(bundle: Bundle) -> Iterator[Runner]:
    yield HostRunner(bundle, SIM)
