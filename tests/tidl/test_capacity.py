"""Subgraphs at and past what TIDL holds."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest

import edgekit
from edgekit.frontend.clean import clean
from edgekit.targets import find_sdk
from edgekit.tidl.offload import plan as capacity
from edgekit.tidl.offload.plan import capacity_warnings, entering, leaving, plan_offload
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


def planned(model, sdk):
    return plan_offload(clean(ir.from_proto(onnx.shape_inference.infer_shapes(model)), sdk), sdk, {})


def warnings(model, release):
    plan = planned(model, sdk := find_sdk(release))
    assert plan.subgraphs
    return list(capacity_warnings(plan, sdk))


def test_one_layer_too_many_gets_a_warning():
    assert warnings(with_layers(1532), "9.2") == []
    (warning,) = warnings(with_layers(1533), "9.2")
    assert "about 1537 layers" in warning


@pytest.mark.parametrize(("count", "inputs"), [(16, [16]), (18, [16, 2]), (40, [16, 16, 8])])
def test_a_subgraph_ends_at_16_inputs(count, inputs):
    plan = planned(with_inputs(count), find_sdk("11.2"))
    assert [len(entering(nodes)) for nodes in plan.subgraphs] == inputs
    assert len(plan.on_arm) == len(inputs) - 1
    assert all("16 inputs" in reason for reason in plan.on_arm.values())


@pytest.mark.parametrize("count", [32, 33, 50])
def test_a_subgraph_has_at_most_32_outputs(count):
    plan = planned(with_outputs(count), find_sdk("11.2"))
    assert [len(leaving(nodes)) for nodes in plan.subgraphs] == [32]
    assert len(plan.on_arm) == count - 32


def test_a_release_that_cuts_long_subgraphs_needs_no_warning():
    assert warnings(with_layers(1533), "11.2") == []


def test_inspect_and_compile_both_warn(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(capacity, "_MAX_LAYERS", 10)
    onnx.save(model := with_outputs(4), "net.onnx")
    np.save("frames.npy", random_frames(model, 8)["x"])
    (warning,) = edgekit.inspect("net.onnx", sdk="8.6").warnings
    assert "about 14 layers, and TIDL of SDK 8.6 holds 10" in warning
    assert warning in edgekit.compile("net.onnx", "frames.npy", "out", sdk="8.6", toolchain="none").warnings
