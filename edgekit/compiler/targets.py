"""What the user asks of a compile's result, judged in simulation on the frames that were held back."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from edgekit.evaluate.comparison import Comparison
from edgekit.evaluate.tasks import TaskScore

MARGIN_DB = 1.0  # by which a search aims past the target
_LEAST_STEP_DB, _SMALL_DROP = 3.0, 0.005


@dataclass(frozen=True)
class Standing:
    spare_db: float = math.inf  # how much more noise the targets could take; below 0 where one is missed
    misses: tuple[str, ...] = ()


def worst_db(found: Comparison) -> float:
    """Of the outputs for which that says something."""
    return min((output.worst_db for output in found.outputs if output.sqnr_tells), default=math.inf)


def standing(
    min_sqnr: float | None, found: Comparison, score: TaskScore | None, *, held_back: bool
) -> Standing:
    if min_sqnr is None and score is None:
        return Standing()
    if not held_back:
        return Standing(misses=("A target needs frames that calibration has not seen. Give 8 or more.",))
    spares, misses = list[float](), list[str]()
    if min_sqnr is not None:
        spares.append(worst_db(found) - min_sqnr)
        misses += _missed_sqnr(min_sqnr, found)
    if score is not None:
        spares += _spares_of(score)
        misses += score.failures
    return Standing(min(spares, default=math.inf), tuple(misses))


def notes_on(score: TaskScore | None) -> Iterator[str]:
    for gate in (gate for gate in score.gates if gate.passed) if score else ():
        yield f"In simulation {gate.metric} drops by {gate.value:.2%}, where {gate.limit:.2%} is allowed."


def _missed_sqnr(target: float, found: Comparison) -> Iterator[str]:
    if not any(output.sqnr_tells for output in found.outputs):
        yield "--min-sqnr needs an output of floats."
    elif (worst := worst_db(found)) < target:
        yield f"The worst output reaches {worst:.1f} dB, which is {target - worst:.1f} short of --min-sqnr."


def _spares_of(score: TaskScore) -> Iterator[float]:
    """A drop grows about as the noise's amplitude does. Few frames cannot tell by how much it passed."""
    for gate in score.gates:
        if gate.passed:
            yield MARGIN_DB
        elif gate.value > gate.limit:  # else no width would help
            yield -max(20 * math.log10(gate.value / max(gate.limit, _SMALL_DROP)), _LEAST_STEP_DB)
