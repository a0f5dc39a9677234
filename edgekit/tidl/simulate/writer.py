"""Fixed-point layers as standard ONNX, in float arithmetic that rounds as the chip does.

Every value between Q and DQ is an integer times a power of two, so float32 sums are exact below 2^23.
A nudge of half an accumulator step before each Q turns its ties-to-even into the chip's ties-up. It also
keeps onnxruntime from fusing the layer into an integer kernel, which saturates on hosts without VNNI.
Layers in 16 bits are written in float64, but for convolutions, which onnxruntime has only in float32.
"""

import math
from dataclasses import dataclass
from hashlib import sha1

import numpy as np
from onnx import TensorProto

from edgekit.graph.draft import Draft
from edgekit.graph.nodes import attribute, attributes, parameter, resize_factors, shape_of
from edgekit.tensors import Array
from edgekit.tidl.layers import Kind
from edgekit.tidl.simulate.arithmetic import FixedLayer, Format, pool_window
from edgekit.tidl.simulate.tables import activation_table, exponential_table

WIDE_OPSET = 21  # the first with 16-bit Q and DQ
_INTEGERS = "/quantized"


def write_layer(draft: Draft, fixed: FixedLayer) -> None:
    """Write a layer up to its dequantized outputs."""
    layer = fixed.layer
    if layer.kind is Kind.INDEX:
        draft.copy(layer.node, layer.inputs)
    elif layer.kind is Kind.MOVE:
        moved = [draft.fresh(f"{name}/moved") for name in layer.outputs]
        draft.copy(layer.node, layer.inputs, moved)
        for source, name in zip(moved, layer.outputs, strict=True):
            requantize(draft, source, fixed.output, name)
    else:
        requantize(draft, _WRITERS[layer.kind](_Pen(draft, fixed)), fixed.output, layer.output)


def integers_of(draft: Draft, tensor: str) -> str:
    return draft.own(tensor + _INTEGERS)


def holds_integers(name: str, tensor: str) -> bool:
    """Whether `integers_of` gave `name`, with the underscores that keep it apart from a user's own."""
    return name.rstrip("_") == tensor + _INTEGERS


def requantize(draft: Draft, value: str, form: Format, output: str) -> None:
    grid = _scale_and_zero(draft, form.scale, form.dtype)
    draft.add("QuantizeLinear", [value, *grid], integers_of(draft, output))
    dequantize(draft, form, output)


def dequantize(draft: Draft, form: Format, tensor: str) -> None:
    grid = _scale_and_zero(draft, form.scale, form.dtype)
    draft.add("DequantizeLinear", [integers_of(draft, tensor), *grid], tensor)


def _scale_and_zero(draft: Draft, scale: float, dtype: np.dtype) -> tuple[str, str]:
    step = draft.store(draft.own(f"step/{1 / scale!r}"), np.array(1 / scale, np.float32))
    return step, draft.store(draft.own(f"zero/{dtype}"), np.zeros((), dtype))


def _stored(draft: Draft, name: str, integers: Array, scale: float) -> str:
    name = draft.fresh(name)
    operands = [
        draft.store(integers_of(draft, name), integers),
        *_scale_and_zero(draft, scale, integers.dtype),
    ]
    return draft.add("DequantizeLinear", operands, name)


@dataclass(frozen=True)
class _Pen:
    """Writes one layer's arithmetic in a type that holds it exactly."""

    draft: Draft
    fixed: FixedLayer

    @property
    def is_double(self) -> bool:
        return self.fixed.precision.inner > 8 and self.fixed.layer.kind is not Kind.CONV

    def then(self, op: str, value: str, *operands: str | Array | float, **settings: object) -> str:
        dtype = np.float64 if self.is_double else np.float32
        typed = (item if isinstance(item, str) else np.asarray(item, dtype) for item in operands)
        return self.draft.then(op, value, *typed, **settings)

    def times(self, value: str, gain: float) -> str:
        return value if gain == 1 else self.then("Mul", value, gain)

    def widened(self, value: str) -> str:
        return self.draft.then("Cast", value, to=TensorProto.DOUBLE) if self.is_double else value

    def input(self, index: int = 0) -> str:
        layer, grid = self.fixed.layer, self.fixed.weights
        if index == len(layer.inputs) and grid is not None:
            integers = grid.integers.astype(f"i{self.fixed.precision.inner // 8}")
            return self.widened(_stored(self.draft, f"{layer.output}/operand", integers, grid.scale))
        return self.widened(layer.inputs[index])

    def cast(self, value: str, to: int) -> str:
        return self.draft.then("Cast", value, to=to)

    def along_channels(self, values: Array) -> Array:
        return values.reshape(-1, *[1] * (len(shape_of(self.fixed.layer.node.outputs[0])) - 2))

    def reduced(self, op: str, value: str, axes: list[int]) -> str:
        if self.draft.opsets[""] < (13 if op == "ReduceSum" else 18):
            return self.draft.then(op, value, axes=axes)
        return self.draft.then(op, value, np.array(axes, np.int64))

    def looked_up(self, table: Array, position: str) -> str:
        """`position` is in float32, in the shape of the layer's result."""
        draft, values = self.draft, table.astype(np.float32)
        stored = draft.store(draft.own(f"table/{sha1(values.tobytes()).hexdigest()}"), values)
        inside = draft.then("Clip", position, 0.0, len(values) - 0.5)  # eval feeds single layers any float
        flat = draft.then(
            "Reshape", draft.then("Cast", inside, to=TensorProto.INT32), np.array([-1], np.int64)
        )
        found = draft.add("GatherElements", [stored, flat], draft.fresh(f"{position}/found"))
        return draft.then("Reshape", found, np.array(shape_of(self.fixed.layer.node.outputs[0]), np.int64))

    def rounded(self, value: str, accumulator: float | None = None) -> str:
        """A multiple of the accumulator's step, in float32 and ready for the layer's Q."""
        fixed, step = self.fixed, 1 / self.fixed.output.scale
        nudge = min(0.5 / (accumulator or fixed.accumulator), 0.25 * step)
        if fixed.precision.inner > fixed.precision.output:  # rounded to 16 bits, then the last 8 are dropped
            nudge += step * (2**-9 - 0.5)
        nudged = self.then("Add", value, nudge)
        if not self.is_double:
            return nudged
        exact = self.then("Mul", self.then("Round", self.then("Mul", nudged, 1 / step)), step)
        return self.draft.then("Cast", exact, to=TensorProto.FLOAT)


def _input(pen: _Pen) -> str:
    draft, fixed, source = pen.draft, pen.fixed, pen.fixed.layer.inputs[0]
    if fixed.layer.nodes:
        pixels = draft.then("Cast", source, to=TensorProto.FLOAT)
        gain = fixed.multipliers[0] / fixed.accumulator
        return pixels if gain == 1 else pen.rounded(pen.times(pixels, gain))
    scale = fixed.output.scale  # floats round half away from zero
    size = draft.then("Floor", draft.then("Add", draft.then("Mul", draft.then("Abs", source), scale), 0.5))
    return draft.then("Mul", draft.then("Mul", size, 1 / scale), draft.then("Sign", source))


def _conv(pen: _Pen) -> str:
    draft, fixed = pen.draft, pen.fixed
    layer, weights, bits = fixed.layer, fixed.weights, fixed.precision.inner
    assert weights is not None
    operands = [
        _stored(draft, f"{layer.output}/weights", weights.integers.astype(f"i{bits // 8}"), weights.scale)
    ]
    shape = shape_of(layer.node.outputs[0])
    op = "Gemm" if len(shape) == 2 else layer.op
    if op == "Gemm":  # a float bias, even of zeros, is what keeps onnxruntime's QGemm away
        bias = np.zeros(shape[1]) if fixed.bias is None else fixed.bias / fixed.accumulator
        operands.append(draft.store(draft.fresh(f"{layer.output}/bias"), bias.astype(np.float32)))
    elif fixed.bias is not None:
        operands.append(
            _stored(draft, f"{layer.output}/bias", fixed.bias.astype(np.int32), fixed.accumulator)
        )
    name = draft.fresh(f"{layer.output}/sum")
    draft.add(op, [layer.inputs[0], *operands], name, layer.node.name or "", **attributes(layer.node))
    return pen.rounded(name)


def _scale(pen: _Pen) -> str:
    fixed = pen.fixed
    assert fixed.weights is not None
    value = pen.then("Mul", pen.input(), pen.along_channels(fixed.weights.values))
    if fixed.bias is not None:
        value = pen.then("Add", value, pen.along_channels(fixed.bias / fixed.accumulator))
    return pen.rounded(value)


def _prelu(pen: _Pen) -> str:
    fixed = pen.fixed
    assert fixed.weights is not None
    summed = pen.times(pen.input(), fixed.inputs[0].scale * fixed.multipliers[0])
    slopes = pen.along_channels(fixed.weights.values)
    if pen.is_double:  # onnxruntime's PRelu is not
        below = pen.then("Mul", pen.then("Min", summed, 0), slopes)
        sloped = pen.then("Add", pen.then("Max", summed, 0), below)
    else:
        sloped = pen.then("PRelu", summed, slopes)
    return pen.rounded(pen.times(pen.then("Floor", sloped), 1 / fixed.accumulator))


def _sum(pen: _Pen) -> str:
    fixed = pen.fixed
    terms = [
        pen.times(pen.input(index), multiplier * fixed.operand_scales[index] / fixed.accumulator)
        for index, multiplier in enumerate(fixed.multipliers)
    ]
    return pen.rounded(pen.then(fixed.layer.op, *terms, **attributes(fixed.layer.node)))


def _product(pen: _Pen) -> str:
    value = pen.then(pen.fixed.layer.op, pen.input(0), pen.input(1))
    return pen.rounded(pen.times(value, math.prod(pen.fixed.operand_scales) / pen.fixed.accumulator))


def _norm(pen: _Pen) -> str:
    """Whole-number sums of each row, and then float32, in TIDL's order of operations."""
    draft, fixed, [source] = pen.draft, pen.fixed, pen.fixed.inputs
    width, scale = np.float32(shape_of(fixed.layer.nodes[-1].outputs[0])[-1]), np.float32(source.scale)
    integers = draft.then("Round", draft.then("Mul", fixed.layer.inputs[0], scale))
    exact = pen.cast(integers, TensorProto.DOUBLE)
    total, squares = (
        pen.reduced("ReduceSum", part, [-1]) for part in (exact, draft.then("Mul", exact, exact))
    )
    spread = draft.then(
        "Sub", draft.then("Mul", squares, np.array(width, np.float64)), draft.then("Mul", total, total)
    )
    epsilon = parameter(fixed.layer.nodes[4], 1).item() * (scale * scale * width * width)
    spread = draft.then("Add", pen.cast(spread, TensorProto.FLOAT), epsilon)
    root = pen.cast(draft.then("Sqrt", pen.cast(spread, TensorProto.DOUBLE)), TensorProto.FLOAT)
    inverse = draft.add("Div", [1.0, root], draft.fresh(f"{root}/inverse"))
    if source.bits == 16:  # a step of Newton's method
        error = draft.then("Mul", draft.then("Mul", draft.then("Mul", spread, -0.5), inverse), inverse)
        inverse = draft.then("Mul", inverse, draft.then("Add", error, 1.5))
    centred = draft.then("Sub", draft.then("Mul", integers, width), pen.cast(total, TensorProto.FLOAT))
    return draft.then("Mul", centred, inverse)


def _average(pen: _Pen) -> str:
    draft, fixed, layer = pen.draft, pen.fixed, pen.fixed.layer
    if layer.op == "GlobalAveragePool":
        total = pen.times(pen.reduced("ReduceSum", pen.input(), [2, 3]), fixed.inputs[0].scale)
    else:
        mean = draft.then(layer.op, layer.inputs[0], **attributes(layer.node))
        total = pen.widened(
            draft.then("Round", draft.then("Mul", mean, pool_window(layer) * fixed.inputs[0].scale))
        )
    return pen.rounded(pen.times(total, fixed.multipliers[0] / fixed.accumulator))


def _interpolate(pen: _Pen) -> str:
    """It floors."""
    draft, layer, scale = pen.draft, pen.fixed.layer, pen.fixed.output.scale
    factors = np.array(resize_factors(layer.node), np.float32)
    integers = draft.then("Round", draft.then("Mul", layer.inputs[0], scale))
    enlarged = draft.then("Resize", integers, None, factors, mode="linear")
    return draft.then("Mul", draft.then("Floor", enlarged), 1 / scale)


def _table(pen: _Pen) -> str:
    draft, fixed, [source] = pen.draft, pen.fixed, pen.fixed.inputs
    table = activation_table(fixed.layer, source, fixed.output) / fixed.output.scale
    integers = draft.then("Mul", fixed.layer.inputs[0], source.scale)
    return pen.looked_up(table, draft.then("Add", integers, 0.5 - source.integers[0]))


def _softmax(pen: _Pen) -> str:
    """Whole-number exponentials, times the reciprocal of their sum cut to 8 significant bits."""
    draft, fixed, [source] = pen.draft, pen.fixed, pen.fixed.inputs
    x, rank = fixed.layer.inputs[0], len(shape_of(fixed.layer.node.outputs[0]))
    axis = attribute(fixed.layer.node, "axis", -1) % rank
    width = shape_of(fixed.layer.node.outputs[0])[axis]
    below = draft.then("Mul", draft.then("Sub", pen.reduced("ReduceMax", x, [axis]), x), source.scale)
    numerators = pen.looked_up(exponential_table(source), draft.then("Add", below, 0.5))
    total = pen.cast(pen.reduced("ReduceSum", pen.widened(numerators), [axis]), TensorProto.FLOAT)
    reciprocal = draft.add("Div", [1.0, total], draft.fresh(f"{total}/inverse"))
    last = source.bits + max(width - 1, 1).bit_length()  # the sum stays below 2^last
    powers = np.exp2(-np.arange(7, last + 1, dtype=np.float32)).reshape(-1, *[1] * (rank - 1 - axis))
    reached = draft.then("Where", draft.then("Less", reciprocal, powers), 0.0, powers)
    unit = draft.then("Mul", pen.reduced("ReduceMax", reached, [axis]), 2.0**-7)
    factor = draft.then("Mul", draft.then("Floor", draft.then("Div", reciprocal, unit)), unit)
    return pen.rounded(pen.then("Mul", pen.widened(numerators), pen.widened(factor)), 2.0 ** (last + 8))


_WRITERS = {
    Kind.INPUT: _input,
    Kind.CONV: _conv,
    Kind.SCALE: _scale,
    Kind.PRELU: _prelu,
    Kind.ADD: _sum,
    Kind.CONCAT: _sum,
    Kind.AVERAGE: _average,
    Kind.INTERPOLATE: _interpolate,
    Kind.EXTREME: _sum,
    Kind.MUL: _product,
    Kind.PRODUCT: _product,
    Kind.NORM: _norm,
    Kind.TABLE: _table,
    Kind.SOFTMAX: _softmax,
}
