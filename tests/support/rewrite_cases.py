"""For each rewrite, seeded random graphs that it has to bring onto the accelerator."""

import numpy as np
import onnx
import onnx_ir as ir
from onnx import TensorProto, helper, numpy_helper

from edgekit.frontend.clean import clean
from edgekit.rewrite import choose_rules, rewrite
from edgekit.targets import find_sdk
from tests.support.small_models import random_frames, run

SDKS = ("8.6", "9.2", "11.2")
CASES = {}  # rule: (function that draws a graph, the SDKs that need the rule)


class Sketch:
    """A graph with one input, `x`. Operators are methods; lists become int64 constants."""

    def __init__(self, seed=0, sdk="11.2"):
        self.rng, self.release = np.random.default_rng(seed), find_sdk(sdk).release
        self.nodes, self.stored = [], []

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def between(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def weights(self, *shape):
        return np.asarray(self.rng.uniform(-1, 1, shape), np.float32)

    def input(self, *shape):
        self.shape = shape
        return "x"

    def image(self, channels=None, least=4, most=20):
        return self.input(1, channels or self.between(1, 5), *(self.between(least, most) for _ in "hw"))

    def mixed(self, x):
        return self.Conv(x, self.weights(self.shape[1], self.shape[1], 1, 1))

    def __getattr__(self, op):
        def add(*operands, results=1, **attributes):
            name = f"{op}{len(self.nodes)}"
            outputs = [f"{name}_{k}" for k in range(results)]
            self.nodes.append(helper.make_node(op, map(self._name, operands), outputs, name, **attributes))
            return outputs if results > 1 else outputs[0]

        return add

    def _name(self, operand):
        if isinstance(operand, str):
            return operand
        values = np.asarray(operand, np.int64 if isinstance(operand, list) else np.float32)
        self.stored.append(numpy_helper.from_array(values, f"w{len(self.stored)}"))
        return self.stored[-1].name

    def model(self, results, opset=17):
        names = [results] if isinstance(results, str) else results
        outputs = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in names]
        x = helper.make_tensor_value_info("x", TensorProto.FLOAT, self.shape)
        graph = helper.make_graph(self.nodes, "g", [x], outputs, self.stored)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8)
        return onnx.shape_inference.infer_shapes(model)


def draw(rule, seed, sdk):
    sketch = Sketch(seed, sdk)
    return sketch.model(CASES[rule][0](sketch))


def frame(model, index=0):
    return {name: 3 * frames[index] for name, frames in random_frames(model, 2).items()}


def rewritten(model, sdk="11.2", rules=None):
    rules = choose_rules((), ()) if rules is None else rules
    return rewrite(clean(ir.from_proto(model), find_sdk(sdk)), find_sdk(sdk), rules, [frame(model)])[:2]


def assert_same_results(original, new):
    """On a frame that the driver's own check has not seen."""
    proto, feed = ir.to_proto(new), frame(original, 1)
    onnx.checker.check_model(proto, full_check=True)
    wanted, got = run(original, feed), run(proto, feed)
    assert list(got) == list(wanted)
    for name, values in wanted.items():
        np.testing.assert_allclose(got[name], values, rtol=1e-4, atol=1e-4, strict=True)


def case(rule, sdks=SDKS):
    return lambda function: CASES.setdefault(rule, (function, sdks))[0]


@case("dead-branch")
def _dead_branch(g):
    x = g.image()
    gated = g.Mul(*g.rng.permutation(np.array([g.Sin(x), 0.0], object)))
    return g.Add(*g.pick((g.mixed(x), gated), (gated, g.mixed(x))))


@case("one-row")
def _one_row(g):
    x, taps = g.input(1, 4, g.between(40, 60)), g.pick(1, 3, 5, 7)
    stride, dilation = g.pick((1, 1), (2, 1), (1, 2))
    group, pads = g.pick(1, 2, 4), [g.between(0, taps // 2) for _ in "ab"]
    weights = g.weights(4, 4 // group, taps)
    x = g.Relu(
        g.Conv(x, weights, g.weights(4), strides=[stride], dilations=[dilation], pads=pads, group=group)
    )
    x = g.Add(g.Mul(x, g.weights(4, 1)), g.Sigmoid(g.Conv(x, g.weights(4, 4, 3), pads=[1, 1])))
    x = g.Concat(x, g.Tanh(x), axis=g.pick(1, -2))
    pool, size = g.pick(g.MaxPool, g.AveragePool), g.pick(2, 3)
    x = pool(x, kernel_shape=[size], strides=[2])
    return g.GlobalAveragePool(x) if g.pick(True, False) else x


@case("space-to-depth")
def _space_to_depth(g):
    size, channels = g.pick(2, 2, 2, 3, 4), g.between(1, 3)
    x = g.input(1, channels, size * g.between(3, 6), size * g.between(3, 6))
    if g.pick(True, False):
        y = g.SpaceToDepth(x, blocksize=size)
    else:
        parts, is_chained = [], g.pick(True, False)
        for index in g.rng.permutation(size * size):
            row, column = divmod(int(index), size)
            if is_chained:
                parts.append(g.Slice(g.Slice(x, [row], [99], [2], [size]), [column], [99], [-1], [size]))
            else:
                parts.append(g.Slice(x, [row, column], [99, 99], [2, 3], [size, size]))
        y = g.Concat(*parts, axis=1)
    taps = g.pick(0, 1, 3)
    if not taps:
        return y
    return g.Conv(y, g.weights(4, channels * size * size, taps, taps), g.weights(4), pads=[g.pick(0, 1)] * 4)


@case("strided-slice")
def _strided_slice(g):
    x, axes = g.image(least=8), g.pick([2], [3], [2, 3], [-1, -2])
    starts, ends = [g.between(0, 3) for _ in axes], [g.pick(-1, 7, 99) for _ in axes]
    return g.Slice(x, starts, ends, axes, [g.between(2, 4) for _ in axes])


@case("split", ("8.6",))
def _split(g):
    sizes, axis, shape = [g.between(1, 4) for _ in range(g.between(2, 4))], g.pick(1, 2, -1), [1, 3, 5, 6]
    shape[axis] = sum(sizes)
    return g.Split(g.input(*shape), sizes, axis=axis, results=len(sizes))


@case("pad-into-conv")
def _pad_into_conv(g):
    pads = [g.between(0, 2) if k % 4 > 1 else 0 for k in range(8)]
    padded, taps = g.Pad(g.image(3, least=6), [*pads[:7], 1]), g.pick(1, 3, 5)
    settings = {"strides": [g.pick(1, 2)] * 2, "pads": [g.pick(0, 1)] * 4}
    return g.Conv(padded, g.weights(4, 3, taps, taps), g.weights(4), **settings)


@case("conv")
def _conv(g):
    channels = g.pick(2, 3, 4, 6)
    forms = [  # kernel, strides, dilation, group
        ((g.between(1, 5), g.between(1, 5)), g.pick((1, 2), (2, 1), (3, 2), (4, 4)), 1, 1),
        ((g.between(8, 9),) * 2, (2, 2), 1, 1),
        ((3, 3), (g.pick(5, 6, 8),) * 2, 1, 1),
        (g.pick((2, 2), (4, 4), (3, 1), (1, 5), (7, 1), (9, 9)), (g.pick(1, 2),) * 2, 1, channels),
        ((2, 2), (1, 1), 2, channels),
    ]
    if g.release <= (9, 2):
        forms += [
            ((g.pick(2, 4, 6),) * 2, (2, 2), 1, 1),
            ((3, 3), (2, 2), 2, 1),
            ((5, 5), (2, 2), 1, channels),
        ]
    kernel, strides, dilation, group = g.pick(*forms)
    parameters = [g.weights(channels, channels // group, *kernel), g.weights(channels)][: g.pick(1, 2)]
    pads = [g.between(0, taps // 2) for taps in kernel * 2]
    x = g.image(channels, least=10)
    return g.Conv(x, *parameters, strides=strides, pads=pads, dilations=[dilation] * 2, group=group)


@case("conv-transpose")
def _conv_transpose(g):
    forms = [(g.between(1, 4), 1), (g.pick(1, 5, 6), 2), (g.between(3, 8), 4), (g.pick(8, 16), 8)]
    taps, stride = g.pick(*forms, *[(3, 2)] * 2 * (g.release < (11, 1)))
    group = g.pick(1, 1, 2)
    return g.ConvTranspose(
        g.image(4, most=8),
        *[g.weights(4, 2, taps, taps), g.weights(2 * group)][: g.pick(1, 2)],
        strides=[stride] * 2,
        pads=[g.between(0, (taps - 1) // 2) for _ in range(4)],
        output_padding=[g.between(0, min(stride - 1, 1)) for _ in "hw"],
        dilations=[g.pick(1, 1, 2)] * 2,
        group=group,
    )


@case("max-pool")
def _max_pool(g):
    taps, stride = g.pick((5, 1), (7, 1), (9, 1), (13, 1), (4, 2), (5, 2), (7, 2), (4, 4), (8, 8), (6, 2))
    pads = [g.pick(0, (taps - 1) // 2) if taps > stride else 0] * 4
    return g.MaxPool(g.image(least=13, most=30), kernel_shape=[taps] * 2, strides=[stride] * 2, pads=pads)


@case("average-pool")
def _average_pool(g):
    taps, stride = g.pick((2, 1), (5, 1), (7, 1), (4, 2), (5, 2), (4, 4), (8, 8), (3, 3), (6, 6), (9, 1))
    settings = {"strides": [stride] * 2, "pads": [g.pick(0, taps // 2)] * 4, "count_include_pad": 1}
    return g.AveragePool(g.image(least=9, most=30), kernel_shape=[taps] * 2, **settings)


@case("global-pool")
def _global_pool(g):
    if g.pick(True, False):
        return g.GlobalMaxPool(g.image(least=2, most=40))
    return g.GlobalAveragePool(g.image(least=33, most=90))


@case("reduce")
def _reduce(g):
    axes = g.pick([2, 3], [-1, -2], [1, 2], [2], [3])
    return g.pick(g.ReduceMean, g.ReduceMax)(g.image(least=2, most=45), axes=axes, keepdims=g.pick(0, 1))


@case("gemm")
def _gemm(g):
    inputs, outputs = g.between(1, 9), g.between(1, 9)
    bias = g.weights(*g.pick((outputs,), (1, outputs), (1,)))
    if g.pick(True, False, False):
        x = g.input(g.between(1, 3), inputs)
        return g.Gemm(x, g.weights(inputs, outputs), bias, alpha=g.pick(0.5, -2.0), beta=g.pick(1.0, 0.25))
    y = g.MatMul(g.input(*g.pick((1,), (1, 5), (1, 2, 3)), inputs), g.weights(inputs, outputs))
    return g.pick(lambda: y, lambda: g.Add(y, bias), lambda: g.Add(bias, y))()


@case("by-constant")
def _by_constant(g):
    x = g.pick(lambda: g.image(3), lambda: g.input(1, 3))()
    values = 2 + g.weights(*g.pick((), (1,), (3, 1, 1)[: len(g.shape) - 1]))
    return g.pick(lambda: g.Sub(x, values), lambda: g.Sub(values, x), lambda: g.Div(x, values))()


@case("additions")
def _additions(g):
    x = g.image()
    if g.pick(True, False):
        return g.Sum(*(g.mixed(x) for _ in range(g.between(2, 4))))
    return g.Sub(g.mixed(x), g.pick(lambda: x, lambda: g.GlobalAveragePool(x))())


@case("resize")
def _resize(g):
    if g.pick(True, False, False):
        sizes = [1, 3, g.between(5, 20), g.between(2, 20)]
        return g.Resize(g.input(1, 3, 1, 1), "", "", sizes, mode=g.pick("linear", "nearest"))
    grid, rounding, factor = g.pick(
        ("asymmetric", "floor", g.pick(8, 16, 32)),
        (g.pick("half_pixel", "pytorch_half_pixel"), "round_prefer_floor", g.pick(2, 4, 8)),
    )
    x, settings = g.image(least=2, most=5), {"coordinate_transformation_mode": grid, "nearest_mode": rounding}
    if g.pick(True, False):
        return g.Resize(x, "", (1, 1, factor, factor), **settings)
    return g.Resize(x, "", "", [*g.shape[:2], *(factor * size for size in g.shape[2:])], **settings)


@case("idle")
def _idle(g):
    x = g.mixed(g.image())
    return g.pick(
        lambda: g.MaxPool(x, kernel_shape=[1, 1]),
        lambda: g.AveragePool(x, kernel_shape=[1, 1]),
        lambda: g.Resize(x, "", (1, 1, 1, 1)),
        lambda: g.GlobalMaxPool(g.GlobalAveragePool(x)),
    )()


@case("concat")
def _concat(g):
    x = g.image()
    return g.Concat(*(g.mixed(x) for _ in range(g.between(25, 50))), axis=g.between(1, 3))


@case("softmax")
def _softmax(g):
    return g.Softmax(g.image(g.between(2, 9)), axis=g.pick(1, -3, *[2] * (g.release < (10, 0))))


@case("hard-swish", ("9.2",))  # for 8.6, lowering the opset has expanded it already
def _hard_swish(g):
    return g.HardSwish(g.mixed(g.image()))


@case("reshape", ("8.6", "9.2"))
def _reshape(g):
    return g.Relu(g.Unsqueeze(g.Sigmoid(g.input(1, g.between(1, 6))), g.pick([2, 3], [0, -1], [1])))


@case("early-activation")
def _early_activation(g):
    y = g.mixed(g.image(4, least=6))
    steps = (
        lambda y: g.MaxPool(y, kernel_shape=[2, 2], strides=[2, 2]),
        lambda y: g.Transpose(y, perm=[0, 1, 3, 2]),
        lambda y: g.Slice(y, [0], [-1], [1]),
    )
    for _ in range(g.between(1, 2)):
        y = g.pick(*steps)(y)
    return g.pick(lambda: g.Relu(y), lambda: g.Clip(y, 0.0, 1.5))()


def between_layers(rule, sdks=("11.2",)):
    """For a rule that applies only where it keeps a subgraph whole. It draws from an image of 4 channels."""

    def register(middle):
        def whole(g):
            y = middle(g, g.mixed(g.image(4, least=6, most=12)))
            return g.MatMul(g.Reshape(y, [1, -1]), g.weights(size_after(g, y), 3) / 30)

        return case(rule, sdks)(whole)

    return register


def size_after(g, name):
    return int(np.prod([size.dim_value for size in g.model(name).graph.output[0].type.tensor_type.shape.dim]))


def tokens(g, x):
    return g.Transpose(g.Reshape(x, [1, 4, g.shape[2] * g.shape[3]]), perm=[0, 2, 1])


@between_layers("broadcast")
def _broadcast(g, x):
    if g.pick(True, False):
        return g.PRelu(x, np.broadcast_to(g.weights(4, 1, 1), g.shape[1:]))
    return g.Mul(x, g.Expand(g.GlobalAveragePool(x), list(g.shape)))


@between_layers("mask")
def _mask(g, x):
    hidden = np.triu(np.full(g.shape[2:], g.pick(-np.inf, -1e9, -1e4)), 1)
    return g.Softmax(g.Add(*g.pick((x, hidden), (hidden, x))))


@between_layers("softmax-shift")
def _softmax_shift(g, x):
    largest = g.ReduceMax(x, axes=[-1])
    return g.Softmax(g.Sub(*g.pick((x, largest), (largest, x))))


@between_layers("norm")
def _norm(g, x):
    match g.between(0, 3):
        case 0:
            return g.LayerNormalization(tokens(g, x), g.weights(4), g.weights(4))
        case 1:
            return g.LayerNormalization(x, g.weights(*g.shape[2:]), g.weights(*g.shape[2:]), axis=2)
        case 2:
            return g.InstanceNormalization(x, g.weights(4), g.weights(4))
    centred = g.Sub(x, g.ReduceMean(x, axes=[1]))
    return g.Div(centred, g.Sqrt(g.Add(g.ReduceMean(g.Mul(centred, centred), axes=[1]), 1e-3)))


@case("conv-3d")
def _conv_3d(g):
    taps, group = [g.pick(1, 2, 3), *[g.pick(1, 3)] * 2], g.pick(1, 2)
    settings = {"strides": [g.pick(1, 2), *[g.pick(1, 2)] * 2], "pads": [size // 2 for size in taps] * 2}
    x = g.input(1, 4, g.between(3, 5), 8, 9)
    return g.Conv(x, g.weights(6, 4 // group, *taps), g.weights(6), group=group, **settings)


@between_layers("product")
def _product(g, x):
    rows = tokens(g, x)
    product = g.MatMul(g.Transpose(g.Tanh(rows), perm=[0, 2, 1]), rows)
    return g.pick(lambda: product, lambda: g.Mul(0.1, product), lambda: g.Div(product, 8.0))()


@between_layers("channels-first")
def _channels_first(g, x):
    last = g.Transpose(x, perm=[0, 2, 3, 1])
    return g.pick(
        lambda: g.Mul(last, g.weights(4)),
        lambda: g.Concat(last, g.Tanh(last), axis=3),
        lambda: g.Gather(x, g.rng.permutation(4).tolist(), axis=1),
        lambda: g.Pad(last, [0, 1, 2, 0, 0, 0, 1, 0]),
        lambda: g.Slice(tokens(g, x), [1], [9], [1]),
    )()


@between_layers("gelu-layer")
def _gelu_layer(g, x):
    gate = g.Add(1.0, g.Erf(g.pick(lambda: g.Div(x, 2**0.5), lambda: g.Mul(x, 0.5**0.5))()))
    return g.pick(lambda: g.Mul(g.Mul(x, 0.5), gate), lambda: g.Mul(x, g.Mul(0.5, gate)))()


@between_layers("power")
def _power(g, x):
    positive = g.Add(g.Abs(x), 0.5)
    return g.pick(
        lambda: g.Sqrt(positive), lambda: g.Reciprocal(positive), lambda: g.Div(x, g.Sqrt(positive))
    )()


@between_layers("clip", SDKS)
def _clip(g, x):
    return g.pick(lambda: g.Clip(x, -1.0, 2.0), lambda: g.Max(x, 0.5), lambda: g.Min(-0.25, x))()


@between_layers("pad", SDKS)
def _pad(g, x):
    around = [g.between(1, 2) if axis % 4 > 1 else 0 for axis in range(8)]
    return g.pick(
        lambda: g.Pad(x, around, mode=g.pick("reflect", "edge")),
        lambda: g.Pad(x, around, 1.5),
        lambda: g.Pad(x, [0, g.between(0, 2), -1, 0, 0, 3, 0, 1], g.pick(0.0, 0.5)),
    )()


@between_layers("constant-concat")
def _constant_concat(g, x):
    token = g.weights(1, g.between(1, 2), 4)
    return g.Concat(*g.pick((token, tokens(g, x)), (tokens(g, x), token)), axis=1)


@between_layers("fold")
def _fold(g, x):
    return g.Mul(g.MatMul(tokens(g, x), g.weights(4, 5)), g.weights(*g.pick((), (5,))))


@between_layers("resize-matrix", SDKS)
def _resize_matrix(g, x):
    mode, grid = g.pick("linear", "cubic"), g.pick("asymmetric", "align_corners", "half_pixel")
    factors = g.pick((1, 1, 8, 8), (1, 1, 3, 3), (1, 1, 1.5, 0.5))
    return g.Resize(x, "", factors, mode=mode, coordinate_transformation_mode=grid)


@between_layers("one-transpose")
def _one_transpose(g, x):
    turned = g.Transpose(g.Transpose(x, perm=[0, 2, 3, 1]), perm=[0, 2, 1, 3])
    return g.Transpose(g.Reshape(turned, [1, g.shape[2] * g.shape[3], 4]), perm=[0, 2, 1])


@case("hard-swish-layer", ("11.2",))
def _hard_swish_layer(g):
    x = g.mixed(g.image())
    return g.pick(
        lambda: g.Mul(x, g.HardSigmoid(x, alpha=1 / 6)),
        lambda: g.Div(g.Mul(x, g.Clip(g.Add(x, 3.0), 0.0, 6.0)), 6.0),
        lambda: g.Mul(g.Mul(g.Clip(g.Add(x, 3.0), 0.0, 6.0), 1 / 6), x),
    )()
