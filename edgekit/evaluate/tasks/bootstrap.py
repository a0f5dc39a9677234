"""Confidence intervals, from drawing the frames again with replacement."""

from collections.abc import Callable, Iterator

import numpy as np

from edgekit.bundle import Array
from edgekit.evaluate.tasks.score import Interval, MetricScore

_TAIL = 0.025
_DRAWS = 1000
_FRAMES_AT_ONCE = 200_000  # over all draws of a round, which bounds its memory
_Measure = Callable[[Array], tuple[Array, Array]]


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
