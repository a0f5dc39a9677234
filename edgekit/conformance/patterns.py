"""What reaches the accelerator only through a rewrite, in the spellings that exporters use."""

import math

import numpy as np
import onnx_ir as ir

from edgekit.conformance.layers import Maker, Sketch, number
from edgekit.graph.nodes import shape_of

PATTERNS: list[Maker] = []


def pattern(make: Maker) -> Maker:
    """Each is followed by work, since float is preferred after the last."""
    PATTERNS.append(lambda s, x: s.pointwise(make(s, x), s.pick(2, 4, 6)))
    return make


def _tokens(s: Sketch, x: ir.Value) -> ir.Value:
    return s.add("Transpose", s.add("Reshape", x, [1, shape_of(x)[1], -1]), perm=[0, 2, 1])


def _image(s: Sketch, tokens: ir.Value) -> ir.Value:
    return s.add("Unsqueeze", s.add("Transpose", tokens, perm=[0, 2, 1]), [s.pick(2, 3)])


def _linear(s: Sketch, tokens: ir.Value, width: int) -> ir.Value:
    product = s.add("MatMul", tokens, s.weights(width, shape_of(tokens)[-1]).T)
    return s.add("Add", product, s.normal(width, spread=0.3)) if s.chance(0.7) else product


@pattern
def layer_norm(s: Sketch, x: ir.Value) -> ir.Value:
    is_of_tokens = s.chance(0.5)
    rows = _linear(s, _tokens(s, x), 12) if is_of_tokens else x
    axis = s.pick(-1, -1, -1, -2)
    shape = shape_of(rows)[axis:]
    normal = s.add("LayerNormalization", rows, s.uniform(0.5, 2, *shape), s.normal(*shape), axis=axis)
    return _image(s, normal) if is_of_tokens else normal


@pattern
def spelt_out_norm(s: Sketch, x: ir.Value) -> ir.Value:
    x, axes = s.pointwise(x, 6), s.pick([1], [3], [2, 3])
    centred = s.add("Sub", x, s.add("ReduceMean", x, axes))
    square = s.add("Pow", centred, number(2)) if s.chance(0.5) else s.add("Mul", centred, centred)
    return s.add("Div", centred, s.add("Sqrt", s.add("Add", s.add("ReduceMean", square, axes), number(1e-5))))


@pattern
def instance_norm(s: Sketch, x: ir.Value) -> ir.Value:
    shape = shape_of(x)
    groups = s.add("Reshape", x, [1, s.pick(1, 2), -1]) if shape[1] % 2 == 0 and s.chance(0.4) else x
    count = shape_of(groups)[1]
    normal = s.add("InstanceNormalization", groups, s.uniform(0.5, 2, count), s.normal(count))
    return normal if groups is x else s.add("Reshape", normal, shape)


@pattern
def gelu(s: Sketch, x: ir.Value) -> ir.Value:
    gate = s.add("Add", s.add("Erf", s.add("Div", x, number(math.sqrt(2)))), number(1))
    if s.chance(0.5):
        return s.add("Mul", s.add("Mul", x, number(0.5)), gate)
    return s.add("Mul", s.add("Mul", x, gate), number(0.5))


@pattern
def attention(s: Sketch, x: ir.Value) -> ir.Value:
    tokens = _tokens(s, s.add("MaxPool", x, kernel_shape=[1, 1], strides=[2, 2]))
    count, heads = shape_of(tokens)[1], s.pick(1, 2)
    packed = s.add("Reshape", _linear(s, tokens, 3 * heads * 4), [1, count, 3, heads, 4])
    packed = s.add("Transpose", packed, perm=[2, 0, 3, 1, 4])
    query, key, value = (s.add("Gather", packed, np.array(part)) for part in range(3))
    scores = s.add("Mul", s.add("MatMul", query, s.add("Transpose", key, perm=[0, 1, 3, 2])), number(0.5))
    if s.chance(0.4):
        hidden = np.triu(np.full((count, count), s.pick(-1e4, -1e9), np.float32), 1)
        scores = s.add("Add", scores, s.pick(hidden, s.normal(heads, count, count)))
    mixed = s.add("MatMul", s.add("Softmax", scores, axis=-1), value)
    return _image(s, s.add("Reshape", s.add("Transpose", mixed, perm=[0, 2, 1, 3]), [1, count, -1]))


@pattern
def product(s: Sketch, x: ir.Value) -> ir.Value:
    result = s.add("MatMul", x, s.add("Transpose", s.partner(x), perm=[0, 1, 3, 2]))
    return (
        s.add("Conv", result, s.weights(2, shape_of(x)[1], 3, 3), pads=[1] * 4) if s.chance(0.5) else result
    )


@pattern
def class_token(s: Sketch, x: ir.Value) -> ir.Value:
    tokens = s.add("Concat", s.normal(1, 1, shape_of(x)[1]), _tokens(s, x), axis=1)
    return _image(s, s.add("Add", tokens, s.normal(*shape_of(tokens))))


@pattern
def with_table_of_constants(s: Sketch, x: ir.Value) -> ir.Value:
    _, channels, height, width = shape_of(x)
    shape = s.pick((width,), (height, 1), (height, width), (channels, 1, width), (channels, height, width))
    return s.add(s.pick("Add", "Sub", "Mul", "Div"), x, s.uniform(0.3, 2, *shape))


@pattern
def function(s: Sketch, x: ir.Value) -> ir.Value:
    match op := s.pick("Exp", "Log", "Sqrt", "Reciprocal", "Div", "Pow", "Abs", "Neg"):
        case "Exp":
            return s.add(op, s.add("Tanh", x))
        case "Log" | "Sqrt" | "Reciprocal" | "Div":
            positive = s.add("Add", s.add("Abs", x), number(1))
            return s.add(op, x, positive) if op == "Div" else s.add(op, positive)
        case "Pow":
            return s.add(op, x, number(s.pick(2, 3)))
    return s.add(op, x)


@pattern
def extreme(s: Sketch, x: ir.Value) -> ir.Value:
    return s.add(s.pick("Max", "Min"), x, s.partner(x) if s.chance(0.6) else number(s.pick(-0.5, 0, 1)))


@pattern
def reduction(s: Sketch, x: ir.Value) -> ir.Value:
    op = s.pick("ReduceMean", "ReduceSum", "ReduceL2", "ReduceMax", "ReduceMin")
    return s.add(op, x, s.pick([1], [2], [3], [2, 3]))


@pattern
def gather(s: Sketch, x: ir.Value) -> ir.Value:
    size = shape_of(x)[axis := s.pick(1, 1, 2, 3)]
    return s.add("Gather", x, s.rng.permutation(size)[: s.pick(size, 2)], axis=axis)


@pattern
def other_pad(s: Sketch, x: ir.Value) -> ir.Value:
    if s.chance(0.4):
        pads = [0, s.pick(0, 1), 0, s.pick(0, 1), 0, s.pick(1, 3), s.pick(0, -1), 0]
        return s.add("Pad", x, pads, s.pick(None, number(0.5)))
    top, left, bottom, right = s.pick([1] * 4, s.rng.integers(3, size=4).tolist())
    return s.add("Pad", x, [0, 0, top, left, 0, 0, bottom, right], mode=s.pick("reflect", "edge"))


@pattern
def other_resize(s: Sketch, x: ir.Value) -> ir.Value:
    sizes = [max(int(size * s.pick(0.5, 1, 1.5, 2, 2, 3)), 1) for size in shape_of(x)[2:]]
    settings = {
        "mode": s.pick("linear", "linear", "cubic", "nearest"),
        "coordinate_transformation_mode": s.pick("asymmetric", "align_corners", "half_pixel"),
    }
    return s.add("Resize", x, None, None, [*shape_of(x)[:2], *sizes], **settings)


@pattern
def conv_3d(s: Sketch, x: ir.Value) -> ir.Value:
    depth, taps = s.pick(2, 3), s.pick(1, 3)
    deep = s.add("Reshape", s.pointwise(x, 2 * depth), [1, 2, depth, *shape_of(x)[2:]])
    settings = {"pads": [taps // 2, 1, 1] * 2, "strides": s.pick([1, 1, 1], [1, 2, 2], [2, 2, 2])}
    result = s.add("Relu", s.add("Conv", deep, s.weights(2, 2, taps, 3, 3), s.bias(2), **settings))
    return s.add("Reshape", result, [1, -1, *shape_of(result)[3:]])


@pattern
def channels_last(s: Sketch, x: ir.Value) -> ir.Value:
    x, channels = s.add("Transpose", x, perm=[0, 2, 3, 1]), shape_of(x)[1]
    for _ in range(s.pick(1, 2, 3)):
        match s.pick("PRelu", "Mul", "Concat", "Slice"):
            case "Concat":
                x, channels = s.add("Concat", x, s.add("Tanh", x), axis=3), 2 * channels
            case "Slice":
                x = s.add("Slice", x, [1], [2**31], [s.pick(1, 2)])
            case op:
                x = s.add(op, x, s.uniform(0.1, 1.5, channels))
    return s.add("Transpose", x, perm=[0, 3, 1, 2])
