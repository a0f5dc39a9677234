"""Nodes that TIDL accepts, and then computes wrongly or too coarsely."""

from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from edgekit.graph.nodes import (
    RESHAPES,
    attribute,
    clip_bounds,
    data,
    op_of,
    parameter,
    resize_factors,
    shape_of,
    size_of,
)

_WIDEST_SOFTMAX = 32  # an even spread then still has 8 of the 256 steps
MIRRORED = [0, 3, 2, 1]
_IDLE = "changes nothing, so TIDL would drop it and rename its input"
_TO_THE_END = 2**63 - 1


def hazard(node: ir.Node) -> str | None:
    check = _CHECKS.get(node.op_type)
    return check(node) if check else None


def _softmax(node: ir.Node) -> str | None:
    width = shape_of(data(node))[attribute(node, "axis", -1)]
    if width == size_of(data(node)):
        return "a single row, which TIDL would compute by other rules wherever it ends a subgraph"
    return "width = 1, and TIDL would wrap its result of 1 round to 0" if width == 1 else None


def is_wide_softmax(node: ir.Node) -> bool:
    """Its probabilities would round to 0 in 8 bits."""
    return op_of(node) == "Softmax" and shape_of(data(node))[attribute(node, "axis", -1)] > _WIDEST_SOFTMAX


def _clip(node: ir.Node) -> str | None:
    low, high = clip_bounds(node)
    if low in (0, -high):
        return None
    return f"min, max = {low:g}, {high:g}, which TIDL would not enforce; allowed: min 0 or -max"


def _resize(node: ir.Node) -> str | None:
    if (factor := resize_factors(node)[-1]) == 1:
        return _IDLE
    if attribute(node, "mode", "nearest") == "nearest" or factor <= 4:
        return None
    return f"scales = {factor:g}, which TIDL would enlarge in steps, with other results; allowed: up to 4"


def _conv(node: ir.Node) -> str | None:
    kernel, strides, pads = (attribute(node, name) for name in ("kernel_shape", "strides", "pads"))
    if strides[0] > 3:
        return f"strides = {strides}, for which TIDL would round before the bias and after it"
    spans = (np.array(kernel) - 1) * attribute(node, "dilations", 1) + 1
    halves = (spans // 2).tolist()
    sound = [[0] * 4]
    if strides[0] < 3 and (spans % 2).all():
        sound.append(halves * 2)
    is_reached = all(size % 2 for size in shape_of(data(node))[2:])
    if strides[0] == 2 and (is_reached or spans.tolist() != [2, 2]):
        sound.append([half - 1 for half in halves] + halves)  # as TensorFlow pads
    return None if pads in sound else f"pads = {pads}, which TIDL would misplace"


def _conv_transpose(node: ir.Node) -> str | None:
    pads, extra = attribute(node, "pads"), attribute(node, "output_padding", [0, 0])
    if (
        shape_of(node.outputs[0])[2:] == tuple(2 * size for size in shape_of(data(node))[2:])
        and len(set(pads)) == 1
    ):
        return None
    return f"pads = {pads}, output_padding = {extra}; allowed: even padding that doubles the size"


def _max_pool(node: ir.Node) -> str | None:
    kernel, strides, pads = (attribute(node, name) for name in ("kernel_shape", "strides", "pads"))
    if kernel == strides == [1, 1]:
        return _IDLE
    if kernel[0] == 1 and attribute(node, "ceil_mode"):
        return "ceil_mode = 1, for which TIDL would add a window beyond the edge"
    if not any(pads) and min(shape_of(data(node))[2:]) < kernel[0]:
        return "a window larger than its input, which TIDL would misplace"
    sound = [[0] * 4, [(kernel[0] - 1) // 2] * 4]
    if (kernel[0], strides[0]) == (3, 2) and all(size % 2 == 0 for size in shape_of(data(node))[2:]):
        sound.append([0, 0, 1, 1])  # as TensorFlow pads, where the last windows reach the padding
    return None if pads in sound else f"pads = {pads}, which TIDL would misplace"


def moves_nothing(transpose: ir.Node) -> bool:
    shape = shape_of(data(transpose))
    order = [axis for axis in attribute(transpose, "perm", range(len(shape))[::-1]) if shape[axis] > 1]
    return order == sorted(order)


def _transpose(node: ir.Node) -> str | None:
    if moves_nothing(node):
        return "moves no value, so TIDL would take it for a Reshape"
    is_misread = attribute(node, "perm") == MIRRORED and 1 in shape_of(data(node))[1:]
    return f"perm = {MIRRORED} with an axis of size 1, which TIDL would misplace" if is_misread else None


def _flatten(node: ir.Node) -> str | None:
    is_repeat = op_of(data(node).producer()) in RESHAPES | {"Transpose"}
    return "follows a rearrangement, and TIDL can merge the two wrongly" if is_repeat else None


def _reshape(node: ir.Node) -> str | None:
    source = data(node).producer()
    while source is not None and op_of(source) in RESHAPES | {"Relu", "Clip"}:
        source = data(source).producer()
    shape = shape_of(node.outputs[0])
    if op_of(source) in ("Gemm", "MatMul") and len(shape) == 4 and shape[:3] == (1, 1, 1):
        return "makes a Gemm's result an image of one row, which TIDL would store without its padding"
    return None


def _average_pool(node: ir.Node) -> str | None:
    kernel, strides = (np.array(attribute(node, name)) for name in ("kernel_shape", "strides"))
    reach = (np.array(shape_of(node.outputs[0])[2:]) - 1) * strides + kernel
    if not any(attribute(node, "pads")) and (reach <= shape_of(data(node))[2:]).all():
        return None
    return "its border windows are partial, and TIDL counts only the padding at the top and left"


def _slice(node: ir.Node) -> str | None:
    start, end = parameter(node, 1), parameter(node, 2)
    is_wide = all(value is None or value.dtype == ir.DataType.INT64 for value in node.inputs[1:])
    size = shape_of(data(node))[parameter(node, 3).item()]
    if is_wide and abs(start.item()) <= size and (abs(end.item()) <= size or end.item() == _TO_THE_END):
        return None
    return f"starts = {start.tolist()}, ends = {end.tolist()}, which TIDL would misread"


def _split(node: ir.Node) -> str | None:
    if all(value.uses() for value in node.outputs):
        return None
    return "a part that no node reads, so TI's provider may lose one that two do"


def _gemm(node: ir.Node) -> str | None:
    rows = shape_of(data(node))[0]
    return f"{rows} rows, for which TIDL would round before the bias and after it" if rows > 1 else None


_CHECKS: dict[str, Callable[[ir.Node], str | None]] = {
    "Softmax": _softmax,
    "Clip": _clip,
    "Resize": _resize,
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "MaxPool": _max_pool,
    "GlobalAveragePool": lambda node: _IDLE if shape_of(data(node))[2:] == (1, 1) else None,
    "Squeeze": lambda node: "TIDL's import can fail on a Squeeze",
    "AveragePool": _average_pool,
    "Transpose": _transpose,
    "Flatten": _flatten,
    "Reshape": _reshape,
    "Slice": _slice,
    "Split": _split,
    "Gemm": _gemm,
}
