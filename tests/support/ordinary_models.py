"""What exporters write. Each model has a convolution, so that there is something to offload."""

import numpy as np
import onnx

from tests.support.small_models import build

X, Y = "float[1,3,8,8] x", "float[?,?,?,?] y"
NORM = {"gamma": (4,), "beta": (4,), "mean": (4,), "var": (4,)}


def after_conv(body, opset=17, inputs=X, outputs=Y, functions="", ir_version=8, **weights):
    """`body` reads `c`, which is [1,4,8,8]."""
    text = f"({inputs}) => ({outputs}) {{ c = Conv<pads = [1,1,1,1]>(x, w, b) \n {body} }} {functions}"
    return build(text, opset, ir_version, w=(4, 3, 3, 3), b=(4,), **weights)


def between_convs(body, opset, **weights):
    """`body` turns `c` into `t`, of four channels."""
    return after_conv(f"{body} \n y = Conv(t, last)", opset, last=(2, 4, 1, 1), **weights)


def ints(*values):
    return np.array(values, np.int64)


def floats(*values):
    return np.array(values, np.float32)


def renamed(model, *names):
    for node, name in zip(model.graph.node, names, strict=True):
        node.name = name
    return model


def with_weights_as_inputs(model):
    bodies = [item.g for node in model.graph.node for item in node.attribute if item.HasField("g")]
    for graph in (model.graph, *bodies):
        graph.input.extend(
            onnx.helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in graph.initializer
        )
    return model


def plain(opset):
    body = """n = BatchNormalization(c, gamma, beta, mean, var) r = Relu(n)
        t = MaxPool<kernel_shape = [2,2], strides = [2,2]>(r)"""
    return between_convs(body, opset, **NORM)


def branch(opset, **options):
    body = """y = If(flag) <
        then_branch = yes () => (float[1,4,8,8] p) <float[1] k = {2}> { p = Mul(c, k) },
        else_branch = no () => (float[1,4,8,8] q) { q = Add(c, shift) }>"""
    return after_conv(body, opset, f"{X}, bool flag", shift=(4, 1, 1), **options)


def half_precision():
    weights = np.random.default_rng(0).uniform(-1, 1, (4, 3, 3, 3)).astype(np.float16)
    return build("(float16[1,3,8,8] x) => (float16[1,4,6,6] y) { c = Conv(x, w) y = Relu(c) }", w=weights)


LOOP = """y = Loop(turns, "", c) <
    body = step (int64 i, bool go, float[1,4,8,8] v) => (bool on, float[1,4,8,8] u) {
    on = Identity(go) s = Mul(v, gain) u = Add(s, c) }>"""
TWICE = '<domain: "local", opset_import: ["": 17]> Twice (v) => (u) { r = Relu(v) u = Add(r, r) }'
NORMALISE = "BatchNormalization({}, gamma, beta, mean, var)".format
ROWS = "g = GlobalAveragePool(c) f = Flatten(g)"
ORDINARY = {
    **{f"opset {opset}": plain(opset) for opset in range(7, 25)},
    "Gelu": between_convs("t = Gelu(c)", 20),
    "Gelu by tanh": between_convs('t = Gelu<approximate = "tanh">(c)', 22),
    "HardSwish": between_convs("t = HardSwish(c)", 14),
    "HardSwish 22": between_convs("t = HardSwish(c)", 22),
    "Mish": between_convs("t = Mish(c)", 18),
    "Swish": between_convs("t = Swish(c)", 24),
    "LayerNormalization": between_convs("t = LayerNormalization(c, g, h)", 17, g=(8,), h=(8,)),
    "LayerNormalization 21": between_convs("t = LayerNormalization<axis = 2>(c, g)", 21, g=(8, 8)),
    "RMSNormalization": between_convs("t = RMSNormalization(c, g)", 23, g=(8,)),
    "GroupNormalization 21": between_convs(
        "t = GroupNormalization<num_groups = 2>(c, g, h)", 21, g=(4,), h=(4,)
    ),
    **{
        f"Reduce{kind}": between_convs(f"t = Reduce{kind}(c, axes)", 20, axes=ints(2))
        for kind in ("Mean", "Max", "Min", "Sum", "L2")
    },
    "ReduceSum 11": between_convs("t = ReduceSum<axes = [2,3]>(c)", 11),
    "ReduceMean of all": between_convs("m = ReduceMean(c) t = Sub(c, m)", 18),
    "Split 11": between_convs("p, q = Split<axis = 1, split = [1,3]>(c) t = Concat<axis = 1>(q, p)", 11),
    "Split evenly": between_convs(
        "p, q = Split<axis = 1, num_outputs = 2>(c) t = Concat<axis = 1>(q, p)", 18
    ),
    "Split unevenly": between_convs(
        "p, q, r = Split<axis = 2, num_outputs = 3>(c) t = Concat<axis = 2>(r, p)", 21
    ),
    "Upsample 7": between_convs("t = Upsample<scales = [1.0,1.0,2.0,2.0]>(c)", 7),
    "Upsample 9": between_convs('t = Upsample<mode = "linear">(c, s)', 9, s=floats(1, 1, 2, 2)),
    "Resize 10": between_convs('t = Resize<mode = "linear">(c, s)', 10, s=floats(1, 1, 2, 2)),
    "Resize 10 nearest": between_convs("t = Resize(c, s)", 10, s=floats(1, 1, 1.5, 0.6)),
    "Resize 11": between_convs("t = Resize(c, e, e, s)", 11, e=floats(), s=ints(1, 4, 16, 16)),
    "Resize 19": between_convs(
        't = Resize<mode = "linear", antialias = 0>(c, "", s)', 19, s=floats(1, 1, 2, 2)
    ),
    "Resize by axes": between_convs(
        't = Resize<mode = "linear", axes = [2,3]>(c, "", s)', 20, s=floats(2, 2)
    ),
    "Resize to sizes by axes": between_convs('t = Resize<axes = [-1,2]>(c, "", "", s)', 18, s=ints(16, 12)),
    "Pad 7": between_convs("t = Pad<pads = [0,0,1,1,0,0,1,1]>(c)", 7),
    "Pad 21": between_convs('t = Pad<mode = "reflect">(c, p)', 21, p=ints(0, 0, 1, 1, 0, 0, 1, 1)),
    "Pad by axes": between_convs('t = Pad(c, p, "", axes)', 19, p=ints(1, 2, 0, 1), axes=ints(2, -1)),
    "Clip 7": between_convs("t = Clip<min = 0.0, max = 6.0>(c)", 7),
    "Softmax 11": after_conv("y = Softmax<axis = 1>(c)", 11),
    "Dropout 7": between_convs("t, mask = Dropout<ratio = 0.5>(c)", 7),
    "IR 3": with_weights_as_inputs(after_conv("y = Relu(c)", 8, ir_version=3)),
    "IR 12": after_conv("y = Relu(c)", 24, ir_version=12),
    "weights as inputs": with_weights_as_inputs(plain(13)),
    "weights as inputs of a branch": with_weights_as_inputs(branch(9, ir_version=3)),
    "If": branch(13),
    "If 21": branch(21),
    "Loop": after_conv(LOOP, 16, turns=np.array(3), gain=(4, 1, 1)),
    "local function": after_conv("t = local.Twice(c) y = local.Twice(t)", functions=TWICE),
    "free batch": after_conv(
        "s = Shape(c) n = Gather(s, first) to = Concat<axis = 0>(n, rest) y = Reshape(c, to)",
        inputs="float[N,3,8,8] x",
        outputs="float[N,256] y",
        first=ints(0),
        rest=ints(-1),
    ),
    "several inputs and outputs": after_conv(
        "y = Add(c, other) z = Relu(c)", inputs=f"{X}, float[1,4,8,8] other", outputs=f"{Y}, float[1,4,8,8] z"
    ),
    "unused input": after_conv("y = Relu(c)", inputs=f"{X}, float[1,2] spare"),
    "int64 input": after_conv(
        "e = Gather(table, index) y = Add(c, e)", inputs=f"{X}, int64[1] index", table=(2, 4, 1, 1)
    ),
    "int64 input cast": after_conv(
        "e = Cast<to = 1>(mask) y = Mul(c, e)", inputs=f"{X}, int64[1,1,8,8] mask"
    ),
    "float16 input": build(
        "(float16[1,3,8,8] x) => (float16[1,4,6,6] y)"
        "{ f = Cast<to = 1>(x) c = Conv(f, w) y = Cast<to = 10>(c) }",
        w=(4, 3, 3, 3),
    ),
    "output is an input": after_conv("y = Relu(c)", outputs=f"{Y}, {X}"),
    "output copies an input": after_conv("y = Relu(c) z = Identity(x)", outputs=f"{Y}, float[1,3,8,8] z"),
    "output is a weight": after_conv("y = Relu(c)", outputs=f"{Y}, float[4] b"),
    "output is a constant": after_conv("y = Relu(c) z = Shape(c)", outputs=f"{Y}, int64[4] z"),
    "output is read further": after_conv(f"y = {NORMALISE('c')}", outputs=f"{Y}, float[1,4,8,8] c", **NORM),
    "output twice": after_conv("y = Relu(c) z = Identity(y)", outputs=f"{Y}, float[1,4,8,8] z"),
    "empty tensor": between_convs("e = Slice(c, at, at, at) t = Concat<axis = 1>(c, e)", 17, at=ints(1)),
    "duplicate names": renamed(between_convs("s = Sin(c) t = Relu(s)", 17), "n", "n", "n", ""),
    "names with commas": renamed(between_convs("s = Sin(c) t = Relu(s)", 17), "a_b", "a,b", "a b", "é"),
    **{
        f"{op} {mode}": between_convs(
            f't = {op}<auto_pad = "{mode}", strides = [2,2], kernel_shape = [3,3]>({operands})',
            17,
            k=(4, 4, 3, 3),
        )
        for op, operands in (
            ("Conv", "c, k"),
            ("ConvTranspose", "c, k"),
            ("MaxPool", "c"),
            ("AveragePool", "c"),
        )
        for mode in ("SAME_UPPER", "SAME_LOWER", "VALID")
    },
}
FOLDING = {
    "Conv with shared weights": after_conv(
        f"n = {NORMALISE('c')} d = Conv<pads = [1,1,1,1]>(x, w, b) y = Add(n, d)", **NORM
    ),
    "grouped ConvTranspose with shared weights": after_conv(
        f"""u = ConvTranspose<strides = [2,2], group = 2>(c, k) n = {NORMALISE("u")}
        v = ConvTranspose<strides = [2,2], group = 2>(c, k, b) y = Add(n, v)""",
        k=(4, 2, 2, 2),
        **NORM,
    ),
    "Gemm with shared weights": after_conv(
        f"""{ROWS} u = Gemm<alpha = 0.5, beta = 2.0>(f, k, b) n = {NORMALISE("u")}
        v = Gemm<transB = 1>(f, k) m = {NORMALISE("v")} y = Add(n, m)""",
        outputs="float[1,4] y",
        k=(4, 4),
        **NORM,
    ),
}
ORDINARY |= FOLDING
