"""Layers over [batch, channels, length], as layers over an image of one row."""

import numpy as np
import onnx_ir as ir

from edgekit.graph.editor import Operand
from edgekit.graph.nodes import attribute, attributes, constant, data, op_of, parameter, shape_of, variables
from edgekit.rewrite.convolutions import Conv, convolve
from edgekit.rewrite.pools import max_step
from edgekit.rewrite.site import Declined, Site, or_decline

WINDOWS = ("Conv", "AveragePool", "MaxPool", "GlobalAveragePool")
_ACTIVATIONS = ("Relu", "Clip", "PRelu", "LeakyRelu", "Sigmoid", "Tanh", "HardSigmoid", "HardSwish")
POINTWISE = ("Add", "Mul", "BatchNormalization", "Concat", *_ACTIVATIONS)


def as_one_row(site: Site) -> ir.Value | None:
    """Each layer reads through the Reshape that the one before it left, so only the ends keep theirs."""
    sources = variables(site.node)
    if len(site.node.outputs) > 1 or any(len(shape_of(value)) != 3 for value in sources):
        return None
    row: ir.Value | None
    if op_of(site.node) in WINDOWS:
        row = or_decline(
            _window(site) if sources == [site.x] else None, "its window has no exact form in 2-D"
        )
    else:
        row = _pointwise(site) if any(map(_row_behind, sources)) else None
    if row is None:
        return None
    if shape_of(row) != _row_shape(site.result_shape):
        raise Declined("it would have another size in 2-D")
    return site.reshaped(row, site.result_shape)


def _window(site: Site) -> ir.Value | None:
    node, x = site.node, _row(site, site.x)
    if op_of(node) == "GlobalAveragePool":
        return site.editor.add("GlobalAveragePool", x)
    if "pads" not in node.attributes:
        return None
    (taps,), (before, after) = attribute(node, "kernel_shape"), attribute(node, "pads")
    strides, dilations = (tuple(attribute(node, name, [1])) * 2 for name in ("strides", "dilations"))
    if op_of(node) == "MaxPool":  # TIDL's are square; neither padding nor a repeated row changes a maximum
        x = site.editor.add("Concat", x, x, axis=2) if taps == 2 else x
        pads = [(taps - 1) // 2, before, (taps - 1) // 2, after]
        is_small = taps <= 3 and max(before, after) <= 1 and not attribute(node, "ceil_mode")
        return max_step(site, x, taps, strides[0], pads) if is_small and dilations == (1, 1) else None
    if op_of(node) == "Conv":
        weights, bias, group = parameter(node, 1), parameter(node, 2), attribute(node, "group", 1)
    elif attribute(node, "count_include_pad") or before == after == 0:
        weights, bias, group = np.full((site.shape[1], 1, taps), 1 / taps), None, site.shape[1]
    else:
        return None
    return convolve(
        site, x, Conv(weights[:, :, None], bias, strides, (0, before, 0, after), dilations, group)
    )


def _pointwise(site: Site) -> ir.Value:
    op, settings = op_of(site.node), attributes(site.node)
    if op == "Concat":
        settings["axis"] = (0, 1, 3)[settings["axis"]]

    def lifted(value: ir.Value | None) -> Operand:
        if value is None:
            return None
        if (stored := constant(value)) is None:
            return _row(site, value)
        return np.expand_dims(stored, -2) if stored.ndim > 1 else value

    return site.editor.add(op, *map(lifted, site.node.inputs), **settings)


def _row(site: Site, value: ir.Value) -> ir.Value:
    return _row_behind(value) or site.reshaped(value, _row_shape(shape_of(value)))


def _row_behind(value: ir.Value) -> ir.Value | None:
    node = value.producer()
    if node is None or op_of(node) != "Reshape" or shape_of(data(node)) != _row_shape(shape_of(value)):
        return None
    return data(node)


def _row_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    return (*shape[:2], 1, *shape[2:])
