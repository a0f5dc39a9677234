import json

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime as ort
import pytest
from click.testing import CliRunner
from onnx.reference import ReferenceEvaluator

import edgekit
from edgekit.cli import cli
from edgekit.errors import CheckFailed, InputError
from edgekit.optimizer import files, running
from edgekit.optimizer.fp16 import conversion, rounding, search

HALF, FLOAT = onnx.TensorProto.FLOAT16, onnx.TensorProto.FLOAT
RNG = np.random.default_rng(0)
WEIGHTS = {name: (RNG.standard_normal((64, 64)) / 8).astype(np.float32) for name in ("w1", "w2")}
X = RNG.standard_normal((4, 64)).astype(np.float32)


def saved(folder, text, opset=17, weights=WEIGHTS, **options):
    """A node is named after its first output."""
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": {opset}, "com.microsoft": 1, "local": 1]> {text}'
    )
    for node in model.graph.node:
        node.name = node.output[0]
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(v, k) for k, v in weights.items() if k in text
    )
    onnx.save(model, folder / "model.onnx", **options)
    return folder / "model.onnx"


def between_layers(folder, middle, constants="", **options):
    """`middle` turns `a` into `b`."""
    text = f"""g (float[n,64] x) => (float[n,64] y) <{constants}> {{
        a = MatMul(x, w1)  {middle}  y = MatMul(b, w2) }}"""
    return saved(folder, text.replace("<>", ""), **options)


def halved(source, frame=None, **options):
    if frame is not None:
        options["data"] = source.with_name("data.npz")
        np.savez(options["data"], **frame)
    output = source.with_name("half.onnx")
    result = edgekit.optimize(source, output=output, fp16=True, **options)
    onnx.checker.check_model(output, full_check=True)
    ort.InferenceSession(output)
    return output, result.models[0].fp16


def in_numpy(path, **feed):
    """ONNX's reference evaluator computes fp16 nodes in numpy's float16."""
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(str(path)).run(None, feed)[0]


def kept(found):
    return {node.name: node.reason for node in found.kept}


def weight_types(path):
    return {t.data_type for t in onnx.load(path).graph.initializer if t.name in WEIGHTS}


NORMALISATION = """mean = ReduceMean<axes=[-1]>(a)  centred = Sub(a, mean)  square = Pow(centred, two)
    variance = ReduceMean<axes=[-1]>(square)  guarded = Add(variance, eps)  root = Sqrt(guarded)
    b = Div(centred, root)"""
CANCELLATION = "r = Relu(a)  up = Add(r, big)  down = Sub(up, big)  b = Tanh(down)"


@pytest.mark.parametrize("seed", range(20))
def test_the_judge_equals_numpy_float16_bit_for_bit(seed):
    rng = np.random.default_rng(seed)
    ops = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide}
    scale = 10.0 ** rng.uniform(-7, 4, 512)
    x, whole = (rng.standard_normal(512) * scale).astype(np.float32), rng.integers(-70000, 70000, 512)
    lines = ["v0 = Cast<to=10>(x)", "v1 = Cast<to=10>(whole)"]
    with np.errstate(all="ignore"):
        values = [x.astype(np.float16), whole.astype(np.float16)]
        for op in rng.choice(list(ops), 4):
            other = rng.integers(len(values) - 1)
            lines += [f"t{len(values)} = {op}(v{len(values) - 1}, v{other})"]
            lines += [f"v{len(values)} = Identity(t{len(values)})"]
            values.append(ops[op](values[-1], values[other]))
    model = ir.from_onnx_text(f"""<ir_version: 8, opset_import: ["": 17]>
        g (float[512] x, int64[512] whole) => (float[512] y) {{ {" ".join(lines)} y = Cast<to=1>(v5) }}""")
    found = rounding.rounding_session(model).run({"x": x, "whole": whole})["y"]
    np.testing.assert_array_equal(found, values[-1].astype(np.float32))


def test_a_runtime_that_hides_rounding_is_refused(monkeypatch):
    monkeypatch.setattr(rounding, "with_rounding", lambda model: model)
    with pytest.raises(edgekit.EnvironmentFault, match="drops casts"):
        rounding._require_rounding.__wrapped__()


@pytest.mark.parametrize("frame", [None, {"x": 300 * X}])
def test_a_spelt_out_normalisation_stays_float32_whatever_the_frames(tmp_path, frame):
    source = between_layers(tmp_path, NORMALISATION, "float two = {2}, float eps = {1e-12}")
    output, found = halved(source, frame, tolerance=frame and 0.01)
    assert set(kept(found)) == {"mean", "centred", "square", "variance", "guarded", "root", "b"}
    assert weight_types(output) == {HALF}
    assert not found.clamped
    np.testing.assert_allclose(in_numpy(output, x=300 * X), in_numpy(source, x=300 * X), atol=0.01)


def test_measured_ranges_find_an_overflow_without_a_search(tmp_path):
    source = between_layers(tmp_path, "e = Exp(a)  s = Add(e, one)  b = Log(s)", "float one = {1}")
    output, found = halved(source, {"x": 6 * X})
    assert (kept(found), found.trials) == (dict.fromkeys("esb", "range"), 1)
    np.testing.assert_allclose(in_numpy(output, x=6 * X), in_numpy(source, x=6 * X), atol=0.03)


def test_the_search_keeps_only_the_nodes_that_lose_accuracy(tmp_path):
    source = between_layers(tmp_path, CANCELLATION, "float big = {1000}")
    output, found = halved(source, {"x": X}, tolerance=0.005)
    assert kept(found) == {"up": "error", "down": "error"}
    assert weight_types(output) == {HALF}
    error = abs(in_numpy(output, x=X) - in_numpy(source, x=X)).max()
    assert error <= 0.005
    assert found.max_abs == pytest.approx(error, rel=0.3)


def test_the_tolerance_holds_on_every_frame(tmp_path):
    middle = (
        "p = Relu(x)  pu = Add(p, big)  pd = Sub(pu, big)  m = Sub(p, x)  mu = Add(m, big)  md = Sub(mu, big)"
    )
    source = between_layers(tmp_path, f"{middle}  b = Sum(a, pd, md)", "float big = {1000}")
    _, found = halved(source, {"x": np.stack([abs(X[0]), -abs(X[1])])}, tolerance=0.01)
    assert set(kept(found)) == {"pu", "pd", "mu", "md"}


def test_nan_that_only_true_rounding_shows_is_mended_without_a_tolerance(tmp_path):
    middle = "s = Mul(a, small)  t = Mul(s, small)  u = Abs(t)  b = Div(t, u)"
    output, found = halved(between_layers(tmp_path, middle, "float small = {1e-4}"))
    assert {"t", "u", "b"} <= set(kept(found))
    assert np.isfinite(in_numpy(output, x=X)).all()


@pytest.mark.parametrize("flags", [["--tolerance", "1e-7"], ["--fp16-io"]])
def test_what_cannot_be_met_exits_with_1_and_writes_nothing(tmp_path, flags):
    source = between_layers(tmp_path, "b = Mul(a, big)", "float big = {1e5}")
    np.save(tmp_path / "x.npy", X)
    words = ["optimize", source, "-o", tmp_path / "out.onnx", "--fp16", "--data", tmp_path / "x.npy", *flags]
    done = CliRunner().invoke(cli, list(map(str, words)))
    assert (done.exit_code, "No choice of nodes" in done.output) == (1, True)
    assert not (tmp_path / "out.onnx").exists()


def test_a_tolerance_that_leaves_no_layer_in_fp16_fails(tmp_path):
    with pytest.raises(CheckFailed, match="over the tolerance"):
        halved(between_layers(tmp_path, "b = Relu(a)"), {"x": X}, tolerance=1e-6)


@pytest.mark.parametrize("seed", range(10))
def test_culprits_take_few_trials_and_spare_costly_nodes(seed):
    rng, trials = np.random.default_rng(seed), []
    noise = dict.fromkeys(map(str, range(1000)), 1e-4)
    guilty = {str(k) for k in rng.choice(1000, 3, replace=False)}
    noise |= dict.fromkeys(guilty, 1.0)

    def error(nodes):
        trials.append(nodes)
        return sum(noise[node] ** 2 for node in nodes) ** 0.5

    assert search.culprits([list(noise)], dict.fromkeys(noise, 1), error, 0.01) == guilty
    assert len(trials) < 70
    noise = {"cheap": 0.8, "costly": 0.9}
    assert search.culprits([["cheap"], ["costly"]], {"cheap": 1, "costly": 99}, error, 1) == {"cheap"}


def test_block_lists_and_json(tmp_path):
    source = between_layers(tmp_path, "r = Relu(a)  b = Tanh(r)")
    words = [
        "optimize",
        source,
        "-o",
        tmp_path / "o.onnx",
        "--fp16",
        "--block-op",
        "Tanh",
        "--block-node",
        "a",
    ]
    found = json.loads(CliRunner().invoke(cli, [*map(str, words), "--json"]).stdout)["models"][0]["fp16"]
    assert [(node["name"], node["reason"]) for node in found["kept"]] == [("a", "blocked"), ("b", "blocked")]
    graph = ir.from_proto(onnx.shape_inference.infer_shapes(onnx.load(tmp_path / "o.onnx"))).graph
    types = {node.name: node.outputs[0].dtype for node in graph}
    assert [types[name] for name in "arby"] == [FLOAT, HALF, FLOAT, HALF]
    assert [(v.name, v.dtype) for v in (*graph.inputs, *graph.outputs)] == [("x", FLOAT), ("y", FLOAT)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fp16": True, "block_ops": "relu"}, "Did you mean 'Selu'|'Relu'"),
        ({"fp16": True, "block_nodes": ["nowhere"]}, "no node 'nowhere'"),
        ({"fp16": True, "tolerance": 0.1}, "with --data"),
        ({"fp16": True, "tolerance": float("nan"), "data": "x.npy"}, "finite"),
        ({"fp16": True, "tolerance": -1, "data": "x.npy"}, "positive"),
        ({"fp16_io": True}, "belong to --fp16"),
    ],
)
def test_bad_requests(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        edgekit.optimize(between_layers(tmp_path, "b = Relu(a)"), output=tmp_path / "o.onnx", **options)


def test_fp16_inputs_and_outputs(tmp_path):
    source = between_layers(tmp_path, "b = Relu(a)")
    output, _ = halved(source, fp16_io=True)
    y = ort.InferenceSession(output).run(["y"], {"x": X.astype(np.float16)})[0]
    assert y.dtype == np.float16
    np.testing.assert_allclose(y, in_numpy(source, x=X), atol=0.01)
    assert "Cast" not in {node.op_type for node in onnx.load(output).graph.node}


BODIES = {
    "none": "d = Cast<to=11>(a)  c = Cast<to=1>(d)  b = Cast<to=1>(c)",
    "If": """top = ReduceMax<keepdims=0>(x)  positive = Greater(top, one)
        b = If(positive) <
            then_branch = t () => (float[n,64] r) {
                c = Cast<to=1>(a)  e = Exp(c)  l = Log(e)  r = MatMul(l, w1) },
            else_branch = f () => (float[n,64] r) {
                i = Cast<to=7>(one)  c = Cast<to=1>(i)  r = Add(a, c) }>""",
    "Loop": """count = Constant<value_int=2>()
        b = Loop(count, , a) <body = l (int64 i, bool go, float[n,64] s) => (bool on, float[n,64] r) {
            on = Identity(go)  c = Cast<to=1>(i)  e = Exp(s)  l = Log(e)
            m = MatMul(l, w1)  r = Add(m, c) }>""",
}


@pytest.mark.parametrize("body", BODIES)
def test_casts_and_overflow_in_every_scope(tmp_path, body):
    source = between_layers(tmp_path, BODIES[body], "float one = {1}")
    output, found = halved(source, {"x": 5 * X})
    assert weight_types(output) == {HALF}
    assert [(n.op, n.reason) for n in found.kept if n.op in ("Exp", "Log")] == (body != "none") * [
        ("Exp", "range"),
        ("Log", "range"),
    ]
    for x in (5 * X, -abs(X)):
        got, wanted = (rounding.rounding_session(files.load(p)).run({"x": x})["y"] for p in (output, source))
        assert 0 < abs(got - wanted).max() < 0.03


@pytest.mark.parametrize("body", BODIES)
def test_the_searchs_switches_give_what_the_converted_model_gives(tmp_path, body):
    model = files.load(between_layers(tmp_path, BODIES[body], "float one = {1}"))
    converter, rng = conversion.Converter(conversion.prepared(model)), np.random.default_rng(0)
    board = rounding.Switchboard(converter.convert(()), converter.operands)
    for _ in range(5):
        chosen = {name for name in converter.operands if rng.random() < 0.5}
        wanted = rounding.rounding_session(converter.convert(chosen)).run({"x": X})["y"]
        np.testing.assert_array_equal(board.run(chosen, {"x": X})["y"], wanted)


def test_a_loop_that_never_runs(tmp_path):
    source = between_layers(tmp_path, BODIES["Loop"].replace("value_int=2", "value_int=0"))
    assert weight_types(halved(source)[0]) == {HALF}


@pytest.mark.parametrize("opset", [11, 13, 19])
def test_resize_keeps_its_scales_and_its_place(tmp_path, opset):
    text = """g (float[1,1,3,3] x) => (float[1,1,4,4] y) <float[0] roi = {}> {
        scales = Constant<value = float[4] {1, 1, 1.33334, 1.33334}>()
        y = Resize<mode="linear">(x, roi, scales) }"""
    graph = onnx.load(halved(saved(tmp_path, text, opset))[0]).graph
    assert [node.op_type for node in graph.node] == ["Cast", "Resize", "Cast"]
    assert {tensor.data_type for tensor in graph.initializer} == {FLOAT}


def test_sizes_are_not_computed_in_fp16(tmp_path):
    text = """g (float[n,64] x) => (float[n,64] y, int64[2] z) {
        y = MatMul(x, w1)  s = Shape(y)  f = Cast<to=1>(s)  d = Add(f, f)  z = Cast<to=7>(d) }"""
    output, _ = halved(saved(tmp_path, text))
    z = rounding.rounding_session(files.load(output)).run({"x": np.zeros((2049, 64), np.float32)})["z"]
    assert z.tolist() == [4098, 128]


@pytest.mark.parametrize("large", [False, True])
def test_side_files_are_converted_and_left_intact(tmp_path, monkeypatch, large):
    if large:
        for module in (files, running):
            monkeypatch.setattr(module, "MAX_BYTES", 2000)
    source = between_layers(tmp_path, "b = Relu(a)", save_as_external_data=True, location="weights.bin")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    output, _ = halved(source)
    assert {path: path.read_bytes() for path in before} == before
    assert (weight_types(output), files.side_file(output).exists()) == ({HALF}, large)


@pytest.mark.parametrize(
    "masking",
    [
        "off = Sub(one, mask)  bias = Mul(off, lowest)  s = Add(a, bias)",
        "on = Cast<to=9>(mask)  s = Where(on, a, lowest)",
        """on = Cast<to=9>(mask)  size = Shape(a)  full = ConstantOfShape<value = float[1] {-3.4e38}>(size)
           s = Where(on, a, full)""",
    ],
)
def test_masks_are_clamped_even_if_no_frame_pads(tmp_path, masking):
    text = f"""g (float[n,64] x, float[n,64] mask) => (float[n,64] y)
        <float one = {{1}}, float lowest = {{-3.4e38}}>
        {{ a = MatMul(x, w1)  {masking}  y = Softmax(s) }}"""
    source, mask = saved(tmp_path, text), np.ones_like(X)
    output, found = halved(source, {"x": X, "mask": mask})
    assert (len(found.clamped), found.kept) == (1, ())
    mask[:, 20:] = 0
    np.testing.assert_allclose(in_numpy(output, x=X, mask=mask), in_numpy(source, x=X, mask=mask), atol=1e-3)
    assert np.isfinite(in_numpy(output, x=X, mask=0 * mask)).all()


@pytest.mark.parametrize("end", ["y = Mul(s, small)", "t = Mul(s, small)  y = Softmax(t)"])
def test_a_large_factor_is_no_mask(tmp_path, end):
    text = f"""g (float[n,64] x) => (float[n,64] y) <float big = {{1e6}}, float small = {{1e-6}}>
        {{ a = MatMul(x, w1)  s = Mul(a, big)  {end} }}"""
    source = saved(tmp_path, text)
    output, found = halved(source)
    assert not found.clamped
    np.testing.assert_allclose(in_numpy(output, x=X), in_numpy(source, x=X), atol=0.01)


def test_a_guard_against_zero_survives(tmp_path):
    source = between_layers(tmp_path, "m = Abs(a)  g = Add(m, eps)  b = Div(a, g)", "float eps = {1e-12}")
    assert not in_numpy(halved(source)[0], x=0 * X).any()


def test_fused_operators(tmp_path):
    weights = WEIGHTS | {"qkv": np.hstack([WEIGHTS["w1"]] * 3), "bias": np.zeros(192, "f"), "gamma": X[0]}
    text = """g (float[1,n,64] x) => (float[1,n,64] y) {
        a = com.microsoft.Attention<num_heads=4>(x, qkv, bias)
        n, , , sum = com.microsoft.SkipLayerNormalization(a, x, gamma)
        g = com.microsoft.BiasGelu(n, gamma)  s = Add(g, sum)  y = MatMul(s, w2) }"""
    source = saved(tmp_path, text, weights=weights)
    output, found = halved(source)
    assert (found.nodes, found.kept) == (5, ())
    got, wanted = (ort.InferenceSession(path).run(None, {"x": X[None]})[0] for path in (output, source))
    np.testing.assert_allclose(got, wanted, atol=0.03)


def test_functions_sequences_and_shared_weights(tmp_path):
    text = """g (float[n,64] x) => (float[n,64] y, float[n,64] a) <int64 first = {0}> {
        a = MatMul(x, w1)  list = SequenceConstruct(a, x)  item = SequenceAt(list, first)
        b = local.twice(item)  y = MatMul(b, w1) }
        <domain: "local", opset_import: ["": 17]> twice (p) => (q) { q = Add(p, p) }"""
    source = saved(tmp_path, text)
    output, found = halved(source, block_nodes="y")
    assert found.nodes == 2
    assert output.stat().st_size < 1.1 * source.stat().st_size
    np.testing.assert_allclose(in_numpy(output, x=X), in_numpy(source, x=X), atol=0.02)
