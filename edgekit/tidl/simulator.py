"""Fixed-point layers as standard ONNX, in float arithmetic that rounds as the chip does.

Every value between Q and DQ is an integer times a power of two, so float32 sums are exact below 2^23.
A nudge of half an accumulator step before each Q turns its ties-to-even into the chip's ties-up. It also
keeps onnxruntime from fusing the layer into an integer kernel, which saturates on hosts without VNNI.
"""

import math

import numpy as np

from edgekit.bundle import Array
from edgekit.graph.draft import Draft
from edgekit.graph.nodes import attributes, resize_factors, shape_of
from edgekit.tidl.arithmetic import FixedLayer, Format, pool_window
from edgekit.tidl.layers import Kind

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
        result = _WRITERS[layer.kind](draft, fixed)
        requantize(draft, _rounding(draft, fixed, result), fixed.output, layer.output)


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


def _rounding(draft: Draft, fixed: FixedLayer, value: str) -> str:
    step = 1 / fixed.output.scale
    if fixed.layer.kind is Kind.INPUT and not fixed.layer.nodes:  # half away from zero
        size = draft.then(
            "Floor", draft.then("Add", draft.then("Mul", draft.then("Abs", value), 1 / step), 0.5)
        )
        return draft.then("Mul", draft.then("Mul", size, step), draft.then("Sign", value))
    if fixed.layer.kind in (Kind.INPUT, Kind.INTERPOLATE):
        return value
    if not math.isfinite(fixed.accumulator):  # too small to move a table's value, yet it stops the fusion
        return draft.then("Add", value, step * 2**-40)
    nudge = (0.5 if fixed.shift > 0 else 0.25) / fixed.accumulator
    if fixed.precision.inner > fixed.precision.output:  # rounded to 16 bits, then the last 8 are dropped
        nudge += step * (2**-9 - 0.5)
    return draft.then("Add", value, nudge)


def _input(draft: Draft, fixed: FixedLayer) -> str:
    source = fixed.layer.inputs[0]
    return draft.then("Cast", source, to=1) if fixed.layer.nodes else source


def _conv(draft: Draft, fixed: FixedLayer) -> str:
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
    return draft.add(op, [layer.inputs[0], *operands], name, layer.node.name or "", **attributes(layer.node))


def _along_channels(fixed: FixedLayer, values: Array) -> Array:
    rank = len(shape_of(fixed.layer.node.outputs[0]))
    return values.astype(np.float32).reshape(-1, *[1] * (rank - 2))


def _scale(draft: Draft, fixed: FixedLayer) -> str:
    assert fixed.weights is not None
    value = draft.then("Mul", fixed.layer.inputs[0], _along_channels(fixed, fixed.weights.values))
    if fixed.bias is None:
        return value
    return draft.then("Add", value, _along_channels(fixed, fixed.bias / fixed.accumulator))


def _prelu(draft: Draft, fixed: FixedLayer) -> str:
    assert fixed.weights is not None
    summed = draft.then("Mul", fixed.layer.inputs[0], fixed.inputs[0].scale * fixed.multipliers[0])
    sloped = draft.then("Floor", draft.then("PRelu", summed, _along_channels(fixed, fixed.weights.values)))
    return draft.then("Mul", sloped, 1 / fixed.accumulator)


def _sum(draft: Draft, fixed: FixedLayer) -> str:
    layer, terms = fixed.layer, []
    for name, source, multiplier in zip(layer.inputs, fixed.inputs, fixed.multipliers, strict=True):
        gain = multiplier * source.scale / fixed.accumulator
        terms.append(name if gain == 1 else draft.then("Mul", name, gain))
    return draft.then(layer.op, *terms, **attributes(layer.node))


def _product(draft: Draft, fixed: FixedLayer) -> str:
    value = draft.then("Mul", *fixed.layer.inputs)
    gain = fixed.inputs[0].scale * fixed.inputs[1].scale / fixed.accumulator
    return value if gain == 1 else draft.then("Mul", value, gain)


def _average(draft: Draft, fixed: FixedLayer) -> str:
    layer = fixed.layer
    mean = draft.then(layer.op, layer.inputs[0], **attributes(layer.node))
    total = draft.then("Round", draft.then("Mul", mean, pool_window(layer) * fixed.inputs[0].scale))
    return draft.then("Mul", total, fixed.multipliers[0] / fixed.accumulator)


def _interpolate(draft: Draft, fixed: FixedLayer) -> str:
    """TIDL enlarges by 4 and then by 2, and floors each step."""
    value = draft.then("Mul", fixed.layer.inputs[0], fixed.output.scale)
    left = resize_factors(fixed.layer.node)[-1]
    while left > 1:
        factor = min(left, 4)
        scales = np.array([1, 1, factor, factor], np.float32)
        value, left = (
            draft.then("Floor", draft.then("Resize", value, None, scales, mode="linear")),
            left / factor,
        )
    return draft.then("Mul", value, 1 / fixed.output.scale)


def _as_written(draft: Draft, fixed: FixedLayer) -> str:
    layer = fixed.layer
    value = draft.then(layer.op, *layer.inputs, **attributes(layer.node))
    return draft.then("Mul", value, layer.inputs[0]) if layer.is_swish else value


_WRITERS = {
    Kind.INPUT: _input,
    Kind.CONV: _conv,
    Kind.SCALE: _scale,
    Kind.PRELU: _prelu,
    Kind.ADD: _sum,
    Kind.CONCAT: _sum,
    Kind.AVERAGE: _average,
    Kind.INTERPOLATE: _interpolate,
    Kind.MUL: _product,
    Kind.TABLE: _as_written,
    Kind.SOFTMAX: _as_written,
}
