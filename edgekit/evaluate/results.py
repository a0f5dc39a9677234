"""What an evaluation finds. The fields are the keys of its JSON."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from edgekit.evaluate.comparison import Distance, OutputComparison
from edgekit.evaluate.tasks.score import TaskScore
from edgekit.runners import LatencySplit

PlaceName = Literal["sim", "emulator", "board", "board-cpu"]
Stage = Literal["none", "preprocessing", "float", "calibration", "quantization", "compiler", "board"]


@dataclass(frozen=True)
class Verdict:
    stage: Stage  # the first that loses accuracy
    text: str
    command: str | None = None  # what to try
    layer: str | None = None


@dataclass(frozen=True, kw_only=True)
class Step:
    place: Literal["float"] | PlaceName
    measured_on: str | None = None
    frames: int = 0
    against_float: Distance | None = None
    against_previous: Distance | None = None  # on the frames that both steps ran
    score: float | None = None  # the task's metric
    loses: bool = False
    absent: str | None = None  # why it did not run


@dataclass(frozen=True, kw_only=True)
class LayerError:
    tensor: str  # the user's name
    op: str
    bits: int
    accumulated_sqnr_db: float
    local_sqnr_db: float  # when the layer is given float's inputs
    clipped: float  # share of float's values that lie beyond the layer's range
    range_used: float  # float's peak over the end of the range; above 1 where it clips
    clipping_sqnr_db: float  # what clipping alone would leave


@dataclass(frozen=True)
class WorstFrame:
    name: str
    index: int
    figure: float  # the task's disagreement with float, or else the mean absolute difference


@dataclass(frozen=True)
class OutputResult:
    name: str
    mad: float
    max_abs: float
    sqnr_db: float  # infinite where the output equals float
    pixels: int | None = None  # these two only for masks, over all frames
    differing_pixels: int | None = None
    scores_sqnr_db: float | None = None  # of the scores alone, where they lie beside other values

    @classmethod
    def of(cls, output: OutputComparison) -> "OutputResult":
        found = output.difference
        pixels, differing = (found.count, output.differing_pixels) if output.is_mask else (None, None)
        return cls(
            output.spec.name, found.mad, found.max_abs, found.sqnr_db, pixels, differing, output.scores_db
        )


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
    notes: tuple[str, ...] = ()
    failures: tuple[str, ...]
    warnings: tuple[str, ...]
