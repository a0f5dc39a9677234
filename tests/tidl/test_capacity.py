"""Subgraphs at and past what TIDL holds."""

import onnx
import onnx_ir as ir
import pytest

import edgekit
from edgekit.frontend.clean import clean
from edgekit.rewrite import boundaries
from edgekit.targets import find_sdk
from edgekit.tidl.offload.plan import entering, leaving, plan_offload, require_capacity
from tests.support.small_models import build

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


def test_one_layer_too_many_is_never_handed_over():
    require_capacity(planned(with_layers(1532), find_sdk("11.2")))
    with pytest.raises(edgekit.CheckFailed, match="about 1537 layers"):
        require_capacity(planned(with_layers(1533), find_sdk("11.2")))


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


def test_a_long_model_is_split_where_few_values_cross(tmp_path, monkeypatch):
    monkeypatch.setattr(boundaries, "MAX_LAYERS", 20)
    body = " ".join(f"s{k} = Conv(t{k}, w) t{k + 1} = Add(s{k}, t{k})" for k in range(9))
    onnx.save(build(f"({IMAGE} t0) => ({IMAGE} t9) {{ {body} }}", w=(2, 2, 1, 1)), tmp_path / "net.onnx")
    (split,) = edgekit.inspect(tmp_path / "net.onnx").after.splits
    assert "TIDL holds 20 layers" in split.cause
    assert split.bytes == 2 * 32 * 4  # one tensor, out and in
