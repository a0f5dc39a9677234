"""Precision goes where a result is decided, and pixels lose none."""

import numpy as np
import onnx
import pytest

import edgekit
from edgekit.errors import CheckFailed
from edgekit.quantize.fit import rounding
from edgekit.tidl.simulate.arithmetic import Format
from tests.support.quantizing import chain, compiled, run
from tests.support.random_graphs import random_frames
from tests.support.small_models import build


def simulated(found, frames):
    return run(onnx.load(found.result.bundle / "sim.onnx"), frames)


def joined(results):
    return np.concatenate([frame["y"].ravel() for frame in results])


def vetoed(ending, channels=1):
    """Logits near 0, which one rare feature pulls far down."""
    text = f"""(float[1,2,16,16] x) => (float[1,{channels},16,16] y) {{
        a = Conv(x, w, b)  r = Relu(a)  logits = Conv(r, v, c)  {ending} }}"""
    stored = {"w": np.eye(2).reshape(2, 2, 1, 1), "b": [3, -2], "v": [[[[1]], [[-400]]]], "c": [-4]}
    stored["two"] = np.full((2, 1, 1, 1), 0.7)
    return build(text, **{name: np.asarray(values, np.float32) for name, values in stored.items()})


def test_logits_far_below_zero_do_not_blur_those_near_it(tmp_path):
    model = vetoed("y = Identity(logits)")
    found, unseen = (
        compiled(tmp_path, model, random_frames(model, 16, 0), max_16bit=0),
        random_frames(model, 8, 1),
    )
    wanted, got = joined(run(model, unseen)), joined(simulated(found, unseen))
    assert wanted.min() < -200  # one scale would have a step of 4
    assert np.median(abs(wanted - got)[abs(wanted) < 2]) < 0.1
    assert found.sqnr_db(unseen) > 20


def test_a_softmax_needs_no_range_for_values_far_below_its_largest(tmp_path):
    model = vetoed("shares = Softmax<axis=-1>(logits)  y = Conv(shares, two)", channels=2)
    found = compiled(tmp_path, model, random_frames(model, 16, 0), max_16bit=0)
    assert found.result.offload.cpu_nodes == ()
    assert found.sqnr_db(random_frames(model, 8, 1)) > 18


def test_pixels_about_mid_grey_reach_the_first_convolution_unchanged(tmp_path):
    model = build(
        "(float[1,3,16,16] x) => (float[1,4,16,16] y) { y = Conv<pads=[1,1,1,1]>(x, w) }", w=(4, 3, 3, 3)
    )
    pixels = np.random.default_rng(0).integers(0, 256, (12, 1, 3, 16, 16), np.uint8)
    onnx.save(model, tmp_path / "net.onnx")
    np.save(tmp_path / "calib.npy", pixels)
    result = edgekit.compile(
        tmp_path / "net.onnx", tmp_path / "calib.npy", tmp_path / "out", mean=127, std=128
    )
    sim = onnx.load(result.bundle / "sim.onnx")
    name = next(node.input[0] for node in sim.graph.node if node.op_type == "Conv")
    sim.graph.output.append(onnx.helper.make_empty_tensor_value_info(name))
    [found] = run(sim, [{"x": (pixels[0] - np.float32(127)) / 128}])
    np.testing.assert_array_equal(found[name], 127.0 - pixels[0])


@pytest.mark.parametrize("samples", [400, 8000], ids=["scarce", "ample"])
def test_a_fit_undoes_a_gain_and_does_not_take_noise_for_one(samples):
    rng = np.random.default_rng(0)
    clean, weights = rng.normal(0, 20, (1, 400, samples)), np.float32(rng.normal(0, 0.1, (1, 32, 400)))
    inputs = np.rint(0.95 * clean + rng.normal(0, 2, clean.shape))
    problem = rounding.Problem(
        inputs, Format(1.0, True), np.float32(weights @ clean), weights, np.ones((1, 32)), 8, True
    )
    found = rounding.solve(problem).weights
    assert (found * weights).sum() / np.square(weights).sum() == pytest.approx(1 / 0.95, abs=0.01)


def test_a_fault_in_rescaling_the_channels_is_caught(tmp_path, monkeypatch):
    rescale = edgekit.quantize.rescale
    monkeypatch.setattr(
        "edgekit.quantize.rescale", lambda net, scales: rescale(net, scales | {"y": scales["y"] * 2})
    )
    with pytest.raises(CheckFailed, match="Rescaling the channels changed 'y'"):
        compiled(tmp_path, chain(), random_frames(chain(), 12, 0))
