"""Models that are damaged or unusual get an answer, and never a traceback."""

import numpy as np
import onnx
import pytest

import edgekit
from tests.support.small_models import build, random_frames, run

X, Y = "float[1,3,8,8] x", "float[1,4,6,6] y"


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(text, opset=17, **weights):
    model = build(text, opset, **(weights or {"w": (4, 3, 3, 3)}))
    onnx.save(model, "net.onnx")
    np.save("frames.npy", random_frames(model, 8)["x"])
    return model


def compile(**options):
    return edgekit.compile("net.onnx", "frames.npy", "out", toolchain="none", **options)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"({X}) => ({Y}) {{ a = Conv(x, w) y = Add(a, lost) }}", "nothing gives its tensor 'lost'"),
        (f"({X}) => ({Y}, float[1] lost) {{ y = Conv(x, w) }}", "nothing gives its tensor 'lost'"),
        (f"({X}) => (string[1,4,6,6] y) {{ a = Conv(x, w) y = Cast<to=8>(a) }}", "not a tensor of numbers"),
    ],
)
def test_a_model_that_cannot_be_used_is_bad_input(text, cause):
    save(text)
    for verb in (compile, lambda: edgekit.inspect("net.onnx")):
        with pytest.raises(edgekit.InputError, match=cause):
            verb()


def test_an_output_that_is_always_0_is_no_loss():
    text = f"({X}) => ({Y}, float[1,4,6,6] dead) {{ y = Conv(x, w) dead = Conv(x, zeros) }}"
    save(text, w=(4, 3, 3, 3), zeros=np.zeros((4, 3, 3, 3), "f"))
    compile()
    result = edgekit.eval("out", data="frames.npy")
    assert (result.ok, result.verdict.stage) == (True, "none")


def test_a_signal_model_runs_on_the_accelerator():
    save("(float[1,3,8] x) => (float[1,4,6] y) { a = Conv(x, w) y = Relu(a) }", w=(4, 3, 3))
    assert compile().offload.cpu_nodes == ()
    assert edgekit.eval("out").outputs[0].sqnr_db > 30


def test_a_name_that_tidl_would_split_is_refused():
    model = save(f"({X}) => ({Y}) {{ y = Conv(x, w) }}")
    model.graph.output[0].name = model.graph.node[0].output[0] = "boxes,scores"
    onnx.save(model, "net.onnx")
    with pytest.raises(edgekit.InputError, match="'boxes,scores' leaves the accelerator"):
        compile()


def test_inspect_foretells_that_compile_refuses_a_model_left_to_the_arm():
    save("(float[1,3,4,4] x) => (float[1,3,4,4] y) { y = Sin(x) }")
    assert ["`compile` will refuse" in text for text in edgekit.inspect("net.onnx").warnings] == [True]
    with pytest.raises(edgekit.CheckFailed, match="TIDL has no Sin"):
        compile()


@pytest.mark.parametrize("tokens", [6, 7])  # with as many tokens as channels, the wrong axis also fits
def test_layers_of_sequences_are_compared_along_their_channels(tokens):
    uneven = np.float32(np.random.default_rng(0).uniform(-1, 1, (8, 6)) * 2.0 ** np.arange(6))
    body = "a = MatMul(x, w) r = Relu(a) y = MatMul(r, v)"
    save(f"(float[1,{tokens},8] x) => (float[1,{tokens},5] y) {{ {body} }}", w=uneven, v=(6, 5))
    compile()
    layers = edgekit.eval("out", data="frames.npy", layers=True).layers
    assert min(layer.accumulated_sqnr_db for layer in layers) > 20
    assert "r" in [layer.tensor for layer in layers]


BRANCH = "g{} () => (float[1,1,6,6] m{}) {{ m{} = Reduce{}<axes = [1]>(c) }}"
CHANGED_BY_OPSET_21 = {
    "Reduce": (17, "m = ReduceMean<axes = [1]>(c) y = Mul(c, m)"),
    "Reduce in a branch": (
        17,
        "s = ReduceMax<keepdims = 0>(x) big = Greater(s, half) "
        f"y = If<then_branch = {BRANCH.format(1, 1, 1, 'Max')}, "
        f"else_branch = {BRANCH.format(2, 2, 2, 'Min')}>(big)",
    ),
    "Split": (13, "p, q = Split<axis = 1>(c) y = Concat<axis = 1>(q, p)"),
    "GridSample": (16, 'y = GridSample<mode = "bilinear">(c, grid)'),
    "RoiAlign": (13, "y = RoiAlign<output_height = 2, output_width = 2>(c, box, image)"),
    "DFT": (17, "m = ReduceMean<axes = [3]>(c) y = DFT(m)"),
}


@pytest.mark.parametrize("case", CHANGED_BY_OPSET_21)
def test_16_bits_keep_the_meaning_of_an_older_opset(case):
    opset, body = CHANGED_BY_OPSET_21[case]
    stored = {"half": np.float32(0.5), "box": np.float32([[1, 1, 4, 4]]), "image": np.array([0])}
    text = f"({X}) => (float[n,k,h,v] y) {{ c = Conv(x, w) {body} }}"
    model = save(text, opset, w=(4, 3, 3, 3), grid=(1, 2, 2, 2), **stored)
    feed = {"x": np.load("frames.npy")[0]}
    got, wanted = run(compile(bits=16).bundle / "sim.onnx", feed)["y"], run(model, feed)["y"]
    np.testing.assert_allclose(got, wanted, atol=0.01)


@pytest.mark.parametrize("method", ["static", "tidl"])
@pytest.mark.parametrize(
    "names",
    [
        {"a": "x@0", "r": "y/quantized", "w": "zero/int8", "v": "step/0.0078125"},
        {"x": "y/quantized", "s": "r/quantized", "a": "s/fixed/quantized"},
        {"y": "x@0", "w": "x@0_", "v": "r/quantized", "s": "x/ReduceMin"},
        {"w": "x/ReduceMin", "y": "zero/uint8"},
    ],
)
def test_names_like_edgekits_own_change_nothing(names, method):
    body = "a = Conv(x, w) r = Relu(a) s = Sigmoid(r) y = Conv(s, v)"
    model = save(f"({X}) => ({Y}) {{ {body} }}", w=(4, 3, 3, 3), v=(4, 4, 1, 1))

    def measured():
        compile(method=method)
        result = edgekit.eval("out", data="frames.npy", layers=True)
        return result.mad, {layer.tensor: layer.accumulated_sqnr_db for layer in result.layers}

    mad, layers = measured()
    for value in (*model.graph.input, *model.graph.output, *model.graph.initializer):
        value.name = names.get(value.name, value.name)
    for ends in (ends for node in model.graph.node for ends in (node.input, node.output)):
        ends[:] = [names.get(name, name) for name in ends]
    onnx.save(model, "net.onnx")
    assert measured() == (mad, {names.get(name, name): sqnr for name, sqnr in layers.items()})
