"""Means, sums and extremes along any axes."""

import math

import numpy as np
import onnx_ir as ir

from edgekit.graph.folding import batch_norm
from edgekit.graph.nodes import attribute, op_of, parameter, shape_of, variables
from edgekit.rewrite.convolutions import Conv
from edgekit.rewrite.pools import global_average, global_max
from edgekit.rewrite.site import Declined, Site
from edgekit.rewrite.views import Framing

_MOST_POOLED_CHANNELS = 4096


def supported_reduction(site: Site) -> ir.Value | None:
    node, op, shape = site.node, op_of(site.node), site.shape
    stated = attribute(node, "axes") or parameter(node, 1, [])
    if variables(node) != [site.x] or (not len(stated) and attribute(node, "noop_with_empty_axes")):
        raise Declined("it needs stored axes")
    axes = sorted(int(axis) % len(shape) for axis in stated) or list(range(len(shape)))
    kept = [axis for axis in range(len(shape)) if axis not in axes]
    count, left = (math.prod(shape[axis] for axis in side) for side in (axes, kept))
    is_spatial = len(shape) == 4 and axes in ([2, 3], [1, 2], [2], [3]) and op in ("ReduceMean", "ReduceMax")
    if not (is_spatial or site.splits):
        return None
    x = site.x
    if op == "ReduceL2":
        x = site.editor.add("Pow", x, np.array(2, np.float32))
    if count == 1:
        value = x
    elif left > _MOST_POOLED_CHANNELS or (axes == [1] and len(shape) == 4):
        value = _across_channels(site, Framing.with_channels(shape, axes).image(site, x))
    else:
        value = _pooled(site, Framing((kept, axes[:-1], axes[-1:])).image(site, x))
    if op == "ReduceL2":
        value = site.editor.add("Sqrt", value)
    return site.reshaped(value, site.result_shape)


def _pooled(site: Site, x: ir.Value) -> ir.Value:
    _, channels, *size = shape_of(x)

    def times(value: ir.Value, gain: float) -> ir.Value:
        return batch_norm(site.editor, value, np.full(channels, gain), np.zeros(channels))

    match op_of(site.node):
        case "ReduceMean":
            return global_average(site, x)
        case "ReduceMax":
            return global_max(site, x)
        case "ReduceMin":
            return times(global_max(site, times(x, -1)), -1)
    return times(global_average(site, x), math.prod(size))


def _across_channels(site: Site, x: ir.Value) -> ir.Value:
    op, channels = op_of(site.node), shape_of(x)[1]
    if op not in ("ReduceMax", "ReduceMin"):
        return Conv(np.full((1, channels, 1, 1), 1 / channels if op == "ReduceMean" else 1.0)).write(site, x)
    while (channels := shape_of(x)[1]) > 1:
        halves = site.cropped(x, 1, 0, -(-channels // 2)), site.cropped(x, 1, channels // 2, channels)
        x = site.editor.add(op.removeprefix("Reduce"), *halves)
    return x
