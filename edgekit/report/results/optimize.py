from dataclasses import dataclass
from pathlib import Path

from edgekit.optimize.embedding import Embedded
from edgekit.optimize.fp16.step import Halved
from edgekit.optimize.fusion import Fused
from edgekit.optimize.loop_check import Looped


@dataclass(frozen=True, kw_only=True)
class Agreement:
    """The written file against the original, in onnxruntime on this machine's CPU."""

    frames: int
    random: bool  # false if the frames are the user's
    change: float  # RMS, as a share of the output's own, on the worst frame
    output: str  # the one that changed most
    limit: float


@dataclass(frozen=True, kw_only=True)
class OptimizedModel:
    source: str
    output: Path
    opset: int  # read back from the file
    bytes_before: int
    bytes_after: int
    fused: Fused | None
    check: Agreement  # of the model inside, if there is a loop or embedded preprocessing
    fp16: Halved | None
    loop: Looped | None
    embedded: Embedded | None
    warnings: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class OptimizeResult:
    output: Path
    models: tuple[OptimizedModel, ...]
    copied: tuple[str, ...]  # a folder's other files
    notes: tuple[str, ...]
