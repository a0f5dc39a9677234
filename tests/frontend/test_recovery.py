"""Models that are already quantized, made by onnxruntime, by PyTorch and by hand."""

import ml_dtypes
import numpy as np
import onnx
import onnx_ir as ir
import pytest
from onnxruntime import quantization as ortq

import edgekit
from edgekit import bundle
from edgekit.frontend.onnx_file import load_model
from edgekit.frontend.quantized import recover
from edgekit.frontend.quantized.integer_ops import as_qdq, is_quantized
from tests.support.quantizing import compiled, sqnr_db
from tests.support.simulations import run
from tests.support.small_models import build

UNSIGNED = {"activation_type": ortq.QuantType.QUInt8, "weight_type": ortq.QuantType.QUInt8}
OPERATORS = {"quant_format": ortq.QuantFormat.QOperator}
SCHEMES = {
    "defaults": {},
    "per channel": {"per_channel": True},
    "symmetric": {"extra_options": {"ActivationSymmetric": True}},
    "float weights": {"extra_options": {"AddQDQPairToWeight": True}},
    "16 bits, Microsoft's": {
        "activation_type": ortq.QuantType.QUInt16,
        "weight_type": ortq.QuantType.QInt16,
        "extra_options": {"UseQDQContribOps": True},
    },
    "operators": OPERATORS | UNSIGNED,
    "operators per channel": OPERATORS | {"per_channel": True, "activation_type": ortq.QuantType.QUInt8},
}


def frames_of(shape, count=8, low=-1):
    rng = np.random.default_rng(3)
    return [{"x": rng.uniform(low, 1, shape).astype("f")} for _ in range(count)]


FRAMES = frames_of((1, 3, 8, 8))


def network(opset=17):
    text = """(float[1,3,8,8] x) => (float[1,8,2,2] maps, float[1,5] y) <float lo = {0}, float hi = {6}> {
        [first] a = Conv<pads = [1,1,1,1]>(x, w1, b1)
        b = Clip(a, lo, hi)
        c = MaxPool<kernel_shape = [2,2], strides = [2,2]>(b)
        d = Conv(c, w2, b2)
        e = Add(d, c)
        f = Relu(e)
        g = Sigmoid(d)
        h = Mul(f, g)
        i = LeakyRelu<alpha = 0.25>(d)
        j = Concat<axis = 1>(h, i)
        maps = AveragePool<kernel_shape = [2,2], strides = [2,2]>(j)
        k = GlobalAveragePool(maps)
        l = Reshape(k, flat)
        m = Gemm<transB = 1>(l, w3, b3)
        n = MatMul(m, w4)
        y = Softmax<axis = 1>(n)
    }"""
    rng = np.random.default_rng(0)
    shapes = {"w1": (4, 3, 3, 3), "w2": (4, 4, 1, 1), "w3": (6, 8), "w4": (6, 5), "b1": 4, "b2": 4, "b3": 6}
    gains = {"w1": 2, "w2": 0.5}
    weights = {k: np.float32(gains.get(k, 0.3) * rng.uniform(-1, 1, shape)) for k, shape in shapes.items()}
    return build(text, opset, flat=np.array([1, 8]), **weights)


def by_onnxruntime(folder, model, **options):
    class Reader(ortq.CalibrationDataReader):
        left = iter(FRAMES)

        def get_next(self):
            return next(self.left, None)

    onnx.save(model, folder / "float.onnx")
    ortq.quantize_static(folder / "float.onnx", folder / "int.onnx", Reader(), **options)
    return onnx.load(folder / "int.onnx")


def recovered(model, frames):
    return ir.to_proto(recover(as_qdq(ir.from_proto(model)), frames).model)


def operators(model):
    return [node.op_type for node in model.graph.node]


def worst_sqnr_db(wanted, got):
    return min(sqnr_db([{name: frame[name]} for frame in wanted], got) for name in wanted[0])


@pytest.mark.parametrize("scheme", SCHEMES)
def test_the_float_graph_comes_back(scheme, tmp_path):
    original = network()
    found = recovered(by_onnxruntime(tmp_path, original, **SCHEMES[scheme]), FRAMES)
    assert sorted(operators(found)) == sorted(operators(original))
    assert worst_sqnr_db(run(original, FRAMES), run(found, FRAMES)) > 30


@pytest.mark.parametrize("opset", [11, 17])
def test_integer_operators_keep_their_results(opset, tmp_path):
    """Unsigned weights, with which onnxruntime's kernels are exact on every host."""
    model = by_onnxruntime(tmp_path, network(opset), **SCHEMES["operators"])
    assert len({op for op in operators(model) if op.startswith(("QLinear", "QGemm"))}) == 11
    restated = ir.to_proto(as_qdq(ir.from_proto(model)))
    wanted, got = run(model, FRAMES), run(restated, FRAMES)
    assert sqnr_db([{"maps": frame["maps"]} for frame in wanted], got) > 45
    assert worst_sqnr_db(wanted, got) > 30
    assert "first_quant" in [node.name for node in restated.graph.node if node.op_type == "Conv"]


@pytest.mark.parametrize(("scheme", "method"), [("per channel", "static"), ("operators", "tidl")])
def test_compile_says_what_is_lost(scheme, method, tmp_path):
    found = compiled(tmp_path, by_onnxruntime(tmp_path, network(), **SCHEMES[scheme]), FRAMES, method=method)
    notes = " ".join(found.result.notes)
    assert all(
        words in notes for words in ("already quantized", "zero point", "no power of two", "reference")
    )
    assert ("4 per-channel" in notes) == (scheme == "per channel")
    assert not is_quantized(load_model(found.result.bundle / bundle.MODEL))
    assert found.result.offload.subgraphs == 1
    assert sqnr_db(run(network(), FRAMES), run(found.load(bundle.SIM), FRAMES)) > 22
    assert edgekit.inspect(tmp_path / "net.onnx").notes[1:] == found.result.notes[1:]


def test_the_reference_does_not_saturate(tmp_path):
    """Pairs of 255 x 127 overflow the 16-bit sums of x86 without VNNI."""
    text = """(float[1,16,4,4] x) => (float[1,16,4,4] y)
        <float xs = {0.00390625}, float ws = {0.0078125}, float ys = {0.0625}, uint8 z = {0}, int8 wz = {0}> {
        q = QuantizeLinear(x, xs, z)
        r = QLinearConv(q, xs, z, w, ws, wz, ys, z)
        y = DequantizeLinear(r, ys, z)
    }"""
    frames = frames_of((1, 16, 4, 4), low=0.8)
    found = compiled(tmp_path, build(text, w=np.full((16, 16, 1, 1), 127, np.int8)), frames)
    (got,) = run(found.load(bundle.FLOAT), frames[:1])
    np.testing.assert_allclose(got["y"][0, 0], frames[0]["x"][0].sum(0) * 127 / 128, atol=0.07)


def test_dynamic_quantization(tmp_path):
    onnx.save(network(), tmp_path / "float.onnx")
    ortq.quantize_dynamic(tmp_path / "float.onnx", tmp_path / "int.onnx", weight_type=ortq.QuantType.QUInt8)
    model = onnx.load(tmp_path / "int.onnx")
    assert {"ConvInteger", "MatMulInteger"} <= set(operators(model))
    found = compiled(tmp_path, model, FRAMES)
    assert worst_sqnr_db(run(model, FRAMES), run(found.load(bundle.FLOAT), FRAMES)) > 60
    assert not is_quantized(load_model(found.result.bundle / bundle.MODEL))
    assert found.sqnr_db(FRAMES) > 22


def test_blocked_4_bit_weights():
    text = """(float[1,7] x) => (float[1,3] y) {
        w = DequantizeLinear<axis = 0, block_size = 4>(q, s, z)
        y = MatMul(x, w)
    }"""
    rng = np.random.default_rng(0)
    q, z = (rng.integers(-8, 8, shape).astype(ml_dtypes.int4) for shape in ((7, 3), (2, 3)))
    model, frames = build(text, 21, 10, q=q, z=z, s=(2, 3)), frames_of((1, 7))
    found = recovered(model, frames)
    assert operators(found) == ["MatMul"]
    assert sqnr_db(run(model, frames), run(found, frames)) > 100


@pytest.mark.parametrize(
    ("zero", "step", "clips"),
    [(0, 0.004, True), (128, 0.008, True), (60, 0.008, True), (20, 0.05, True), (128, 0.1, False)],
)
def test_saturation_that_the_model_relies_on_reaches_the_chip(zero, step, clips, tmp_path):
    text = f"""(float[1,3,8,8] x) => (float[1,4,6,6] y) <float s = {{{step}}}, uint8 z = {{{zero}}}> {{
        a = Conv(x, w1)
        q = QuantizeLinear(a, s, z)
        b = DequantizeLinear(q, s, z)
        y = Conv(b, w2)
    }}"""
    model = build(text, w1=(4, 3, 3, 3), w2=(4, 4, 1, 1))
    assert ("Clip" in operators(recovered(model, FRAMES))) == clips
    assert compiled(tmp_path, model, FRAMES).sqnr_db(FRAMES) > 27


@pytest.mark.filterwarnings("ignore")
def test_pytorchs_fake_quantization(tmp_path):
    torch = pytest.importorskip("torch")

    class Trained(torch.nn.Conv2d):
        def forward(self, x):
            steps, zeros = self.weight.detach().abs().amax((1, 2, 3)) / 127, torch.zeros(4, dtype=torch.int32)
            weight = torch.fake_quantize_per_channel_affine(self.weight, steps, zeros, 0, -128, 127)
            x = torch.fake_quantize_per_tensor_affine(x, 1 / 128, 128, 0, 255)
            return torch.fake_quantize_per_tensor_affine(torch.conv2d(x, weight, self.bias), 0.002, 0, 0, 127)

    torch.manual_seed(0)
    example = (torch.from_numpy(FRAMES[0]["x"]),)
    torch.onnx.export(Trained(3, 4, 3), example, tmp_path / "qat.onnx", input_names=["x"], dynamo=False)
    found = compiled(tmp_path, onnx.load(tmp_path / "qat.onnx"), FRAMES)
    assert "1 Clip" in found.result.notes[0]
    assert found.sqnr_db(FRAMES) > 27


def test_integer_inputs_and_outputs_keep_their_types(tmp_path):
    text = """(uint8[1,3,8,8] x) => (int8[1,4,3,3] y)
        <float xs = {0.01}, uint8 xz = {100}, float ys = {0.06}, int8 yz = {-9}> {
        a = DequantizeLinear(x, xs, xz)
        b = Conv(a, w)
        q = QuantizeLinear(b, ys, yz)
        y = MaxPool<kernel_shape = [2,2], strides = [2,2]>(q)
    }"""
    frames = [{"x": np.uint8(128 + 127 * frame["x"])} for frame in FRAMES]
    found = compiled(tmp_path, build(text, w=(4, 3, 3, 3)), frames)
    assert run(found.load(bundle.SIM), frames)[0]["y"].dtype == np.int8
    assert found.sqnr_db(frames) > 27


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("q = QuantizeLinear(x, s, z)  r = Add(q, q)  y = DequantizeLinear(r, s, z)", "integers themselves"),
        (
            "t = ReduceMax<keepdims = 0>(x)  q = QuantizeLinear(x, t, z)  y = DequantizeLinear(q, t, z)",
            "run time",
        ),
        ("q = QuantizeLinear(x, s, z)  r = MatMulInteger(q, q)  y = Cast<to = 1>(r)", "dynamic quantization"),
        ("y = com.microsoft.MatMulNBits(x, z, s)", "cannot read"),
    ],
)
def test_what_cannot_be_recovered_is_refused(body, words, tmp_path):
    text = f"(float[2,2] x) => (float[2,2] y) <float s = {{0.1}}, uint8 z = {{3}}> {{ {body} }}"
    onnx.save(build(text), tmp_path / "net.onnx")
    with pytest.raises(edgekit.InputError, match=f"already quantized.*{words}"):
        edgekit.inspect(tmp_path / "net.onnx")
