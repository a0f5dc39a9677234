from dataclasses import dataclass

from edgekit.bundle import Offload
from edgekit.rewrite.driver import Rewrite


@dataclass(frozen=True, kw_only=True)
class InspectResult:
    ok: bool  # false below the minimum share
    sdk: str
    before: Offload  # what TIDL makes of the model by itself
    after: Offload  # what `compile` hands it
    min_offload: float
    rewrites: tuple[Rewrite, ...]
    notes: tuple[str, ...]
    warnings: tuple[str, ...]
