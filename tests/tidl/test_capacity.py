"""Subgraphs at and past what TIDL holds."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest

import edgekit
from edgekit.graph.clean import clean
from edgekit.targets import find_sdk
from edgekit.tidl.capacity import capacity_warnings
from edgekit.tidl.plan import plan_offload
from tests.support.small_models import build, random_frames

IMAGE = "float[1,2,4,4]"


def with_inputs(count):
    names = [f"x{k}" for k in range(count)]
    inputs = ", ".join(f"{IMAGE} {name}" for name in names)
    body = " ".join(f"s{k} = Add({f's{k - 1}' if k > 1 else 'x0'}, x{k})" for k in range(1, count))
    return build(f"({inputs}) => ({IMAGE} s{count - 1}) {{ {body} }}")


def with_outputs(count):
    outputs = ", ".join(f"{IMAGE} y{k}" for k in range(count))
    body = " ".join(f"y{k} = Conv(x, w{k})" for k in range(count))
    return build(f"({IMAGE} x) => ({outputs}) {{ {body} }}", **{f"w{k}": (2, 2, 1, 1) for k in range(count)})


def with_layers(count):
    body = " ".join(f"s{k} = Add(t{k}, t0) t{k + 1} = Relu(s{k})" for k in range(count))
    return build(f"({IMAGE} t0) => ({IMAGE} t{count}) {{ {body} }}")


def warnings(model, release):
    sdk = find_sdk(release)
    plan = plan_offload(clean(ir.from_proto(onnx.shape_inference.infer_shapes(model)), sdk), sdk, {})
    assert plan.subgraphs
    return list(capacity_warnings(plan, sdk))


@pytest.mark.parametrize(
    ("make", "most", "release", "amount"),
    [
        (with_inputs, 32, "11.2", "33 inputs"),
        (with_outputs, 128, "11.2", "129 outputs"),
        (with_outputs, 32, "8.6", "33 outputs"),
        (with_layers, 1532, "9.2", "about 1537 layers"),
    ],
)
def test_one_too_many_gets_a_warning(make, most, release, amount):
    assert warnings(make(most), release) == []
    (warning,) = warnings(make(most + 1), release)
    assert amount in warning


def test_a_release_that_cuts_long_subgraphs_needs_no_warning():
    assert warnings(with_layers(1533), "11.2") == []


def test_inspect_and_compile_both_warn(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(model := with_outputs(33), "net.onnx")
    np.save("frames.npy", random_frames(model, 8)["x"])
    (warning,) = edgekit.inspect("net.onnx", sdk="8.6").warnings
    assert "33 outputs, and TIDL of SDK 8.6 holds 32" in warning
    assert warning in edgekit.compile("net.onnx", "frames.npy", "out", sdk="8.6", toolchain="none").warnings
