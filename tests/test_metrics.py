import math

import numpy as np
import pytest

from edgekit.metrics import Difference


@pytest.mark.parametrize("seed", range(5))
def test_streamed_figures_equal_those_of_all_values_at_once(seed):
    rng = np.random.default_rng(seed)
    frames = [rng.normal(size=(2, size)).astype(np.float32) for size in rng.integers(0, 99, 6)]
    total = sum((Difference.between(*frame) for frame in frames), Difference())
    reference, result = np.concatenate(frames, axis=1).tolist()
    errors = [abs(a - b) for a, b in zip(reference, result, strict=True)]
    assert total.mad == pytest.approx(math.fsum(errors) / len(errors), rel=1e-12)
    assert total.max_abs == max(errors)
    assert total.sqnr_db == pytest.approx(20 * math.log10(math.hypot(*reference) / math.hypot(*errors)))


@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_one_bad_value_is_never_lost(bad):
    good = Difference.between([1], [2])
    total = good + Difference.between([1], [bad]) + good
    assert not any([total.finite, *map(math.isfinite, (total.mad, total.max_abs, total.sqnr_db))])


def test_edges():
    assert Difference.between(np.uint8(0), np.uint8(255)).mad == 255
    assert Difference.between([1, -math.inf], [1, -math.inf]).sqnr_db == math.inf
    assert Difference.between([0], [1]).sqnr_db == -math.inf
    with pytest.raises(ValueError, match="shape"):
        Difference.between(np.ones((1, 2)), np.ones((2, 2)))
