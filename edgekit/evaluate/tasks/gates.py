"""Limits on a task's metrics, and whether the frames are enough to tell."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

from edgekit.errors import InputError
from edgekit.evaluate.tasks.score import Gate, MetricScore
from edgekit.recipe import EvalSettings

_FEWEST_FRAMES = 30  # below this, resampling understates the spread
_WIDEST_DROP = 0.05  # of its interval, where no gate says what matters
_NEAR_CHANCE = 0.02
_ROUNDING = 1e-9


@dataclass
class Judgement:
    enough_frames: bool = True
    gates: list[Gate] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def check_limits(options: EvalSettings, metrics: Collection[str]) -> None:
    """Refuses a gate that could not fail."""
    for kind, name, limit in _limits(options):
        flag = f"--{kind.replace('_', '-')} {name}={limit:g}"
        if name not in metrics:
            raise InputError(
                f"{flag} names no metric of this task and model.", f"Use one of: {', '.join(metrics)}."
            )
        if not (0 < limit <= 1 if kind == "min" else 0 <= limit < 1):
            example = "0.9 for 90%, and above 0" if kind == "min" else "0.01 for one point, and below 1"
            raise InputError(f"{flag} is out of range.", f"Give a share, such as {example}.")


def judge(options: EvalSettings, metrics: Sequence[MetricScore], frames: int, chance: float) -> Judgement:
    found, main, by_name = Judgement(), metrics[0], {metric.name: metric for metric in metrics}
    doubt = _doubt(main, chance, labelled=options.labels is not None)
    for kind, name, limit in _limits(options):
        metric = by_name[name]
        if kind == "min":
            value, (low, high), what = metric.quantized, metric.quantized_interval, metric.title
            passed = value >= limit - _ROUNDING
        else:
            value, (low, high), what = metric.drop, metric.drop_interval, f"drop in {metric.title}"
            passed = value <= limit + _ROUNDING
        vacuous = kind == "max_drop" and (doubt or metric.float <= limit)
        if math.isnan(value) or vacuous:
            reason = doubt or f"The float model itself scores only {metric.float:.2%}."
            found.failures.append(f"The limit on the {what} cannot be checked. {reason}")
        elif not passed:
            side = "below" if kind == "min" else "above"
            found.failures.append(f"The {what}, {value:.2%}, is {side} the limit of {limit:.2%}.")
        decided = frames >= _FEWEST_FRAMES and (limit < low or limit > high)
        found.gates.append(
            Gate(
                kind=kind,
                metric=name,
                limit=limit,
                value=value,
                passed=passed and not vacuous,
                decided=decided,
            )
        )
        if low <= limit <= high:
            found.warnings.append(
                f"Too few frames to decide: the {what} may lie from {low:.2%} to {high:.2%}, on either side "
                f"of the limit of {limit:.2%}. Add frames."
            )
    low, high = main.drop_interval
    clear = all(gate.decided for gate in found.gates) if found.gates else _is_clear(low, high)
    found.enough_frames = clear and frames >= _FEWEST_FRAMES
    if doubt and not any(doubt in failure for failure in found.failures):
        found.warnings.append(doubt)
    elif frames < _FEWEST_FRAMES and not found.warnings:
        found.warnings.append(f"Too few frames to decide: {frames} scored. Use {_FEWEST_FRAMES} or more.")
    elif not clear and not found.gates:
        found.warnings.append(
            f"Too few frames to decide: the drop in {main.title} may lie from {low:.2%} to {high:.2%}. "
            "Four times the frames halve that span."
        )
    return found


def _is_clear(low: float, high: float) -> bool:
    """The drop is known closely, or is large for certain."""
    return high - low <= _WIDEST_DROP or low > _WIDEST_DROP


def _doubt(main: MetricScore, chance: float, *, labelled: bool) -> str | None:
    if math.isnan(main.quantized):
        if labelled:
            return "The labels of these frames hold nothing to score."
        return "The float model finds nothing in these frames. Use other frames, or a lower --confidence."
    if labelled and main.float <= chance + _NEAR_CHANCE:
        return (
            f"The float model's {main.title} is {main.float:.2%}, no better than guessing. Check the "
            "preprocessing, and that the labels number the classes as the model does (--classes)."
        )
    return None


def _limits(options: EvalSettings) -> Iterator[tuple[str, str, float]]:
    for kind, limits in (("min", options.min), ("max_drop", options.max_drop)):
        yield from ((kind, name.lower(), limit) for name, limit in limits.items())
