from dataclasses import dataclass
from pathlib import Path

from edgekit.bundle import TensorSpec


@dataclass(frozen=True)
class InitResult:
    config: Path
    inputs: tuple[TensorSpec, ...]  # -1 where a size is free
    next_steps: tuple[str, ...]
