"""For each row of the operator table, a random layer on or just past the edges of its limits.

Each takes a 4-D tensor. A layer that does not fit it, as a kernel that is too large, is drawn again.
"""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
import onnx_ir as ir

from edgekit.graph.editor import Editor, Operand
from edgekit.graph.nodes import shape_of
from edgekit.tensors import Array

T = TypeVar("T")


def float_input(name: str, shape: tuple[int, ...]) -> ir.Value:
    return ir.Value(name=name, shape=ir.Shape(shape), type=ir.TensorType(ir.DataType.FLOAT))


class Sketch:
    def __init__(self, rng: np.random.Generator) -> None:
        graph = ir.Graph([], [], nodes=[], opset_imports={"": 18}, name="case")
        self.rng, self.model = rng, ir.Model(graph, ir_version=8)
        self.editor = Editor(self.model)
        self.images: list[ir.Value] = []  # the 4-D tensors so far, which a later layer may read

    def pick(self, *choices: T) -> T:
        return choices[self.rng.integers(len(choices))]

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def add(self, op: str, *operands: Operand, **attributes: Any) -> ir.Value:
        return self.editor.add(op, *operands, **attributes)

    def input(self, shape: tuple[int, ...]) -> ir.Value:
        value = float_input(f"x{len(self.model.graph.inputs)}", shape)
        self.model.graph.inputs.append(value)
        self.images.append(value)
        return value

    def normal(self, *shape: int, spread: float = 1.0) -> Array:
        return np.asarray(self.rng.normal(0, spread, shape), np.float32)

    def uniform(self, low: float, high: float, *shape: int) -> Array:
        return np.asarray(self.rng.uniform(low, high, shape), np.float32)

    def weights(self, *shape: int) -> Array:
        """With the outputs first. They keep a tensor's size, give or take a few bits."""
        return self.normal(*shape, spread=self.pick(0.3, 1, 1, 1, 3) / np.prod(shape[1:]) ** 0.5)

    def bias(self, channels: int) -> Array | None:
        return self.normal(channels, spread=self.pick(0.02, 0.3, 2)) if self.chance(0.8) else None

    def pointwise(self, x: ir.Value, channels: int | None = None) -> ir.Value:
        channels = channels or shape_of(x)[1]
        return self.add("Conv", x, self.weights(channels, shape_of(x)[1], 1, 1), self.bias(channels))

    def partner(self, x: ir.Value) -> ir.Value:
        """Another tensor of the shape of `x`: an earlier one if there is one, for a branch that joins."""
        earlier = [value for value in self.images if shape_of(value) == shape_of(x)]
        other = self.pick(*earlier) if earlier and self.chance(0.5) else self.pointwise(x)
        return self.add("Relu", other) if self.chance(0.3) else other


Maker = Callable[[Sketch, ir.Value], ir.Value]


LAYERS: list[Maker] = []


def layer(make: Maker) -> Maker:
    LAYERS.append(make)
    return make


def number(value: float) -> np.ndarray:
    return np.array(value, np.float32)


def _pads(s: Sketch, spans: list[int]) -> list[int]:
    """None, centred, as TensorFlow pads, or any."""
    half, less = [span // 2 for span in spans], [max(span // 2 - 1, 0) for span in spans]
    drawn = [int(s.rng.integers(span)) for span in spans * 2]
    return s.pick([0] * 4, half * 2, half * 2, less + half, half + less, drawn)


def _convolution(s: Sketch, x: ir.Value, kernel: list[int], stride: int, group: int, out: int) -> ir.Value:
    dilation = s.pick(1, 1, 1, 1, 2, 3)
    return s.add(
        "Conv",
        x,
        s.weights(out, shape_of(x)[1] // group, *kernel),
        s.bias(out),
        strides=[stride, stride] if s.chance(0.93) else [stride, 1],
        dilations=[dilation, dilation],
        pads=_pads(s, [(size - 1) * dilation + 1 for size in kernel]),
        group=group,
    )


def _kernel(s: Sketch) -> list[int]:
    size = s.pick(1, 2, 3, 3, 3, 4, 5, 6, 7, 9)
    return s.pick([size, size], [size, size], [size, size], [1, size], [size, 1], [3, size])


@layer
def conv(s: Sketch, x: ir.Value) -> ir.Value:
    group = s.pick(1, 1, 1, 2) if shape_of(x)[1] % 2 == 0 else 1
    return _convolution(s, x, _kernel(s), s.pick(1, 1, 1, 2, 2, 3, 4), group, group * s.pick(1, 2, 3, 4))


@layer
def depthwise(s: Sketch, x: ir.Value) -> ir.Value:
    channels = shape_of(x)[1]
    return _convolution(s, x, _kernel(s), s.pick(1, 1, 2, 2, 3), channels, channels * s.pick(1, 1, 1, 2))


@layer
def patches(s: Sketch, x: ir.Value) -> ir.Value:
    size, stride = s.pick((2, 2), (3, 3), (4, 4), (4, 4), (5, 5), (8, 8), (11, 4))
    return s.add("Conv", x, s.weights(4, shape_of(x)[1], size, size), s.bias(4), strides=[stride, stride])


@layer
def conv_transpose(s: Sketch, x: ir.Value) -> ir.Value:
    channels, size, stride = shape_of(x)[1], s.pick(2, 2, 3, 3, 4, 4, 5), s.pick(2, 2, 2, 2, 1, 3, 4)
    group, out = s.pick((1, 3), (1, 4), (channels, 1))
    weights = s.normal(channels, out, size, size, spread=stride / size * (group / channels) ** 0.5)
    pads = s.pick([0] * 4, [1] * 4, [1] * 4, [0, 0, 1, 1])
    extra = [int(stride > 1 and s.chance(0.3))] * 2
    settings = {"strides": [stride, stride], "pads": pads, "output_padding": extra, "group": group}
    return s.add("ConvTranspose", x, weights, s.bias(group * out), **settings)


def _pool(s: Sketch, op: str, x: ir.Value, **settings: int) -> ir.Value:
    size, stride = s.pick((1, 1), (1, 2), (2, 1), (2, 2), (2, 2), (3, 1), (3, 2), (3, 3), (4, 4), (5, 1))
    window = {"kernel_shape": [size, size], "strides": [stride, stride], "pads": _pads(s, [size, size])}
    if min(shape_of(x)[2:]) < size:
        raise ValueError("the window does not fit")
    return s.add(op, x, ceil_mode=int(size > stride or size == 2) * s.pick(0, 0, 1), **window, **settings)


@layer
def max_pool(s: Sketch, x: ir.Value) -> ir.Value:
    return _pool(s, "MaxPool", x)


@layer
def average_pool(s: Sketch, x: ir.Value) -> ir.Value:
    return _pool(s, "AveragePool", x, count_include_pad=s.pick(0, 1, 1))


@layer
def global_pool(s: Sketch, x: ir.Value) -> ir.Value:
    pooled = s.add(s.pick("GlobalAveragePool", "GlobalAveragePool", "GlobalMaxPool"), x)
    return s.pointwise(pooled, s.pick(2, 5)) if s.chance(0.5) else pooled


@layer
def squeeze_excite(s: Sketch, x: ir.Value) -> ir.Value:
    gate = s.add(s.pick("Sigmoid", "HardSigmoid"), s.pointwise(s.add("GlobalAveragePool", x)))
    return s.add("Mul", *s.pick((x, gate), (gate, x)))


@layer
def of_two(s: Sketch, x: ir.Value) -> ir.Value:
    op = s.pick("Add", "Add", "Add", "Mul", "Mul", "Sub", "Max", "Min", "Sum")
    return s.add(op, x, s.partner(x))


@layer
def broadcast(s: Sketch, x: ir.Value) -> ir.Value:
    axes = s.pick([1], [2], [3], [2, 3], [1, 2, 3])
    other = s.pointwise(x, 1) if axes == [1] else s.add("ReduceMax", x, axes)
    return s.add(s.pick("Add", "Mul"), *s.pick((x, other), (other, x)))


@layer
def with_constant(s: Sketch, x: ir.Value) -> ir.Value:
    _, channels, _, width = shape_of(x)
    values = s.uniform(0.3, 2, *s.pick((), (1,), (channels, 1, 1), (1, channels, 1, 1), (width,)))
    op = s.pick("Add", "Sub", "Mul", "Div")
    return s.add(op, values, x) if op != "Div" and s.chance(0.3) else s.add(op, x, values)


@layer
def batch_norm(s: Sketch, x: ir.Value) -> ir.Value:
    channels = shape_of(x)[1]
    learned = s.normal(channels), s.normal(channels, spread=0.5)
    return s.add("BatchNormalization", x, *learned, s.normal(channels), s.uniform(0.5, 2, channels))


@layer
def clip(s: Sketch, x: ir.Value) -> ir.Value:
    bounds = s.pick(None, None, (0, 6), (0, 1), (-1, 1), (-3, 3), (-1, 2), (0.1, 2))
    return s.add("Clip", x, *map(number, bounds)) if bounds else s.add("Relu", x)


@layer
def leaky(s: Sketch, x: ir.Value) -> ir.Value:
    if s.chance(0.5):
        return s.add("LeakyRelu", x, alpha=s.pick(0.01, 0.1, 0.25))
    return s.add("PRelu", x, s.uniform(-0.5, 1.5, *s.pick((1,), (shape_of(x)[1], 1, 1))))


@layer
def table(s: Sketch, x: ir.Value) -> ir.Value:
    return s.add(s.pick("Sigmoid", "Tanh", "HardSigmoid", "HardSwish", "Elu", "Mish"), x)


@layer
def gated(s: Sketch, x: ir.Value) -> ir.Value:
    gate = s.add("Sigmoid", x) if s.chance(0.7) else s.add("HardSigmoid", x, alpha=1 / 6)
    if s.chance(0.1):
        s.images.append(gate)  # it may get a second reader
    return s.add("Mul", *s.pick((x, gate), (gate, x)))


@layer
def concat(s: Sketch, x: ir.Value) -> ir.Value:
    others = [s.partner(x) for _ in range(s.pick(1, 1, 2))]
    many = [x] * s.pick(22, 24) if shape_of(x)[1] <= 3 and s.chance(0.1) else []
    return s.add("Concat", x, *others, *many, axis=1 if many else s.pick(1, 1, 1, 2, 3, -1))


@layer
def crop(s: Sketch, x: ir.Value) -> ir.Value:
    axes = s.pick([1], [2], [3], [-1], [2, 3], None)
    sizes = [shape_of(x)[axis] for axis in axes] if axes else list(shape_of(x)[: s.pick(2, 4)])
    starts = [int(s.rng.integers(size // 2 + 1)) for size in sizes]
    ends = [s.pick(size, 2**31, -1 if size > 2 else size) for size in sizes]
    steps = [s.pick(1, 1, 1, 2)] * len(sizes) if axes else None
    return s.add("Slice", x, starts, ends, axes, steps)


@layer
def split(s: Sketch, x: ir.Value) -> ir.Value:
    axis = s.pick(1, 1, 2, 3)
    size = shape_of(x)[axis]
    count = min(s.pick(2, 2, 3, 16, 17), size)
    sizes = [size // count + (index < size % count) for index in range(count)]
    parts = s.editor.add_many("Split", count, x, sizes, axis=axis)
    if count <= 3 and s.chance(0.5):
        s.images += parts[1:]
        return parts[0]
    return s.add("Concat", *reversed(parts), axis=axis)


@layer
def resize(s: Sketch, x: ir.Value) -> ir.Value:
    factor = s.pick(1, 2, 2, 2, 3, 4, 4, 8)
    mode, grid, rounding = s.pick(
        ("nearest", "asymmetric", "floor"),
        ("nearest", "half_pixel", "round_prefer_ceil"),
        ("nearest", "half_pixel", "round_prefer_floor"),
        ("linear", "half_pixel", "floor"),
        ("linear", "pytorch_half_pixel", "floor"),
        ("linear", "align_corners", "floor"),
    )
    factors = [1, 1, factor, factor]
    sizes = [size * times for size, times in zip(shape_of(x), factors, strict=True)]
    target = (np.array(factors, np.float32), None) if s.chance(0.6) else (None, sizes)
    settings = {"mode": mode, "coordinate_transformation_mode": grid, "nearest_mode": rounding}
    return s.add("Resize", x, None, *target, **settings)


@layer
def pad(s: Sketch, x: ir.Value) -> ir.Value:
    top, left, bottom, right = s.pick([1] * 4, [0, 0, 1, 1], s.rng.integers(4, size=4).tolist())
    pads = [0, 0, top, left, 0, s.pick(0, 0, 0, 0, 1), bottom, right]
    return s.add("Pad", x, pads, s.pick(None, None, number(0), number(1)))


@layer
def softmax(s: Sketch, x: ir.Value) -> ir.Value:
    return s.add("Softmax", x, axis=s.pick(1, 2, 3, -1))


@layer
def transpose(s: Sketch, x: ir.Value) -> ir.Value:
    return s.add(
        "Transpose", x, perm=s.pick([0, 2, 3, 1], [0, 3, 1, 2], [0, 1, 3, 2], [0, 2, 1, 3], [0, 3, 2, 1])
    )


@layer
def reshape(s: Sketch, x: ir.Value) -> ir.Value:
    _, channels, height, width = shape = shape_of(x)
    if channels % 2 == 0 and s.chance(0.3):
        groups = s.add("Reshape", x, [1, 2, channels // 2, height, width])
        return s.add("Reshape", s.add("Transpose", groups, perm=[0, 2, 1, 3, 4]), shape)
    if s.chance(0.3):
        return s.add("Unsqueeze", s.add("Squeeze", x, [0]), [s.pick(0, 1)])
    rows = s.pick((channels, width, height), (channels, 1, -1), (channels * height, width, 1))
    return s.add("Reshape", x, [1, *rows])


@layer
def blocks(s: Sketch, x: ir.Value) -> ir.Value:
    size = s.pick(2, 2, 2, 3, 4)
    if s.chance(0.3):
        return s.add("SpaceToDepth", x, blocksize=size)
    deep = s.pointwise(x, size * size * s.pick(1, 2))
    deep = s.add("Relu", deep) if s.chance(0.3) else deep
    return s.add("DepthToSpace", deep, blocksize=size, mode=s.pick("DCR", "CRD"))


@layer
def dense(s: Sketch, x: ir.Value) -> ir.Value:
    """Of one row, as a classifier's head, or of several."""
    source, width = s.add("GlobalAveragePool", x) if s.chance(0.5) else x, s.pick(1, 4, 17)
    rows = s.add("Flatten", source, axis=s.pick(1, 1, 2, 3))
    weights = s.weights(width, shape_of(rows)[1])
    if s.chance(0.5):
        result = s.add("Gemm", rows, weights, s.bias(width), transB=1)
    else:
        result = s.add("Gemm", rows, weights.T, s.bias(width), alpha=s.pick(1.0, 1.0, 0.5))
    result = s.add(s.pick("Relu", "Sigmoid", "Softmax"), result) if s.chance(0.4) else result
    return result if s.chance(0.5) else s.add("Reshape", result, [1, width, -1, 1])


@layer
def mat_mul(s: Sketch, x: ir.Value) -> ir.Value:
    if s.chance(0.25):
        return s.add("MatMul", x, s.add("Transpose", s.partner(x), perm=[0, 1, 3, 2]))
    product = s.add("MatMul", x, s.weights(6, shape_of(x)[3]).T)
    return s.add("Add", product, s.normal(6)) if s.chance(0.6) else product


@layer
def reduce(s: Sketch, x: ir.Value) -> ir.Value:
    op = s.pick("ReduceMean", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceSum")
    return s.add(op, x, s.pick([2], [3], [2, 3], [1]), keepdims=s.pick(1, 1, 0))


@layer
def arg_max(s: Sketch, x: ir.Value) -> ir.Value:
    classes = s.add("ArgMax", s.pointwise(x, s.pick(2, 5)), axis=s.pick(1, 1, 1, 3), keepdims=s.pick(1, 1, 0))
    return s.add("Cast", classes, to=int(ir.DataType.UINT8)) if s.chance(0.5) else classes


@layer
def declined(s: Sketch, x: ir.Value) -> ir.Value:
    """What stays on the Arm, and so decides how TIDL groups the rest."""
    if s.chance(0.3):
        return s.editor.add_many("TopK", 2, x, [math.ceil(shape_of(x)[3] / 2)])[0]
    return s.add(s.pick("Sin", "Softsign"), x)
