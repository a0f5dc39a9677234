"""Weights and frames that make quantizers lose a model without a word."""

import numpy as np
import pytest

from edgekit import bundle
from edgekit.errors import EnvironmentFault, InputError
from edgekit.quantize import frames as memory
from edgekit.quantize.frames import select
from tests.support.quantizing import chain, chain_weights, compiled
from tests.support.random_graphs import random_frames, random_graph
from tests.support.simulations import run
from tests.support.small_models import build

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
FRAMES, UNSEEN = random_frames(chain(), 12, 0), random_frames(chain(), 8, 1)
ALL = slice(None)
EDITS = {
    "dead channels": [("ba", slice(3), -5), ("wb", 0, 0), ("bb", 0, 0)],
    "dead layer": [("bd", ALL, -100)],
    "zero weights": [("wb", ALL, 0)],
    "zero layer": [("wb", ALL, 0), ("bb", ALL, 0)],
    "zero last weights": [("wc", ALL, 0)],
    "faint first weights, bias 5": [("wa", ALL, 1e-7), ("ba", ALL, 5)],
    "faint inner weights, bias 5": [("wb", ALL, 1e-7), ("bb", ALL, 5)],
    "faint last weights, bias 5": [("wc", ALL, 1e-7), ("bc", ALL, 5)],
    "faint depthwise channel": [("wd", 2, 1e-9), ("bd", 2, 0)],
    "faint depthwise channel with a bias": [("wd", 2, 1e-9), ("bd", 2, 1)],
}


def single(weights, bias):
    text = "(float[1,3,12,12] x) => (float[1,4,12,12] y) { y = Conv(x, w, b) }"
    return build(text, w=np.float32(weights), b=np.full(4, bias, "f"))


def scaled(frames, gains):
    return [{"x": frame["x"] * np.float32(gain)} for frame, gain in zip(frames, gains, strict=True)]


@pytest.mark.parametrize("case", EDITS)
def test_odd_weights_keep_their_results(case, tmp_path):
    weights = chain_weights()
    for name, where, value in EDITS[case]:
        weights[name][where] = value
    found = compiled(tmp_path, chain(weights), FRAMES, max_16bit=0)
    found.assert_import_is_exact()
    assert found.sqnr_db(UNSEEN) > 25
    scales = np.concatenate(list(np.load(found.result.bundle / bundle.SCALES).values()), axis=None)
    assert ((scales > 0) & np.isfinite(scales)).all()


def test_dead_channels_with_a_huge_bias_leave_the_others_usable(tmp_path):
    weights = chain_weights()
    weights["ba"][:3] = -100
    found = compiled(tmp_path, chain(weights), FRAMES)
    found.assert_import_is_exact()
    assert found.sqnr_db(UNSEEN) > 20


@pytest.mark.parametrize(("weight", "bias"), [(1e-7, 5), (0, 5), (0, 0)])
def test_a_lone_layer_of_faint_weights_gives_its_bias(weight, bias, tmp_path):
    found = compiled(tmp_path, single(np.full((4, 3, 1, 1), weight), bias), FRAMES)
    found.assert_import_is_exact()
    np.testing.assert_allclose(run(found.load(bundle.SIM), UNSEEN)[0]["y"], bias, atol=0.07)


@pytest.mark.parametrize("top", [0.25, 1, 2])
def test_a_weight_of_exactly_a_power_of_two_is_not_clamped(top, tmp_path):
    weights = np.random.default_rng(0).uniform(-0.4, 0.4, (4, 3, 1, 1)) * top
    weights[0, 0] = top
    found = compiled(tmp_path, single(weights, 0), FRAMES)
    found.assert_import_is_exact()
    assert found.sqnr_db(UNSEEN) > 28


def test_good_frames_draw_no_warning_and_some_are_held_back(tmp_path):
    result = compiled(tmp_path, chain(), FRAMES).result
    assert (result.warnings, result.expected.held_back) == ((), True)


def test_held_back_frames_do_not_shape_the_bundle(tmp_path):
    frames = random_frames(chain(), 21, 0)
    first = compiled(tmp_path / "first", chain(), frames)
    held = select(frames, list(map(str, range(21))), are_images=False).held
    for index in held:
        frames[index] = {"x": -frames[index]["x"]}
    second = compiled(tmp_path / "second", chain(), frames)
    assert first.load(bundle.MODEL) == second.load(bundle.MODEL)
    assert second.result.expected.frames == len(held) == 3
    chosen = [frames[index] for index in held]
    assert second.result.expected.outputs[0].sqnr_db == pytest.approx(second.sqnr_db(chosen), abs=0.05)


def test_an_outlier_frame_is_named_and_left_out(tmp_path):
    found = compiled(tmp_path, chain(), scaled(FRAMES, [1] * 5 + [1000] + [1] * 6))
    assert found.warns("outlier") and found.warns("calib.npz[5]")
    assert found.sqnr_db(UNSEEN) > 25


@pytest.mark.parametrize("count", [1, 2])
def test_too_few_frames_draw_a_warning(count, tmp_path):
    found = compiled(tmp_path, chain(), FRAMES[:count])
    assert found.warns("too few") and not found.result.expected.held_back
    found.assert_import_is_exact()
    assert found.sqnr_db(UNSEEN) > 20


@pytest.mark.parametrize("value", [0, 1, -3])
def test_constant_frames_are_refused(value, tmp_path):
    with pytest.raises(InputError, match="constant or of one colour"):
        compiled(tmp_path, chain(), [{"x": np.full((1, 3, 12, 12), value, "f")}] * 8)


def test_unlike_frames_draw_a_warning(tmp_path):
    assert compiled(tmp_path, chain(), scaled(FRAMES, [0.05, 1] * 6)).warns("unlike each other")


def test_a_ramp_bundle_holds_on_uniform_noise(tmp_path):
    rng, weights = np.random.default_rng(0), {}
    for name, shape in (("a", (32, 3, 3, 3)), ("b", (64, 32, 3, 3))):
        bound = (9 * shape[1]) ** -0.5
        weights[f"w{name}"] = rng.uniform(-bound, bound, shape).astype("f")
        weights[f"b{name}"] = rng.uniform(-bound, bound, shape[0]).astype("f")
    text = """(float[1,3,32,32] x) => (float[1,64,28,28] y) {
        p = Conv(x, wa, ba) q = Relu(p) r = Conv(q, wb, bb) y = Relu(r)
    }"""
    ramp = np.linspace(0, 100, 30 * 32**2, dtype="f").reshape(10, 1, 3, 32, 32)
    found = compiled(tmp_path, build(text, **weights), [{"x": frame} for frame in ramp])
    noise = [{"x": rng.uniform(0, 100, ramp[0].shape).astype("f")}]
    (expected,), (simulated,) = run(found.model, noise), run(found.load(bundle.SIM), noise)
    assert abs(expected["y"] - simulated["y"]).mean() < 0.12


@pytest.mark.parametrize("options", [{"max_16bit": 0.3}, {"method": "tidl"}], ids=str)
def test_two_compiles_give_the_same_bytes(options, tmp_path):
    model = random_graph(11, tables=True, arm=True)
    frames = random_frames(model, 16, 0)
    first, second = (
        {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
        for folder in (compiled(tmp_path / name, model, frames, **options).result.bundle for name in "ab")
    )
    assert first and first == second


def test_too_little_memory_is_refused_with_an_estimate(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "_installed_memory", lambda: 10_000)
    with pytest.raises(EnvironmentFault, match=r"needs about [\d.]+ GB"):
        compiled(tmp_path, chain(), FRAMES)
    assert not (tmp_path / "bundle").exists()


SPREAD = np.geomspace(1, 100, 8)[:, None, None, None]


def between_convolutions(body, first, last, **constants):
    rng = np.random.default_rng(0)
    layers = f"a = Conv(x, first)  {body}  y = Conv(b, last)"
    text = f"(float[1,3,12,12] x) => (float[1,8,12,12] y) {{ {layers} }}"
    stored = {
        "first": rng.normal(0, 0.6, (8, 3, 1, 1)) * first,
        "last": rng.normal(0, 0.35, (8, 8, 1, 1)) * last,
    }
    return build(
        text, **{name: np.asarray(values, np.float32) for name, values in (stored | constants).items()}
    )


@pytest.mark.parametrize(
    "body",
    ["g = HardSigmoid<alpha=0.16666667>(a)  b = Mul(a, g)", "b = Clip(a, low, high)"],
    ids=["a hard gate", "Relu6"],
)
def test_channels_of_unlike_size_survive_a_fixed_activation(body, tmp_path):
    model = between_convolutions(body, SPREAD, 1 / SPREAD.reshape(1, 8, 1, 1), low=0, high=6)
    assert compiled(tmp_path, model, FRAMES, max_16bit=0).sqnr_db(UNSEEN) > 23


def test_a_silu_of_large_values_is_right_in_16_bits(tmp_path):
    model = between_convolutions(
        "g = Sigmoid(a)  b = Mul(a, g)", 3 * SPREAD, 1 / SPREAD.reshape(1, 8, 1, 1) ** 2
    )
    assert compiled(tmp_path, model, FRAMES, bits=16).sqnr_db(UNSEEN) > 45


def test_the_gain_of_a_pool_is_made_up_for(tmp_path):
    """TIDL divides the 784 values by 819."""
    text = "(float[1,32,28,28] x) => (float[1,4,1,1] y) { a = GlobalAveragePool(x)  y = Conv(a, w) }"
    model, rng = build(text, w=(4, 32, 1, 1)), np.random.default_rng(0)
    frames = [{"x": np.float32(rng.uniform(-1, 1, (1, 32, 1, 1)) * np.ones((28, 28)))} for _ in range(16)]
    assert compiled(tmp_path, model, frames[:8], bits=16).sqnr_db(frames[8:]) > 45
