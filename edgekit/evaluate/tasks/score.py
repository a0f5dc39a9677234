"""How well a model does its job: the keys of `task` in JSON, their intervals, and the limits on them."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from edgekit.errors import InputError
from edgekit.recipe import EvalSettings
from edgekit.tensors import Array

Share = float  # from 0 to 1; NaN where there was nothing to score
Interval = tuple[float, float]  # 95%, from resampling the frames
_TAIL = 0.025
_DRAWS = 1000
_FRAMES_AT_ONCE = 200_000  # over all draws of a round, which bounds its memory
_Measure = Callable[[Array], tuple[Array, Array]]
_FEWEST_FRAMES = 30  # below this, resampling understates the spread
_WIDEST_DROP = 0.05  # of its interval, where no gate says what matters
_NEAR_CHANCE = 0.02
_ROUNDING = 1e-9


@dataclass(frozen=True, kw_only=True)
class MetricScore:
    name: str  # as gates take it: top1, top5, miou, map, map50, map75
    title: str
    float: Share  # 1 without labels
    quantized: Share
    drop: Share  # float - quantized
    float_interval: Interval
    quantized_interval: Interval
    drop_interval: Interval


@dataclass(frozen=True, kw_only=True)
class ClassScore:
    name: str
    float: Share
    quantized: Share
    drop: Share


@dataclass(frozen=True, kw_only=True)
class Gate:
    kind: str  # min or max_drop
    metric: str
    limit: float
    value: float
    passed: bool
    decided: bool  # the whole interval lies on one side of the limit


@dataclass(frozen=True, kw_only=True)
class TaskScore:
    name: str  # classify, segment or detect
    metric: str  # the main one, which is metrics[0]
    float: Share
    quantized: Share
    drop: Share
    labelled: bool  # if not, the float model's answers are the truth
    frames: int  # that were scored
    frames_without_labels: int
    labels_without_frames: int
    enough_frames: bool
    metrics: tuple[MetricScore, ...]
    per_class: tuple[ClassScore, ...]  # the main metric, for the classes that occur
    gates: tuple[Gate, ...]
    float_fault: str | None  # why the float model's own score makes the comparison void
    notes: tuple[str, ...]  # how outputs and labels were read
    failures: tuple[str, ...]
    warnings: tuple[str, ...]


def metric_scores(
    titles: dict[str, str], reference: _Measure | None, quantized: _Measure, frames: int, *, widen: bool
) -> tuple[MetricScore, ...]:
    """Both models get the same draws, so the drop's interval is paired. No `reference` scores 1."""
    after = np.concatenate([quantized(weights)[0] for weights in _weights(frames)])
    before = np.where(np.isnan(after), np.nan, 1.0)
    if reference:
        before = np.concatenate([reference(weights)[0] for weights in _weights(frames)])
    # Frames of a kind this rare may well be missing from the sample (Clopper and Pearson).
    unseen = 1 - _TAIL ** (1 / max(frames, 1))

    def interval(values: Array, lowest: float = 0) -> Interval:
        value, draws = values[0], values[1:][np.isfinite(values[1:])]
        if not len(draws):
            return np.nan, np.nan
        low, high = np.quantile(draws, [_TAIL, 1 - _TAIL])
        if widen or high - low < 1e-9:
            low, high = min(low, value - unseen * (value - lowest)), max(high, value + unseen * (1 - value))
        return float(min(low, value)), float(max(high, value))

    return tuple(
        MetricScore(
            name=name,
            title=title,
            float=float(a[0]),
            quantized=float(b[0]),
            drop=float(a[0] - b[0]),
            float_interval=interval(a) if reference else (float(a[0]), float(a[0])),
            quantized_interval=interval(b),
            drop_interval=interval(a - b, -1 if reference else 0),
        )
        for (name, title), a, b in zip(titles.items(), before.T, after.T, strict=False)
    )


def _weights(frames: int) -> Iterator[Array]:
    """How often each frame counts: first once, then as drawn."""
    yield np.ones((1, frames))
    rng = np.random.default_rng(0)
    step = max(1, _FRAMES_AT_ONCE // frames)
    for done in range(0, _DRAWS, step):
        yield rng.multinomial(frames, np.full(frames, 1 / frames), min(step, _DRAWS - done)).astype(float)


@dataclass
class Judgement:
    enough_frames: bool = True
    doubt: str | None = None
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
    doubt = found.doubt = _doubt(main, chance, labelled=options.labels is not None)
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
        (found.failures if options.labels else found.warnings).append(doubt)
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
