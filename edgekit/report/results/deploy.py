from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, kw_only=True)
class DeployResult:
    bundle: Path  # after a rollback, where the restored one came from
    board: str
    folder: str  # on the board: absolute, or relative to the login's home
    cpu: bool = False
    plain: bool = False  # in the layout of TI's zoo, without a manifest
    rolled_back: bool = False
    files: int
    bytes: int
    sent_bytes: int = 0
    command: str | None = None  # runs the model, on the board
    warnings: tuple[str, ...] = ()
