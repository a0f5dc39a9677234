"""Graphs that TI's tools get wrong reach them in another form, with the same results."""

import numpy as np
import onnx
import pytest

from edgekit import bundle
from edgekit.tidl.model_file import simplified_nodes
from edgekit.tidl.options import DENIED_TYPES, DENY_LIST
from tests.support.quantizing import compiled
from tests.support.small_models import build, random_frames

WEIGHTS = {"w": (4, 2, 3, 3), "v": (4, 4, 1, 1)}
STEM = "a = Conv<pads=[1,1,1,1]>(x, w)"


def handed(folder, body, outputs="y", sdk="11.2", **constants):
    """The bundle of a stem and `body`, and the nodes of the model that TIDL gets."""
    ends = ", ".join(f"float[] {name}" for name in outputs.split())
    weights = {name: shape for name, shape in WEIGHTS.items() if f", {name})" in STEM + body}
    model = build(f"(float[1,2,8,8] x) => ({ends}) {{ {STEM} {body} }}", **weights, **constants)
    model = onnx.shape_inference.infer_shapes(model)
    frames = [{"x": x} for x in random_frames(model, 8)["x"]]
    found = compiled(folder, model, frames, sdk=sdk, min_offload=0)
    assert found.sqnr_db(frames) > 20
    return found, list(found.load(bundle.MODEL).graph.node)


def ops(nodes):
    return [node.op_type for node in nodes]


def test_two_groups_of_two_channels_get_a_kernel_that_a_depthwise_layer_may_have(tmp_path):
    _, nodes = handed(tmp_path, "y = Conv<group=2>(a, k)", k=(2, 2, 2, 2))
    last = [node for node in nodes if node.op_type == "Conv"][-1]
    assert list(onnx.helper.get_node_attr_value(last, "kernel_shape")) == [3, 3]


def test_nodes_on_the_arm_get_no_clip_for_starting_with_a_conv_transpose(tmp_path):
    body = "t = ConvTranspose<strides=[3,2]>(a, v)  y = Sin(t)"
    _, nodes = handed(tmp_path, body)
    assert ops(nodes)[-2:] == ["ConvTranspose", "Sin"]


def test_a_2x2_kernel_that_keeps_the_size_gets_even_padding(tmp_path):
    _, nodes = handed(tmp_path, "y = Conv<pads=[0,0,1,1]>(a, k)", k=(4, 4, 2, 2))
    pads = [onnx.helper.get_node_attr_value(node, "pads") for node in nodes if node.op_type == "Conv"]
    assert all(len(set(four)) == 1 for four in pads)


def test_no_pool_window_is_larger_than_its_input(tmp_path):
    body = "r = Reshape(a, row)  y = MaxPool<kernel_shape=[2], strides=[2]>(r)"
    found, nodes = handed(tmp_path, body, row=np.array([1, 4, 64]))
    assert [len(names) for names in found.manifest.subgraphs] == [len(nodes)]
    assert ops(nodes).index("Concat") < ops(nodes).index("MaxPool")


def test_each_part_that_is_split_again_is_kept_apart(tmp_path):
    body = "p, q = Split<axis=3>(a)  r, s = Split<axis=2>(q)  t = Concat<axis=2>(s, r)  y = Add(t, p)"
    _, nodes = handed(tmp_path, body)
    first = ops(nodes).index("Split")
    assert ops(nodes)[first : first + 3] == ["Split", "Reshape", "Split"]


def test_constants_are_joined_before_tidl_sees_them(tmp_path):
    halves = {"p": (2, 4, 1, 1), "q": (2, 4, 1, 1)}
    _, nodes = handed(tmp_path, "k = Concat<axis=0>(p, q)  y = Conv(a, k)", **halves)
    assert "Concat" not in ops(nodes)


def test_an_output_that_the_arm_reads_too_is_copied(tmp_path):
    found, nodes = handed(tmp_path, "y = Sin(a)", "a y")
    assert all("a" not in node.input for node in nodes)
    assert next(node for node in nodes if "a" in node.output).name in found.manifest.options[DENY_LIST]


def test_a_split_with_an_unread_part_becomes_slices(tmp_path):
    body = "p, q = Split<axis=1>(a)  r = Relu(p)  y = Add(r, p)"
    found, nodes = handed(tmp_path, body)
    assert "Split" not in ops(nodes)
    assert [len(names) for names in found.manifest.subgraphs] == [len(nodes)]


def test_a_pad_is_kept_apart_from_the_pool_that_would_swallow_it(tmp_path):
    body = "p = Pad(a, pads)  y = MaxPool<kernel_shape=[3,3]>(p)"
    _, nodes = handed(tmp_path, body, pads=np.array([0, 0, 1, 1, 0, 0, 1, 1]))
    assert ops(nodes)[-3:] == ["Pad", "Reshape", "MaxPool"]


def test_a_pool_on_the_arm_has_padding_in_place_of_its_ceiling(tmp_path):
    _, nodes = handed(tmp_path, "y = MaxPool<kernel_shape=[3,3], strides=[3,3], ceil_mode=1>(a)")
    settings = {item.name: onnx.helper.get_attribute_value(item) for item in nodes[-1].attribute}
    assert (settings.get("ceil_mode", 0), settings["pads"]) == (0, [0, 0, 1, 1])


def test_a_2x2_pool_gets_a_ceiling_in_place_of_its_padding(tmp_path):
    body = "c = Conv(a, k)  y = MaxPool<kernel_shape=[2,2], strides=[2,2], pads=[0,0,1,1]>(c)"
    found, nodes = handed(tmp_path, body, k=(4, 4, 2, 2))
    settings = {item.name: onnx.helper.get_attribute_value(item) for item in nodes[-1].attribute}
    assert (settings["ceil_mode"], settings["pads"], found.result.offload.cpu_nodes) == (1, [0] * 4, ())


def test_padding_that_a_2x2_convolution_never_reaches_is_left_out(tmp_path):
    found, nodes = handed(tmp_path, "y = Conv<strides=[2,2], pads=[0,0,1,1]>(a, k)", k=(4, 4, 2, 2))
    pads = [item.ints for node in nodes for item in node.attribute if item.name == "pads"]
    assert ([0, 0, 1, 1] in pads, found.result.offload.cpu_nodes) == (False, ())


def test_a_cast_that_would_start_a_subgraph_stays_on_the_arm(tmp_path):
    body = """b = Conv(a, v)  m = ArgMax<axis=1>(b)  z = Cast<to=2>(m)
        c = Conv(a, k)  s = Sin(c)  y = Conv(s, v)"""
    model = build(
        f"(float[1,2,8,8] x) => (uint8[1,1,8,8] z, float[1,4,8,8] y) {{ {STEM} {body} }}",
        k=(4, 4, 1, 1),
        **WEIGHTS,
    )
    found = compiled(tmp_path, model, [{"x": x} for x in random_frames(model, 8)["x"]])
    assert "Cast" in [node.op for node in found.result.offload.cpu_nodes]


def test_the_second_of_two_transposes_reads_the_source_if_the_first_is_shared(tmp_path):
    body = """t = Transpose<perm=[0,1,3,2]>(a)  u = Transpose<perm=[0,2,1,3]>(t)
        y = Conv(t, v)  z = Conv(u, k)"""
    found, _ = handed(tmp_path, body, "y z", k=(2, 8, 1, 1))
    assert not found.result.offload.cpu_nodes
    assert "one-transpose" in [done.rule for done in found.result.rewrites]


def test_a_flatten_after_a_reshape_becomes_a_reshape(tmp_path):
    body = "r = Reshape(a, shape)  f = Flatten(r)  y = Gemm(f, k)"
    found, nodes = handed(tmp_path, body, shape=np.array([1, 4, 4, 16]), k=(256, 3))
    assert ("Flatten" in ops(nodes), found.result.offload.cpu_nodes) == (False, ())


def test_a_gemms_row_becomes_an_image_on_the_arm(tmp_path):
    body = "f = Flatten(a)  g = Gemm(f, k)  r = Reshape(g, shape)  y = Conv<pads=[1,1,1,1]>(r, u)"
    found, _ = handed(tmp_path, body, shape=np.array([1, 1, 1, 6]), k=(256, 6), u=(2, 1, 3, 3))
    assert [node.op for node in found.result.offload.cpu_nodes] == ["Reshape"]


@pytest.mark.parametrize(
    ("body", "outputs"),
    [
        ("r = Relu(a)  b = Conv(r, v)  y = Add(a, b)", "y"),
        ("t = Transpose<perm=[0,2,3,1]>(a)  s = Sin(t)  y = Transpose<perm=[0,3,1,2]>(s)", "y"),
        ("g = GlobalAveragePool(a)  y = Conv(g, v)  z = ReduceMean<axes=[2,3]>(a)", "y z"),
    ],
)
def test_onnxruntimes_optimizations_find_nothing_to_change(body, outputs, tmp_path):
    found, _ = handed(tmp_path, body, outputs)
    assert simplified_nodes(found.load(bundle.MODEL)) == []


def test_sdk_8_2_is_told_the_types_to_leave_out_since_it_takes_no_names(tmp_path):
    body = "f = Flatten(a)  y = Softmax<axis=1>(f)"
    found, _ = handed(tmp_path, body, sdk="8.2")
    assert DENY_LIST not in found.manifest.options
    assert "Softmax" in found.manifest.options[DENIED_TYPES].split(",")


def test_a_softmax_of_one_channel_is_turned_where_it_may_get_16_bits(tmp_path):
    body = "p = Conv(a, k)  s = Softmax(p)  y = Conv(s, m)"
    _, nodes = handed(tmp_path, body, k=(1, 4, 1, 1), m=(2, 1, 1, 1))
    [softmax] = (node for node in nodes if node.op_type == "Softmax")
    assert onnx.helper.get_node_attr_value(softmax, "axis") == 2


def test_a_product_is_copied_before_a_padded_window(tmp_path):
    body = "t = Transpose<perm=[0,1,3,2]>(a)  p = MatMul(a, t)  y = Conv<pads=[1,1,1,1]>(p, k)"
    kinds = ops(handed(tmp_path, body, k=(2, 4, 3, 3))[1])
    assert kinds[kinds.index("MatMul") + 1] == "BatchNormalization"


def test_a_norm_never_reads_an_unsigned_tensor(tmp_path):
    body = "r = Relu(a)  n = InstanceNormalization(r, g, b)  y = Conv(n, v)"
    kinds = ops(handed(tmp_path, body, g=np.ones(4, "f"), b=np.zeros(4, "f"))[1])
    assert "BatchNormalization" in kinds[: kinds.index("ReduceMean")]
