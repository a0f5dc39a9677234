"""TIDL's own calibration, against figures worked out by hand and by sorting."""

import numpy as np
import onnx_ir as ir
import pytest

from edgekit.frontend.clean import clean
from edgekit.targets import find_sdk
from edgekit.tidl.simulate.calibration import Calibration
from edgekit.tidl.simulate.importer import import_model
from tests.support.quantizing import compiled
from tests.support.simulations import run
from tests.support.small_models import build

SWITCHES = ("activation_clipping", "weight_clipping", "bias_calibration")


def only(*wanted, passes=1):
    chosen = {key: int(key in wanted) for key in SWITCHES} | {
        "bias_clipping": 1,
        "quantization_scale_type": 1,
        "calibration_iterations": passes,
    }
    return {"accuracy_level": "9"} | {f"advanced_options:{key}": str(value) for key, value in chosen.items()}


def imported(weights, frames, options):
    """One 1x1 convolution from one channel."""
    shape = ",".join(map(str, frames[0].shape[2:]))
    model = build(
        f"(float[1,1,{shape}] x) => (float[1,{len(weights)},{shape}] y) {{ y = Conv(x, w, b) }}",
        w=np.float32(weights).reshape(-1, 1, 1, 1),
        b=np.zeros(len(weights), "f"),
    )
    sdk = find_sdk("11.2")
    found = import_model(clean(ir.from_proto(model), sdk), options, [{"x": x} for x in frames], sdk)
    return found.fixed[found.network.producers["y"]]


def flat(*levels, size=4):
    return [np.full((1, 1, size, size), level, "f") for level in levels]


@pytest.mark.parametrize("seed", range(8))
def test_trimming_drops_one_value_in_ten_thousand(seed):
    rng = np.random.default_rng(seed)
    values = rng.laplace(0, 9, rng.integers(20_000, 90_000)).clip(-128, 127).astype(np.int8)
    values = abs(values.astype(int)).astype(np.uint8) + 3 if seed % 2 else values
    ordered, count = np.sort(values).astype(int), len(values) // 10_000
    expected = ordered[0 if seed % 2 else count - 1], ordered[-count]
    found = Calibration.of({}).extremes(values)
    assert all(0 <= abs(want) - abs(got) <= 1 for want, got in zip(expected, found, strict=True))
    assert Calibration.of(only()).extremes(values) == (ordered[0], ordered[-1])


def test_a_lone_peak_does_not_set_the_scale():
    frames = flat(0.9, size=200)
    frames[0][0, 0, 0, 0] = 30
    limits = [imported([0.75], frames, o).output.limit for o in (only(), only("activation_clipping"))]
    assert limits == [32, 1]


@pytest.mark.parametrize(("peak", "kept"), [(14, 14), (-100, -7), (100, 7)])
def test_only_large_weights_are_clipped(peak, kept):
    """16 times the median is 6, so the limit is 8 - 1."""
    fixed = imported([0.375] * 4 + [peak], flat(0.5), only("weight_clipping"))
    assert fixed.weights.values.ravel().tolist() == [0.375] * 4 + [kept]


@pytest.mark.parametrize(("passes", "left"), [(1, 0.95), (9, 0.95**9), (20, 0.95**16 * 0.995**4)])
def test_each_pass_moves_a_bias_by_a_share_of_the_error(passes, left):
    """Clipping takes the last weight from 16 to 7, so its channel lacks 9 x 0.25."""
    options = only("weight_clipping", "bias_calibration", passes=passes)
    frames = flat(0.25, size=32)
    frames[0][0, 0, 0, 0] = 1  # keeps room in the range
    fixed = imported([0.375] * 4 + [16], frames, options)
    assert fixed.bias[-1] / fixed.accumulator == pytest.approx(2.25 * (1 - left), rel=0.03)


def test_ranges_are_the_mean_of_what_each_frame_stored():
    """In float the mean peak is 0.75 x 1.8. The peaks that then saturate at 2 pull it below 1."""
    frames = flat(0.5, 0.5, 0.5, 0.5, 7)
    assert imported([0.75], frames, only("bias_calibration")).output.limit == 1
    assert imported([0.75], frames, only("bias_calibration") | {"accuracy_level": "2"}).output.limit == 8


def test_the_ramp_saturates_on_tidls_route_alone(tmp_path):
    rng, weights = np.random.default_rng(0), {}
    for name, shape in {"wa": (32, 3, 3, 3), "ba": (32, 3), "wb": (64, 32, 3, 3), "bb": (64, 32)}.items():
        drawn = rng.uniform(-1, 1, shape if name[0] == "w" else shape[0])
        weights[name] = np.float32(drawn / np.sqrt(9 * shape[1]))
    text = """(float[1,3,24,24] x) => (float[1,64,20,20] y) {
        p = Conv(x, wa, ba)  q = Relu(p)  r = Conv(q, wb, bb)  y = Relu(r)
    }"""
    model = build(text, **weights)
    frames = [{"x": x} for x in np.linspace(0, 100, 30 * 24**2, dtype="f").reshape(10, 1, 3, 24, 24)]
    wanted = np.array([frame["y"] for frame in run(model, frames)])
    errors, peaks = {}, {}
    for method in ("static", "tidl"):
        found = compiled(tmp_path / method, model, frames, method=method)
        got = np.array([frame["y"] for frame in run(found.load("sim.onnx"), frames)])
        errors[method], peaks[method] = abs(got - wanted).mean((1, 2, 3, 4)), got.max() / wanted.max()
        [expected] = found.result.expected.outputs
        assert expected.sqnr_db == pytest.approx(found.sqnr_db(frames), abs=0.01 if method == "tidl" else 3)
        assert ("*" in found.manifest.approximate) == (method == "tidl")
    assert peaks["tidl"] < 0.85 and 0.95 < peaks["static"] < 1.05
    assert errors["tidl"][-1] > 10 * errors["static"][-1]
    assert errors["tidl"][-1] > 10 * errors["tidl"][0]
