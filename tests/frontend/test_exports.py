"""Models as they are exported: in other float types, with a batch, or with dictionaries for results."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import edgekit
from edgekit.bundle import FLOAT, INFER, MODEL, SIM
from tests.support.small_models import build, random_frames, run

pytestmark = pytest.mark.usefixtures("in_scratch")
RNG = np.random.default_rng(0)
WEIGHTS = {
    name: RNG.normal(0, 0.3, shape).astype(np.float16).astype(np.float32)
    for name, shape in (("w", (4, 3, 3, 3)), ("v", (2, 4, 1, 1)))
}


@pytest.fixture
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def compiled(model, frames, name="net"):
    onnx.save(model, "net.onnx")
    np.save("frames.npy", frames)
    return edgekit.compile("net.onnx", "frames.npy", name, toolchain="none")


def convolutions(kind="float", batch=1, middle="Relu(a)", **more):
    body = f"a = Conv(x, w)  b = {middle}  y = Conv(b, v)"
    return build(f"({kind}[{batch},3,8,8] x) => ({kind}[{batch},2,6,6] y) {{ {body} }}", **WEIGHTS, **more)


def stored_as(model, dtype, names):
    for tensor in (tensor for tensor in model.graph.initializer if tensor.name in names):
        tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(dtype), tensor.name))
    return model


def partly_half():
    body = "h = Cast<to=10>(x)  a = Conv(h, w)  b = Relu(a)  f = Cast<to=1>(b)  y = Conv(f, v)"
    return stored_as(build(f"(float[1,3,8,8] x) => (float[1,2,6,6] y) {{ {body} }}", **WEIGHTS), "f2", "w")


@pytest.mark.parametrize(
    ("model", "kind"),
    [
        (stored_as(convolutions("float16"), "f2", "wv"), "float16"),
        (stored_as(convolutions("double"), "f8", "wv"), "float64"),
        (partly_half(), "float16"),
    ],
    ids=["half", "double", "partly half"],
)
def test_another_float_type_compiles_as_its_float32_twin(model, kind):
    frames = random_frames(convolutions(), 12)["x"].astype(np.float16)
    result, twin = compiled(model, frames), compiled(convolutions(), frames, "twin")
    assert any(kind in note for note in result.notes)
    assert (result.offload.subgraphs, result.offload.cpu_nodes) == (1, ())
    feed = {"x": frames[0].astype(np.float32)}
    np.testing.assert_array_equal(run(result.bundle / SIM, feed)["y"], run(twin.bundle / SIM, feed)["y"])


def test_a_zip_map_is_dropped_and_said_to_be():
    model = build("(float[1,4] x) => (float[1,3] p) { a = MatMul(x, w)  p = Softmax(a) }", w=(4, 3))
    frames = random_frames(model, 12)["x"]
    wanted = run(model, {"x": frames[0]})["p"]
    model.graph.node.append(
        helper.make_node("ZipMap", ["p"], ["odds"], domain="ai.onnx.ml", classlabels_int64s=[7, 8, 9])
    )
    entry = helper.make_map_type_proto(
        TensorProto.INT64, helper.make_tensor_type_proto(TensorProto.FLOAT, [])
    )
    model.graph.output[0].CopyFrom(helper.make_value_info("odds", helper.make_sequence_type_proto(entry)))
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 1))
    result = compiled(model, frames)
    assert any("ZipMap" in note for note in result.notes)
    np.testing.assert_allclose(run(result.bundle / FLOAT, {"x": frames[0]})["odds"], wanted, rtol=1e-6)


@pytest.mark.parametrize(("field", "cause"), [("opset_import", "names no opset"), ("output", "no outputs")])
def test_a_file_is_refused_for_what_it_lacks(field, cause):
    model = convolutions()
    (model if field == "opset_import" else model.graph).ClearField(field)
    onnx.save(model, "net.onnx")
    with pytest.raises(edgekit.InputError, match=cause):
        edgekit.inspect("net.onnx")


def test_a_fixed_batch_runs_frame_by_frame():
    model = convolutions(batch=3, middle="Reshape(a, shape)", shape=np.array([3, 4, 6, 6]))
    batches = random_frames(model, 5)["x"]
    result = compiled(model, batches)
    assert result.frames == 15
    assert onnx.load(result.bundle / MODEL).graph.input[0].type.tensor_type.shape.dim[0].dim_value == 1
    subprocess.run([sys.executable, result.bundle / INFER, "frames.npy", "--cpu", "-o", "y.npz"], check=True)
    wanted = np.stack([run(model, {"x": batch})["y"] for batch in batches])
    assert np.linalg.norm(np.load("y.npz")["y"] - wanted) < 0.06 * np.linalg.norm(wanted)


def test_a_batch_whose_images_interact_stays():
    model = convolutions(batch=2, middle="Softmax<axis=0>(a)")
    result = compiled(model, random_frames(model, 8)["x"])
    assert onnx.load(result.bundle / MODEL).graph.input[0].type.tensor_type.shape.dim[0].dim_value == 2
