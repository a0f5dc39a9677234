from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from edgekit.evaluate.comparison import OutputComparison
from edgekit.evaluate.findings import LayerError, Step, Verdict, WorstFrame
from edgekit.evaluate.tasks.score import TaskScore
from edgekit.runtime.latency import LatencySplit


@dataclass(frozen=True)
class OutputResult:
    name: str
    mad: float
    max_abs: float
    sqnr_db: float  # infinite where the output equals float
    pixels: int | None = None  # these two only for masks, over all frames
    differing_pixels: int | None = None

    @classmethod
    def of(cls, output: OutputComparison) -> "OutputResult":
        found = output.difference
        counts = (found.count, output.differing_pixels) if output.is_mask else (None, None)
        return cls(output.spec.name, found.mad, found.max_abs, found.sqnr_db, *counts)


@dataclass(frozen=True)
class Latency:
    median_ms: float
    max_ms: float
    split: LatencySplit | None = None  # of the median; only from the accelerator


@dataclass(frozen=True, kw_only=True)
class EvalResult:
    ok: bool
    bundle: Path
    on: Literal["sim", "emulator", "board", "board-cpu"]
    measured_on: str  # `on`, in words
    data: Path
    frames: int
    mad: float
    max_mad: float | None
    max_latency: float | None = None  # the limit in ms, if it was checked
    outputs: tuple[OutputResult, ...]
    task: TaskScore | None = None
    latency: Latency | None  # only ever from a board
    host_time: Latency | None  # of a simulation or emulation, which says nothing about the chip
    verdict: Verdict
    ladder: tuple[Step, ...] = ()
    layers: tuple[LayerError, ...] = ()  # in the model's order; empty unless asked for or accuracy is lost
    worst_frames: tuple[WorstFrame, ...] = ()
    failures: tuple[str, ...]
    warnings: tuple[str, ...]
