from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, kw_only=True)
class PackResult:
    bundle: Path
    archive: Path
    folder: str  # the one that the archive unpacks into
    cpu: bool
    files: tuple[str, ...]  # within that folder
    bytes: int  # of the archive
    sha256: str
