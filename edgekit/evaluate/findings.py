"""What an evaluation finds. The fields are keys of its JSON."""

from dataclasses import dataclass
from typing import Literal

PlaceName = Literal["sim", "emulator", "board", "board-cpu"]
Stage = Literal["none", "preprocessing", "float", "calibration", "quantization", "compiler", "board"]


@dataclass(frozen=True)
class Verdict:
    stage: Stage  # the first that loses accuracy
    text: str
    command: str | None = None  # what to try
    layer: str | None = None


@dataclass(frozen=True)
class Distance:
    mad: float
    sqnr_db: float  # of the worst output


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
