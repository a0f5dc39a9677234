"""Layer, instance and group normalization, as the one pattern that TIDL makes a single layer of."""

import math

import numpy as np
import onnx_ir as ir

from edgekit.graph.folding import batch_norm
from edgekit.graph.nodes import attribute, constant, data, op_of, parameter, shape_of, variables
from edgekit.rewrite.site import Declined, Site
from edgekit.rewrite.views import Framing
from edgekit.tensors import Array

_LONGEST_ROW = 65536
_LAST_OPSET = 17


def as_rows(site: Site) -> ir.Value | None:
    """The gain and offset become a layer, in which the quantizer moves outliers to the next weights."""
    node, rank = site.node, len(site.result_shape)
    if op_of(node) == "Div":
        if (found := _spelt_out(node)) is None:
            return None
        (x, axes, epsilon), gain, offset = found, np.ones(()), np.zeros(())
    elif variables(node) != [site.x] or len(node.outputs) > 1:
        raise Declined("it needs a stored gain and offset, and one output")
    else:
        first = 2 if op_of(node) == "InstanceNormalization" else attribute(node, "axis", -1) % rank
        x, axes, epsilon = site.x, list(range(first, rank)), attribute(node, "epsilon", 1e-5)
        gain, offset = parameter(node, 1), parameter(node, 2)
    shape = shape_of(x)
    if site.editor.opset > _LAST_OPSET:
        raise Declined(f"TIDL recognises it up to opset {_LAST_OPSET}, which this model cannot be lowered to")
    if not 1 < (length := math.prod(shape[axis] for axis in axes)) <= _LONGEST_ROW:
        raise Declined(f"it spans {length:,} values; allowed: 2 to {_LONGEST_ROW:,}")

    rows = Framing.with_columns(rank, axes)
    normal = rows.back(site, _normalized(site, rows.image(site, x), epsilon), shape)
    if op_of(node) == "InstanceNormalization":
        gain, offset = (part.reshape(-1, *[1] * (rank - 2)) for part in (gain, offset))
        return _scaled(site, normal, [1], gain, offset)
    if len(axes) == 1:
        return _scaled(site, normal, axes, gain, offset)
    scaled = site.editor.add("Mul", normal, np.asarray(gain, np.float32))
    return site.editor.add("Add", scaled, np.asarray(offset, np.float32))


def _normalized(site: Site, x: ir.Value, epsilon: float) -> ir.Value:
    add = site.editor.add
    x = x if x.producer() else add("Reshape", x, shape_of(x))
    centred = add("Sub", x, add("ReduceMean", x, axes=[-1]))
    variance = add("ReduceMean", add("Pow", centred, np.array(2, np.float32)), axes=[-1])
    return add("Div", centred, add("Sqrt", add("Add", variance, np.array(epsilon, np.float32))))


def _scaled(site: Site, x: ir.Value, channels: list[int], gain: Array, offset: Array) -> ir.Value:
    shape = shape_of(x)
    framing, count = Framing.with_channels(shape, channels), shape[channels[0]]
    gain, offset = (np.broadcast_to(part.ravel(), count) for part in (gain, offset))
    return framing.back(site, batch_norm(site.editor, framing.image(site, x), gain, offset), shape)


def _spelt_out(result: ir.Node) -> tuple[ir.Value, list[int], float] | None:
    """The x, axes and epsilon of (x - mean) / sqrt(variance + epsilon), as exporters write it."""
    centred, floored = _maker(data(result), "Sub"), _behind(data(result, 1), "Sqrt")
    if centred is None or (total := _maker(floored, "Add")) is None or len(variables(total)) != 1:
        return None
    x, [variance] = data(centred), variables(total)
    epsilon = next(values for value in total.inputs if (values := constant(value)) is not None)
    means = [_maker(value, "ReduceMean") for value in (data(centred, 1), variance)]
    first, second = means
    if first is None or second is None or epsilon.size > 1 or data(first) is not x:
        return None
    axes = _kept_axes(first)
    deviation = _maker(_squared(data(second)), "Sub")
    is_same = deviation is not None and list(deviation.inputs) == list(centred.inputs)
    return (x, axes, epsilon.item()) if is_same and axes and axes == _kept_axes(second) else None


def _maker(value: ir.Value | None, op: str) -> ir.Node | None:
    node = value.producer() if value else None
    return node if op_of(node) == op else None


def _behind(value: ir.Value, op: str) -> ir.Value | None:
    node = _maker(value, op)
    return data(node) if node else None


def _squared(value: ir.Value) -> ir.Value | None:
    if node := _maker(value, "Pow"):
        return data(node) if np.all(parameter(node, 1) == 2) else None
    node = _maker(value, "Mul")
    return data(node) if node and data(node) is data(node, 1) else None


def _kept_axes(mean: ir.Node) -> list[int]:
    axes = attribute(mean, "axes") or parameter(mean, 1, [])
    rank = len(shape_of(data(mean)))
    return sorted(int(axis) % rank for axis in axes) if attribute(mean, "keepdims", 1) else []
