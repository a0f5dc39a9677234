from dataclasses import dataclass
from pathlib import Path

from edgekit.profiling.gemm import GemmTime
from edgekit.profiling.models import ModelProfile


@dataclass(frozen=True, kw_only=True)
class ProfileResult:
    ok: bool = True
    machine: str  # "this machine", or the board's name
    onnxruntime: str  # the version there
    runs: int
    warmup: int
    threads: int | None  # None leaves it to onnxruntime
    models: tuple[ModelProfile, ...]
    gemm: tuple[GemmTime, ...]
    files: tuple[Path, ...]
