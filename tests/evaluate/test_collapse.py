import numpy as np
import pytest

from edgekit.evaluate.collapse import Collapse
from edgekit.tensors import TensorSpec


def faults(expected, actual, shape=None):
    collapse = Collapse(TensorSpec("y", shape or expected[0].shape))
    for pair in zip(expected, actual, strict=True):
        collapse.add(*pair)
    return list(collapse.faults())


def rounded(values, step):
    return np.round(values / step) * step


def detections(rng, classes):
    """Frames of [600, 4 + classes], where only the first class ever fires."""
    scores = rng.uniform(1e-6, 1e-3, (3, 600, classes))
    scores[1, :5, 0] = rng.uniform(0.3, 0.9, 5)
    return np.concatenate([rng.uniform(0, 640, (3, 600, 4)), scores], -1)


@pytest.fixture(params=range(5))
def rng(request):
    return np.random.default_rng(request.param)


@pytest.mark.parametrize("classes", [1, 80])
def test_scores_on_the_scale_of_boxes_are_found_on_either_axis(rng, classes):
    values = detections(rng, classes)
    assert "index 4 of axis 1" in faults(values, rounded(values, 2.5))[0]
    turned = values.swapaxes(1, 2)
    assert "index 4 of axis 0" in faults(turned, rounded(turned, 2.5))[0]


def test_lists_of_unlike_length_are_judged(rng):
    values = detections(rng, 1)
    assert faults(values, rounded(values, 2.5)[:, :50], (-1, 5))


def test_lost_boxes_are_found(rng):
    values = detections(rng, 2)
    assert "index 2 of axis 1" in faults(values, values * [1, 1, 0, 1, 1, 1])[0]


def test_classes_that_never_fire_are_no_fault(rng):
    values = detections(rng, 80)
    assert not faults(values, rounded(values, 1 / 256))
    assert not faults(values[:1], rounded(values[:1], 1 / 256))


def test_nearly_dead_relu_channels_are_no_fault(rng):
    values = rng.normal(0, 50, (3, 16, 12, 12))
    values[:, :4] = rng.normal(-0.3, 0.2, (3, 4, 12, 12))
    values = values.clip(0)
    assert values[:, :4].max() > 0.1
    assert not faults(values, rounded(values, 2.0))
