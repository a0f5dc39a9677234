from dataclasses import dataclass
from pathlib import Path

from edgekit.tidl.faults import Fault


@dataclass(frozen=True, kw_only=True)
class VerifyResult:
    """A value is None where the files do not tell it."""

    ok: bool
    path: Path
    bits: int | None  # the widest among the subgraphs
    sdk: str | None
    subgraphs: int
    offloaded_nodes: int | None
    total_nodes: int | None
    faults: tuple[Fault, ...]
    notes: tuple[str, ...]
