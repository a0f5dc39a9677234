from dataclasses import dataclass
from typing import Any

from edgekit.recipe import Preprocess


@dataclass(frozen=True, kw_only=True)
class MatchResult:
    """Differences are in pixel levels, as a root mean square."""

    ok: bool  # the settings as given agree with the tensor
    settings: Preprocess
    difference: float
    tolerance: float
    changes: dict[str, Any]  # to the settings, that come nearest; usable as keywords of `compile`
    changed_difference: float
    solved: bool  # with the changes, they agree
    warnings: tuple[str, ...]
