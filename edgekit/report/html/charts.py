"""The geometry of charts, which the macros in `templates/charts.html` draw.

Positions are percentages, so a chart fits any width while its text keeps its size.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

Values = Sequence[float]
_MOST_POINTS = 600


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    whole: bool = False  # ticks only at integers

    @classmethod
    def around(cls, values: Iterable[float]) -> "Axis":
        """From 0 or below, to a round number."""
        finite = [0.0, *filter(math.isfinite, values)]
        low, high = min(finite), max(finite)
        step = cls(low, high).step
        return cls(step * math.floor(low / step), step * max(math.ceil(high / step), low == high))

    @property
    def step(self) -> float:
        rough = (self.high - self.low) / 5 or 1.0
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(factor * power for factor in (1, 2, 5, 10, 20) if factor * power >= rough)
        return max(step, 1.0) if self.whole else step

    @property
    def ticks(self) -> list[tuple[float, str]]:
        step = self.step
        counts = range(math.ceil(self.low / step - 1e-9), math.floor(self.high / step + 1e-9) + 1)
        return [(self.at(count * step), f"{count * step:.7g}") for count in counts]

    def at(self, value: float) -> float:
        """From 0 to 100. An infinity lies at its end, and NaN at the start."""
        share = (value - self.low) / (self.high - self.low) if self.high > self.low else 0.5
        return 0.0 if math.isnan(share) else round(100 * min(max(share, 0.0), 1.0), 2)


@dataclass(frozen=True)
class Trace:
    name: str
    path: str  # SVG path data, in a square of 100
    filled: bool = False


@dataclass(frozen=True)
class Plot:
    traces: Sequence[Trace]
    x_ticks: Sequence[tuple[float, str]]
    y_ticks: Sequence[tuple[float, str]]


def lines(series: Mapping[str, Values], first: int = 1, most: float = math.inf) -> Plot:
    """Values against their position, counted from `first`. A long series keeps its peaks and troughs.

    Values above `most` lie at the top, and do not stretch the axis.
    """
    x = Axis(first, first + max(map(len, series.values())) - 1, whole=True)
    y = Axis.around(value for values in series.values() for value in values if value <= most)
    traces = [
        Trace(name, _path((x.at(first + i), y.at(values[i])) for i in _extremes(values)))
        for name, values in series.items()
    ]
    return Plot(traces, x.ticks, y.ticks)


def histogram(edges: Values, series: Mapping[str, Values]) -> Plot:
    """Counts on a logarithmic axis, since clipping shows in the tails. The first series is filled."""
    x = Axis(float(edges[0]), float(edges[-1]))
    decades = math.ceil(math.log10(max(10, *map(max, series.values()))))
    y = Axis(-0.5, decades)
    traces: list[Trace] = []
    for name, counts in series.items():
        heights = [y.at(math.log10(count)) if count else 0.0 for count in counts]
        bins = zip(pairwise(edges), heights, strict=True)
        steps = [(x.at(float(edge)), height) for sides, height in bins for edge in sides]
        traces.append(Trace(name, _path([(0, 0), *steps, (100, 0)]), filled=not traces))
    powers = range(0, decades + 1, math.ceil(decades / 4))
    return Plot(traces, x.ticks, [(y.at(power), _power_of_ten(power)) for power in powers])


def stack(parts: Values) -> list[tuple[float, float]]:
    """The start and width of each part of one full bar."""
    axis = Axis(0, sum(parts) or 1)
    return [(axis.at(sum(parts[:i])), axis.at(part)) for i, part in enumerate(parts)]


def _extremes(values: Values) -> list[int]:
    size = max(1, math.ceil(2 * len(values) / _MOST_POINTS))
    runs = (range(start, min(start + size, len(values))) for start in range(0, len(values), size))
    return sorted({pick(run, key=values.__getitem__) for run in runs for pick in (min, max)})


def _path(points: Iterable[tuple[float, float]]) -> str:
    # The closing `h0` makes a single point show as a dot.
    return "M" + " ".join(f"{x:g},{100 - y:.4g}" for x, y in points) + "h0"


def _power_of_ten(power: int) -> str:
    return f"{10 ** (power % 3)}{('', 'k', 'M', 'G', 'T')[power // 3]}"
