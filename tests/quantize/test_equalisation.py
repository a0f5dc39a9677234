"""Equalisation changes a model's layers and scales, and none of its float results."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from edgekit.compiler.preparation import prepare, read_model
from edgekit.data.frames import Frames
from edgekit.frontend.source import ModelSource
from edgekit.quantize import equalise as equalisation
from edgekit.quantize import equalise_model
from edgekit.quantize.equalise import multipliers
from edgekit.quantize.noise import NoiseModel
from edgekit.quantize.precision import WideRequest
from edgekit.recipe import load_recipe
from edgekit.targets import find_sdk
from tests.support.quantizing import chain, compiled, sqnr_db, uneven_chain
from tests.support.random_graphs import random_frames, random_graph
from tests.support.simulations import run
from tests.support.small_models import build

BRANCHES = ("conv", "depthwise", "shared_conv", "add", "concat", "split")
SILU = 4e-4  # its gate is cut at 8, where Sigmoid is this near to 1
GAINS = np.geomspace(0.02, 4, 8, dtype="f")[:, None, None, None]


def equalised(model, folder, sdk="11.2"):
    onnx.save(model, folder / "net.onnx")
    recipe, frames = load_recipe(None), random_frames(model, 6, 0)
    source = read_model(ModelSource(folder / "net.onnx"), recipe.compile)
    prepared = prepare(source, recipe.compile, frames[:1], {})
    lazy = Frames(list("abcdef"), [frame.copy for frame in frames])
    return equalise_model(prepared.model, find_sdk(sdk), prepared.denied, lazy, WideRequest())


def assert_same_results(model, plan, tolerance=2e-5):
    unseen = random_frames(model, 3, 1)
    for before, after in zip(run(model, unseen), run(ir.to_proto(plan.network.model), unseen), strict=True):
        for name, values in before.items():
            np.testing.assert_allclose(
                after[name], values, rtol=0, atol=tolerance * abs(values).max(), strict=True
            )


def operators(plan):
    return [node.op_type for node in plan.network.model.graph]


@pytest.mark.parametrize("seed", range(100, 112))
def test_float_results_stay_on_random_graphs(seed, tmp_path):
    kinds = {"layers": BRANCHES} if seed % 2 else {}
    model = random_graph(seed, tables=seed % 3 == 0, arm=seed % 5 == 0, **kinds)
    for node in model.graph.node:
        if node.op_type == "Clip":  # it would move, which the next test covers
            node.op_type = "Relu"
            del node.input[1:]
    plan = equalised(model, tmp_path, "8.6" if seed % 4 == 0 else "11.2")
    assert_same_results(model, plan, SILU if "Sigmoid" in operators(plan) else 2e-5)


@pytest.mark.parametrize("seed", [105, 110, 111])
def test_moved_clips_cost_less_than_int8_does(seed, tmp_path):
    model = random_graph(seed, pins=seed == 105, arm=seed == 110)
    plan, unseen = equalised(model, tmp_path), random_frames(model, 3, 1)
    assert plan.scales
    assert sqnr_db(run(model, unseen), run(ir.to_proto(plan.network.model), unseen)) > 45


@pytest.mark.parametrize(
    ("activation", "sdk"),
    [
        ("s = Sigmoid(p) a = Mul(p, s)", "8.6"),
        ("s = Sigmoid(p) a = Mul(p, s)", "11.2"),
        ("a = HardSwish(p)", "11.2"),
    ],
)
def test_scales_pass_through_gates(activation, sdk, tmp_path, monkeypatch):
    monkeypatch.setattr(multipliers, "_FORGONE", 0.0)
    rng = np.random.default_rng(0)
    model = build(
        f"(float[1,3,8,8] x) => (float[1,4,6,6] y) {{ p = Conv(x, u) {activation} y = Conv(a, v) }}",
        u=rng.normal(0, 0.2, (8, 3, 3, 3)).astype("f") * GAINS,
        v=rng.normal(0, 0.2, (4, 8, 1, 1)).astype("f") / GAINS.swapaxes(0, 1),
    )
    plan = equalised(model, tmp_path, sdk)
    assert_same_results(model, plan, SILU if "Sigmoid" in activation else 2e-5)
    found = compiled(tmp_path, model, random_frames(model, 12, 0), sdk=sdk)
    found.assert_import_is_exact()
    assert plan.scales["p"].max() > 10 * plan.scales["p"].min()
    assert found.sqnr_db(random_frames(model, 4, 1)) > 25


def test_channels_tied_by_partial_sums_are_freed(tmp_path):
    rng = np.random.default_rng(0)
    gains = np.float32([1, 1, 1, 1, 50, 50, 50, 50])[:, None, None, None]
    model = build(
        """(float[1,3,8,8] x) => (float[1,4,6,6] y) {
            a = Conv(x, u)
            b = Conv(x, v)
            s = Add(a, b)
            c = Concat<axis = 1>(a, s)
            t = Conv(x, w)
            r = Add(c, t)
            y = Conv(r, z)
        }""",
        u=(4, 3, 3, 3),
        v=(4, 3, 3, 3),
        w=rng.normal(0, 0.5, (8, 3, 3, 3)).astype("f") * gains,
        z=rng.normal(0, 0.2, (4, 8, 1, 1)).astype("f") / gains.swapaxes(0, 1),
    )
    plan = equalised(model, tmp_path)
    assert "BatchNormalization" in operators(plan)
    assert_same_results(model, plan)
    compiled(tmp_path, model, random_frames(model, 12, 0)).assert_import_is_exact()


def test_uneven_channels_cost_next_to_nothing(tmp_path, monkeypatch):
    frames, unseen = random_frames(chain(), 12, 0), random_frames(chain(), 8, 1)
    assert sqnr_db(run(chain(), unseen), run(uneven_chain(), unseen)) > 100
    even, uneven = (compiled(tmp_path, model, frames).sqnr_db(unseen) for model in (chain(), uneven_chain()))
    monkeypatch.setattr("edgekit.quantize.minimise", lambda noise, *_: np.zeros(noise.count))
    assert uneven > even - 3
    assert uneven > compiled(tmp_path, uneven_chain(), frames).sqnr_db(unseen) + 15


@pytest.mark.parametrize("seed", range(2))
def test_noise_gradient_matches_finite_differences(seed, tmp_path):
    plan, rng = equalised(random_graph(seed), tmp_path), np.random.default_rng(seed)
    noise = NoiseModel(plan.network, plan.profiles, equalisation.ties_of(plan.network, plan.profiles), {})
    logs = rng.normal(0, 0.5, noise.count)

    def total(at):
        return sum(part.sum() for part in noise.evaluate(at)[:2])

    slopes = [(total(logs + step) - total(logs - step)) / 2e-5 for step in 1e-5 * np.eye(noise.count)]
    np.testing.assert_allclose(
        np.subtract(*noise.evaluate(logs)[2]), slopes, rtol=1e-4, atol=1e-7 * total(logs)
    )
