from dataclasses import dataclass
from pathlib import Path

from edgekit.report.results.eval import OutputResult
from edgekit.report.results.offload import Offload
from edgekit.rewrite.driver import Rewrite


@dataclass(frozen=True, kw_only=True)
class ExpectedError:
    """The simulator against float."""

    frames: int
    held_back: bool  # false if calibration saw these frames
    mad: float
    outputs: tuple[OutputResult, ...]


@dataclass(frozen=True, kw_only=True)
class CompileResult:
    bundle: Path
    compiled: bool
    method: str
    sdk: str
    frames: int
    offload: Offload
    rewrites: tuple[Rewrite, ...]
    expected: ExpectedError
    notes: tuple[str, ...]
    warnings: tuple[str, ...]
