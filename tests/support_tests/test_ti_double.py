"""The double is checked against hand-worked figures and stock onnxruntime, never against edgekit."""

import json
import os
import struct
import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

from tests.support import ti_double
from tests.support.ti_double import reference

A = "advanced_options:"
OPTIONS = {"accuracy_level": "0", A + "quantization_scale_type": "1", A + "add_data_convert_ops": "3"}
ADJUSTING = OPTIONS | {"accuracy_level": "9"}


def build(body, x="float[1,1,1,4]", **constants):
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": 14]> net ({x} x) => (y) {{ {body} }}'
    )
    for name, value in constants.items():
        array = np.asarray(value, np.int64 if name.startswith("i_") else np.float32)
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    return onnx.shape_inference.infer_shapes(model)


def run(model, values, options=OPTIONS, dtype=np.float32):
    frames = [{"x": np.array(values, dtype).reshape(1, 1, 1, -1)}]
    result = reference.run(model, options, frames, frames)
    return result.outputs[0]["y"].ravel().tolist(), result


def test_ties_round_up():
    model = build(
        "f = Cast<to=1>(x) m = Mul(f, w) y = Clip(m, lo, hi)", "uint8[1,1,1,4]", w=-0.5, lo=-128, hi=128
    )
    values, result = run(model, [1, 3, 5, 255], dtype=np.uint8)
    assert (values, result.changed) == ([0, -1, -2, -127], [])


def test_an_unmerged_relu_shrinks_values():
    values, _ = run(build("y = Relu(x)"), [-1, 0, 0.5, 0.75])
    assert values == [0, 0, 127 / 256, 191 / 256]


@pytest.mark.parametrize(
    ("w", "b", "changed"), [(0.75, 0.75, []), (0.5, 0.75, ["w"]), (0.75, 0.5, ["b"]), (0.75, 3, ["b"])]
)
def test_changed_parameters(w, b, changed):
    _, result = run(build("m = Conv(x, w, b) y = Relu(m)", w=[[[[w, 0]]]], b=[b]), [-4, 0, 1, 1])
    assert result.changed == changed


@pytest.mark.parametrize(("options", "expected"), [(OPTIONS, 0.25), (ADJUSTING, 0.5)])
def test_a_pinned_product_is_doubled_without_bias_clipping(options, expected):
    values, _ = run(build("m = Mul(x, x) y = Clip(m, lo, hi)", lo=0, hi=1), [0.5, -1, 0, 0], options)
    assert values[0] == expected


def test_without_a_convert_layer_the_last_frame_sets_the_input_scale():
    frames = [{"x": np.full((1, 1, 1, 4), value, np.float32)} for value in (100, 3)]
    scales = [
        reference.run(build("y = Relu(x)"), OPTIONS | {A + "add_data_convert_ops": mode}, frames, []).scales[
            "x"
        ]
        for mode in "03"
    ]
    assert scales == [32, 1]


def test_a_denied_node_splits_only_what_reads_it():
    model = build("a = Relu(x) b = Tanh(a) c = Sigmoid(a) d = Relu(c) y = Add(b, d)")
    _, result = run(model, [1, 2, 3, 4], OPTIONS | {"deny_list:layer_name": "nothing, c"})
    assert result.subgraphs == [["a", "b"], ["d", "y"]]
    _, result = run(build("a = Relu(x) b = Sin(a) c = Tanh(a) d = Sin(c) y = Div(b, d)"), [1, 2, 3, 4])
    assert result.subgraphs == [["a", "c"]]


BODIES = [
    "c = Conv<group=2, dilations=[2,2], pads=[2,1,0,2]>(x, half, b) y = Relu(c)",
    'y = Conv<strides=[2,2], auto_pad="SAME_LOWER">(x, w)',
    "y = ConvTranspose<group=2, strides=[2,2], pads=[1,1,1,1], output_padding=[1,1]>(x, half, b)",
    "g = GlobalAveragePool(x) f = Flatten(g) y = Gemm<transB=1>(f, square, b)",
    "r = Reshape(x, i_shape) m = MatMul(r, square) y = Softmax(m)",
    "n = BatchNormalization(x, b, b, b, two) p = PRelu(n, channels) y = LeakyRelu<alpha=0.25>(p)",
    "m = Mul(channels, x) a = Add(m, channels) s = Add(a, x) y = Concat<axis=1>(s, x)",
    "y = AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1], count_include_pad=1>(x)",
    "m = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x) a, c = Split<axis=1>(m) y = Mul(a, c)",
    'y = Resize<mode="linear">(x, , four)',
    "s = Sigmoid(x) m = Mul(x, s) t = HardSwish(m) h = HardSigmoid(t) y = Tanh(h)",
]


@pytest.mark.parametrize("body", BODIES)
@pytest.mark.parametrize(("bits", "scale_type", "tolerance"), [(32, 0, 1e-5), (16, 0, 0.03), (8, 1, 0.1)])
def test_layers_follow_onnxruntime(body, bits, scale_type, tolerance):
    random = np.random.default_rng(0)
    shapes = {"w": (4, 4, 3, 3), "half": (4, 2, 3, 3), "b": 4, "square": (4, 4), "channels": (4, 1, 1)}
    constants = {name: random.uniform(-0.4, 0.4, shape) for name, shape in shapes.items()}
    model = build(body, "float[1,4,8,8]", **constants, two=[2] * 4, four=[1, 1, 4, 4], i_shape=[64, 4])
    frames = [{"x": random.uniform(-3, 3, (1, 4, 8, 8)).astype(np.float32)}]
    options = ADJUSTING | {"tensor_bits": str(bits), A + "quantization_scale_type": str(scale_type)}
    result = reference.run(model, options, frames, frames)
    (expected,) = onnxruntime.InferenceSession(model.SerializeToString()).run(None, frames[0])
    assert result.subgraphs == [[node.output[0] for node in model.graph.node]]
    np.testing.assert_allclose(result.outputs[0]["y"], expected, atol=tolerance * np.abs(expected).max())


SCRIPT = """
import json, sys, numpy, onnxruntime
provider, options, runs = json.loads(sys.argv[1])
if provider == "TIDLExecutionProvider":
    sys.modules["onnx"] = None
session = onnxruntime.InferenceSession(
    "model.onnx", providers=[provider, "CPUExecutionProvider"], provider_options=[options, {}])
for _ in range(runs):
    (y,) = session.run(None, {"x": numpy.float32([[[[-1, 0.3, 0.6, 2]]]])})
print(json.dumps([session.get_providers(), y.ravel().tolist(), y.ndim, session.get_TI_benchmark_data()]))
"""
SPLIT_MODEL = build("c = Conv(x, w) s = Sin(c) y = Tanh(s)", w=[[[[0.3, 0.7]]]])


def session(double, folder, provider, runs):
    onnx.save(SPLIT_MODEL, folder / "model.onnx")
    (folder / "artifacts").mkdir(exist_ok=True)
    paths = {"tidl_tools_path": str(double.tools), "artifacts_folder": "artifacts"}
    job = json.dumps([f"TIDL{provider}Provider", OPTIONS | paths | {A + "calibration_frames": "2"}, runs])
    environment = os.environ | {"LD_LIBRARY_PATH": str(double.tools)}
    command = [double.python, "-c", SCRIPT, job]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout, json.loads(done.stdout.splitlines()[-1])


@pytest.mark.skipif(os.name == "nt", reason="TI's tools need Linux")
class TestProviders:
    @pytest.mark.parametrize(
        ("sdk", "name", "version", "rank"), [("11.2", "net_1", 0x20251208, 4), ("9.2", "y", 0x20240401, 6)]
    )
    def test_compile_then_infer(self, tmp_path, sdk, name, version, rank):
        double = ti_double.install(tmp_path / "ti", sys.executable, sdk)
        _, (providers, floats, *_) = session(double, tmp_path, "Compilation", 2)
        header = struct.unpack_from("<17i", (tmp_path / "artifacts" / f"{name}_tidl_net.bin").read_bytes())
        assert (providers[0], header[0], header[3]) == ("TIDLExecutionProvider", version, 1)
        assert header[16] > 0
        _, (_, values, ndim, benchmark) = session(double, tmp_path, "Execution", 1)
        assert floats != values == run(SPLIT_MODEL, [-1, 0.3, 0.6, 2])[0]
        assert ndim == rank
        assert f"ts:subgraph_{name}_proc_end" in benchmark
        assert [item["runs"] for item in double.sessions()] == [2, 1]

        faulty = ti_double.install(tmp_path / "board", sys.executable, sdk, "vx_error")
        log, (_, values, *_) = session(faulty, tmp_path, "Execution", 1)
        assert "VX_ZONE_ERROR:[" in log
        assert not any(values)

    def test_too_few_runs_leave_no_binary_and_a_used_folder_falls_back(self, tmp_path):
        double = ti_double.install(tmp_path / "ti", sys.executable)
        session(double, tmp_path, "Compilation", 1)
        assert not list(tmp_path.glob("artifacts/*.bin"))
        assert list(tmp_path.glob("artifacts/tempDir/*_tidl_net.bin"))
        log, (providers, *_) = session(double, tmp_path, "Compilation", 2)
        assert "Falling back to" in log
        assert providers == ["CPUExecutionProvider"]
