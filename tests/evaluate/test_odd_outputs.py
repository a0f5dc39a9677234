"""Outputs whose SQNR misleads: broken ones must not pass, and healthy ones must not be blamed."""

import io

import numpy as np
import onnx
import pytest

import edgekit
from edgekit.cli.terminal import Screen
from edgekit.cli.terminal.eval import show_outputs
from edgekit.evaluate import verdict
from edgekit.evaluate.comparison import Comparison, OutputComparison
from edgekit.evaluate.results import OutputResult
from edgekit.tensors import TensorSpec
from tests.support.small_models import build

CLASSIFIER = "(float[1,2,8,8] x) => (float[1,6] y) { a = Conv(x, w) f = Flatten(a) y = Gemm(f, v, b) }"


def frames(count, seed=1):
    return np.random.default_rng(seed).uniform(-1, 1, (count, 1, 2, 8, 8)).astype("f")


@pytest.fixture
def evaluate(tmp_path):
    def evaluate(model, test, calib_scale=1, **options):
        onnx.save(model, tmp_path / "m.onnx")
        np.save(tmp_path / "calib.npy", calib_scale * frames(16, seed=0))
        np.save(tmp_path / "test.npy", test)
        bundle = edgekit.compile(tmp_path / "m.onnx", tmp_path / "calib.npy", tmp_path / "b").bundle
        return edgekit.eval(bundle, data=tmp_path / "test.npy", **options)

    return evaluate


def compared(shape, pairs):
    output = OutputComparison(TensorSpec("y", shape))
    for expected, actual in pairs:
        output.add(expected, actual)
    return Comparison([output])


def test_detections_that_all_vanish(evaluate):
    text = "(float[1,2,8,8] x) => (int64[4,N] y) { a = Conv(x, w) found = Greater(a, t) y = NonZero(found) }"
    result = evaluate(build(text, w=(4, 2, 3, 3), t=np.float32(2)), frames(8), calib_scale=0.1)
    assert (result.ok, "empty on every frame" in result.failures[0]) == (False, True)


def test_an_output_that_was_never_compared_shows_no_figure():
    [output] = compared((-1, 4), [(np.ones((10, 4)), np.ones((9, 4)))]).outputs
    show_outputs(Screen(text := io.StringIO()), [OutputResult.of(output)])
    assert text.getvalue().splitlines()[-1].split() == ["y", "-", "-", "no", "values", "to", "compare"]


@pytest.mark.parametrize(("rows", "is_lost"), [(2, True), (9, False), (30, True)])
def test_detections_that_mostly_vanish_or_multiply(rows, is_lost):
    found = compared((-1, 4), [(np.ones((10, 4)), np.ones((rows, 4)))] * 5)
    assert bool(verdict.distance(found, 10)) == is_lost


@pytest.mark.parametrize(("spread", "fails"), [(20, True), (1, False)])
def test_an_output_that_ignores_the_frame(spread, fails):
    found = compared(
        (1, 1), [(np.full((1, 1), 100 + k), np.full((1, 1), 100.0)) for k in np.linspace(0, spread, 8)]
    )
    assert found.distance.sqnr_db > 15
    (message,) = (verdict.broken_outputs if fails else verdict.cautions)(found)
    assert "the same on every frame" in message
    assert not list((verdict.cautions if fails else verdict.broken_outputs)(found))


def test_rows_that_change_places_are_not_blamed_on_quantization(evaluate):
    text = """(float[1,2,8,8] x) => (float[1,100] y) {
        a = Conv(x, w) f = Flatten(a) scores, places = TopK(f, k) y = Gather(offsets, places) }"""
    result = evaluate(build(text, w=(16, 2, 3, 3), k=np.array([100]), offsets=(576,)), frames(8))
    assert result.outputs[0].sqnr_db < 6
    assert (result.ok, result.verdict.stage) == (True, "none")
    assert ["sorted by score" in warning for warning in result.warnings] == [True]


@pytest.mark.parametrize(("test_scale", "bias", "ok"), [(0.2, -10, True), (4, -24, False)])
def test_a_probability_may_be_0_only_where_there_is_nothing_to_find(evaluate, test_scale, bias, ok):
    text = "(float[1,2,8,8] x) => (float[1,1,8,8] y) { a = Conv(x, w, b) y = Sigmoid(a) }"
    model = build(text, w=np.full((1, 2, 1, 1), 8, "f"), b=np.array([bias], "f"))
    result = evaluate(model, test_scale * frames(8))
    assert result.outputs[0].sqnr_db < 1
    assert (result.ok, result.verdict.stage == "none") == (ok, ok)


def test_copies_of_one_frame_decide_nothing(evaluate):
    model = build(CLASSIFIER, w=(4, 2, 3, 3), v=(144, 6), b=(6,))
    result = evaluate(model, frames(1).repeat(100, 0), task="classify", min={"top1": 0.9})
    assert (result.task.quantized, result.task.enough_frames) == (1, False)
    assert "copies of only 1" in result.warnings[0]
    assert "answers only class" in result.warnings[1]


def test_a_limit_missed_on_few_frames_is_not_called_healthy(evaluate):
    alike = np.ones((144, 6), "f") + np.random.default_rng(0).normal(0, 1e-3, (144, 6)).astype("f")
    model = build(CLASSIFIER, w=(4, 2, 3, 3), v=alike, b=np.zeros(6, "f"))
    result = evaluate(model, frames(12), task="classify", min={"top1": 1})
    assert (result.ok, "too few frames to blame" in result.verdict.text) == (False, True)
