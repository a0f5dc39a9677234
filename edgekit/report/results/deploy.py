from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, kw_only=True)
class DeployResult:
    bundle: Path
    board: str
    folder: str  # on the board: absolute, or relative to the login's home
    cpu: bool
    files: int
    bytes: int
    warnings: tuple[str, ...] = ()
