"""Keeping tensors as images with their channels first, whatever layout the model was written in.

Only there can each channel have a scale of its own, and a layer merge with its convolution.
"""

from itertools import pairwise

import numpy as np
import onnx_ir as ir

from edgekit.graph.nodes import (
    RESHAPES,
    attribute,
    attributes,
    constant,
    data,
    is_image,
    op_of,
    parameter,
    shape_of,
    variables,
)
from edgekit.rewrite import slices
from edgekit.rewrite.site import Declined, Replacement, Site
from edgekit.rewrite.views import Framing, View
from edgekit.tidl.offload.hazards import hazard

POINTWISE = (
    *("Add", "Sub", "Mul", "Div", "Sum", "Max", "Min", "Pow", "Neg", "Abs", "Exp", "Log", "Sqrt"),
    *("Relu", "Clip", "LeakyRelu", "PRelu", "Elu", "Sigmoid", "Tanh", "HardSigmoid", "HardSwish", "Mish"),
    *("Erf", "Reciprocal"),
)
MOVED = (*POINTWISE, "BatchNormalization", "Softmax", "Concat", "Pad", "Slice", "Split", "Gather")


def channels_first(site: Site) -> Replacement:
    views = [view for value in variables(site.node) if (view := View.of(value)).source is not value]
    is_rearranged = any(view.is_of_a_layer and (view.moves or not _is_image(view)) for view in views)
    if not site.is_before_work:
        return None
    is_movable = op_of(site.node) in POINTWISE and any(view.is_of_a_layer for view in views)
    if is_movable and (moved := _on_the_sources(site)):
        return moved
    if not (is_rearranged or site.is_stuck):
        return None
    match op_of(site.node):
        case "Slice" | "Split" | "Gather":
            return slices.as_picks(site)
        case "Concat":
            return _concat(site)
        case "Pad":
            return _pad(site)
        case "Softmax":
            return _softmax(site)
        case "BatchNormalization":
            return _batch_norm(site)
    return _framed(site)


def one_transpose(site: Site) -> ir.Value | None:
    """At the end of a chain that has more nodes than its rearrangement needs."""
    chain, result = [site.node], site.node.outputs[0]
    if not result.is_graph_output() and all(op_of(node) in _REARRANGING for node in result.consumers()):
        return None
    view = View.of(result)
    while data(chain[-1]) is not view.source and (node := data(chain[-1]).producer()) is not None:
        chain.append(node)
    ops = list(map(op_of, chain))
    if view.moves and any(op_of(node) == "Transpose" and hazard(node) for node in chain):
        return view.write(site)
    is_repeated = any(RESHAPES.issuperset(pair) for pair in pairwise(ops))
    is_shorter = is_repeated or ops.count("Transpose") > view.moves
    return view.write(site) if is_shorter and (site.is_before_work or ops.count("Transpose") > 1) else None


_REARRANGING = RESHAPES | {"Transpose"}


def _is_image(view: View) -> bool:
    return len(view.shape) == 4 and view.shape[0] == 1


def _again(site: Site, *operands: ir.Value | np.ndarray | None, **changed: object) -> ir.Value:
    return site.editor.add(site.node.op_type, *operands, **attributes(site.node) | changed)


def _on_the_sources(site: Site) -> ir.Value | None:
    """Where all operands were rearranged alike, the node goes before that."""
    views = {value: View.of(value) for value in variables(site.node)}
    forms = {(shape_of(view.source), view.sizes, view.order, view.shape) for view in views.values()}
    stored = [values for value in site.node.inputs if (values := constant(value)) is not None]
    if len(forms) > 1 or any(values.size > 1 for values in stored):
        return None
    operands = [
        views[value].source if value in views else value and parameter(site.node, index).reshape(())
        for index, value in enumerate(site.node.inputs)
    ]
    view = next(iter(views.values())).reshaped(site.result_shape)
    return view.write(site, _again(site, *operands))


def _channel_axis(site: Site) -> int | None:
    """Of the node's result. An operand that is an image already decides."""
    rank = len(site.result_shape)
    views = sorted(map(View.of, variables(site.node)), key=lambda view: view.moves or not _is_image(view))
    found = (view.channel_axis + rank - len(view.shape) for view in views if view.channel_axis is not None)
    return next(found, None)


def _is_framed(site: Site, channels: int | None) -> bool:
    return channels in (None, 1) and all(map(is_image, (*variables(site.node), site.node.outputs[0])))


def _framed(site: Site) -> ir.Value | None:
    shape, channels = site.result_shape, _channel_axis(site)
    if _is_framed(site, channels) or not shape:
        return None
    framings = [Framing.in_order(len(shape))]
    if channels is not None:
        framings.insert(0, Framing.with_channels(shape, [channels]))
    for framing in framings:
        if all(framing.holds(shape_of(value), shape) for value in variables(site.node)):
            operands = [_operand(site, framing, value) for value in site.node.inputs]
            return framing.back(site, _again(site, *operands), shape)
    raise Declined("its operands broadcast along more axes than an image has")


def _operand(site: Site, framing: Framing, value: ir.Value | None) -> ir.Value | np.ndarray | None:
    if value is None:
        return None
    if (values := constant(value)) is None:
        return framing.image(site, value)
    return values.reshape(()) if values.size == 1 else framing.stored(values, site.result_shape)


def _concat(site: Site) -> ir.Value | None:
    shape, channels = site.result_shape, _channel_axis(site)
    axis = attribute(site.node, "axis") % len(shape)
    if _is_framed(site, channels):
        return None
    framing, parts = Framing.apart(shape, axis, channels), list[ir.Value | np.ndarray]()
    for value in filter(None, site.node.inputs):
        values = constant(value)
        parts.append(framing.image(site, value) if values is None else framing.stored(values, values.shape))
    return framing.back(site, _again(site, *parts, axis=framing.axis_of(axis)), shape)


def _pad(site: Site) -> ir.Value | None:
    pads, channels = parameter(site.node, 1), _channel_axis(site)
    if pads is None or _is_framed(site, channels) or variables(site.node) != [site.x]:
        return None
    padded = np.flatnonzero(pads.reshape(2, -1).any(0)).tolist()
    framing = Framing.apart(site.shape, padded[0], channels)
    if channels is not None and is_image(site.x):
        rows, columns = ([axis] for axis in (1, 2, 3) if axis != channels)
        framing = Framing(([0, channels], rows, columns))
    elif len(padded) > 1:
        raise Declined("it pads several axes of a tensor that is no image")
    moved = np.zeros((2, 4), np.int64)
    moved[:, list(map(framing.axis_of, padded))] = pads.reshape(2, -1)[:, padded]
    image = _again(site, framing.image(site, site.x), moved.ravel(), *site.node.inputs[2:3])
    return framing.back(site, image, site.result_shape)


def _softmax(site: Site) -> ir.Value | None:
    rank = len(site.shape)
    if is_image(site.x) or attribute(site.node, "axis", -1) % rank != rank - 1:
        return None
    framing = Framing.in_order(rank)
    return framing.back(site, _again(site, framing.image(site, site.x), axis=-1), site.shape)


def _batch_norm(site: Site) -> ir.Value | None:
    if is_image(site.x) or len(site.shape) < 3 or variables(site.node) != [site.x]:
        return None
    framing = Framing.with_channels(site.shape, [1])
    return framing.back(site, _again(site, framing.image(site, site.x), *site.node.inputs[1:]), site.shape)
