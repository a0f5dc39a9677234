"""How far a converted model lies from the original when fp16 really rounds."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from edgekit.bundle import Feed
from edgekit.errors import InputError
from edgekit.graph.compare import largest_change
from edgekit.metrics import Difference
from edgekit.optimize.running import Reference


@dataclass(frozen=True)
class Errors:
    """Of one frame's worst output. Both are infinite for a new NaN or infinity, or another shape."""

    max_abs: float
    change: float  # RMS, as a share of the output's own


def errors(run: Callable[[Feed], Feed], reference: Reference, frames: Iterable[int]) -> list[Errors]:
    found = []
    for index in frames:
        try:
            found.append(_between(reference.results[index], run(reference.frames[index])))
        except InputError:  # such as an index that rounding pushed out of bounds
            found.append(Errors(math.inf, math.inf))
    return found


def _between(wanted: Feed, got: Feed) -> Errors:
    change, _ = largest_change([wanted], [got])
    if not math.isfinite(change):
        return Errors(math.inf, math.inf)
    finite = {name: np.isfinite(values) for name, values in wanted.items()}
    differences = [Difference.between(wanted[name][at], got[name][at]) for name, at in finite.items()]
    return Errors(max(difference.max_abs for difference in differences), change)
