import math
import re

import numpy as np
import pytest

from edgekit.report.html import charts, decibels, number, percent


def points(trace):
    """From the lower left corner."""
    return np.array([(float(x), 100 - float(y)) for x, y in re.findall(r"([^M ]+),([^ h]+)", trace.path)])


def read_off(ticks, position):
    """The value that a reader takes from an axis."""
    (start, low), (end, high) = ticks[0], ticks[-1]
    return float(low) + (position - start) * (float(high) - float(low)) / (end - start)


@pytest.mark.parametrize("seed", range(20))
def test_a_line_shows_its_values(seed):
    random = np.random.default_rng(seed)
    values = random.normal(random.normal(), 1, random.integers(2, 200)) * 10 ** random.uniform(-8, 8)
    plot = charts.lines({"a": values.tolist()})
    x, y = points(plot.traces[0]).T
    np.testing.assert_allclose(read_off(plot.y_ticks, y), values, atol=2e-3 * abs(values).max())
    np.testing.assert_allclose(read_off(plot.x_ticks, x), 1 + np.arange(len(values)), atol=0.1)


def test_a_long_line_stays_small_and_keeps_one_peak():
    values = [1.0] * 100_000
    values[54_321] = 9.0
    plot = charts.lines({"a": values})
    drawn = points(plot.traces[0])
    assert len(drawn) <= 600
    assert read_off(plot.y_ticks, drawn[:, 1].max()) == pytest.approx(9)


@pytest.mark.parametrize(
    "values", [[0.0], [0.0, 0.0], [math.inf] * 2, [math.nan, -math.inf, 1], [-3e38, 3e38]]
)
def test_any_values_stay_in_the_chart(values):
    drawn = points(charts.lines({"a": values}).traces[0])
    assert len(drawn) == len(values)
    assert ((drawn >= 0) & (drawn <= 100)).all()


def test_an_outlier_need_not_flatten_the_rest():
    plot = charts.lines({"a": [20, 150, 40]}, most=80)
    assert points(plot.traces[0])[:, 1].tolist() == [50, 100, 100]


def test_a_histogram_shows_a_single_value_beside_many():
    plot = charts.histogram([0, 1, 2, 3], {"a": [1000, 0, 1]})
    heights = {label: at for at, label in plot.y_ticks}
    assert points(plot.traces[0])[1:-1:2, 1] == pytest.approx([heights["1k"], 0, heights["1"]])
    assert heights["1"] > 0


def test_a_stack_fills_the_bar():
    assert charts.stack([1, 0, 3]) == [(0, 25), (25, 0), (25, 75)]


def test_figures_do_not_round_to_perfect():
    shares = (0, 1e-9, 0.5, 0.99999, 1, math.nan)
    assert list(map(percent, shares)) == ["0.0%", "<0.1%", "50.0%", "99.9%", "100.0%", "n/a"]
    assert list(map(decibels, (math.inf, 41.04, math.nan))) == ["exact", "41.0 dB", "no signal"]
    assert list(map(number, (0.026654, 123456, math.nan))) == ["0.02665", "123,456", "NaN"]
