from dataclasses import dataclass
from pathlib import Path

from edgekit.tidl.faults import Fault


@dataclass(frozen=True, kw_only=True)
class AcceptResult:
    bundle: Path
    accepted: tuple[Fault, ...]
