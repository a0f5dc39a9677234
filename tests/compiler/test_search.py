"""How much gets 16 bits: by default, and for a target."""

import numpy as np
import onnx
import pytest

from edgekit.errors import InputError
from tests.support.quantizing import chain, compiled, run
from tests.support.random_graphs import random_frames
from tests.support.small_models import build

FRAMES, UNSEEN = random_frames(chain(), 28, 0), random_frames(chain(), 8, 1)


def test_a_model_that_is_good_in_int8_stays_there(tmp_path):
    assert compiled(tmp_path, chain(), FRAMES).result.quantization.wide_layers == 0


def test_a_higher_target_widens_more_and_holds_on_other_frames(tmp_path):
    plain = compiled(tmp_path, chain(), FRAMES).result.expected.outputs[0].sqnr_db
    counts = []
    for target in (plain - 1, plain + 2, plain + 20):
        found = compiled(tmp_path, chain(), FRAMES, min_sqnr=target)
        assert found.result.ok
        assert found.sqnr_db(UNSEEN) > target - 2
        counts.append(found.result.quantization.wide_layers)
    assert 0 == counts[0] < counts[1] < counts[2]


def test_a_target_out_of_reach_fails_and_says_how_near_it_came(tmp_path):
    result = compiled(tmp_path, chain(), FRAMES, min_sqnr=60, max_16bit=0).result
    assert not result.ok
    assert f"reaches {result.expected.outputs[0].sqnr_db:.1f} dB" in result.faults[0].message


def test_a_target_is_not_judged_on_frames_that_calibration_saw(tmp_path):
    result = compiled(tmp_path, chain(), FRAMES[:2], min_sqnr=10).result
    assert not result.ok
    assert "has not seen" in result.faults[0].message


def test_boxes_do_not_hide_the_scores_beside_them(tmp_path):
    """The scores read a difference between two channels, which 8 bits lose."""
    rng = np.random.default_rng(0)
    text = """(float[1,2,8,8] x) => (float[1,12,8,8] y) {
        a = Conv(x, box)  b = Sigmoid(a)  boxes = Mul(b, size)
        c = Conv(x, classes, bias)  scores = Sigmoid(c)  y = Concat<axis=1>(boxes, scores) }"""
    classes = rng.normal(0, 1, (8, 1, 1, 1)) * [[[200]], [[-200]]]
    stored = {"box": rng.normal(0, 1, (4, 2, 1, 1)), "classes": classes, "bias": np.full(8, -5), "size": 640}
    model = build(text, **{name: np.asarray(values, np.float32) for name, values in stored.items()})
    noise = rng.normal(0, 1, (28, 1, 1, 8, 8)) + rng.normal(0, 0.01, (28, 1, 2, 8, 8))
    result = compiled(tmp_path, model, [{"x": np.float32(x)} for x in noise], max_16bit=0).result
    [output] = result.expected.outputs
    assert output.scores_sqnr_db < 6 < 35 < output.sqnr_db
    assert "The scores in output y" in result.faults[0].message


def close_calls():
    """A classifier whose classes differ by less than 8 bits resolve."""
    rng = np.random.default_rng(0)
    text = "(float[1,8,1,1] x) => (float[1,4] y) { a = Conv(x, w) y = Flatten(a) }"
    model = build(text, w=np.float32(rng.normal(0, 1, (1, 8, 1, 1)) + rng.normal(0, 0.02, (4, 8, 1, 1))))
    return model, random_frames(model, 132, 0)


def test_a_limit_on_a_tasks_drop_is_reached_on_frames_that_were_held_back(tmp_path):
    target = {"task": "classify", "max_drop": {"top1": 0.03}}
    narrow = compiled(tmp_path, *close_calls(), max_16bit=0, **target).result
    assert not narrow.ok
    assert f"{narrow.expected.task.drop:.2%}, is above the limit of 3.00%" in narrow.faults[0].message

    found = compiled(tmp_path, *close_calls(), **target)
    assert (found.result.ok, found.result.expected.task.frames) == (True, 100)
    unseen = random_frames(found.model, 200, 1)
    wanted, got = (
        np.array([frame["y"].argmax() for frame in run(model, unseen)])
        for model in (found.model, onnx.load(found.result.bundle / "sim.onnx"))
    )
    assert (wanted == got).mean() > 0.95


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"max_drop": {"top1": 0.01}}, "needs --task"),
        ({"task": "classify"}, "only for --max-drop"),
        ({"task": "classify", "max_drop": {"miou": 0.01}}, "names no metric"),
    ],
)
def test_half_a_target_is_refused(options, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        compiled(tmp_path, *close_calls(), **options)
