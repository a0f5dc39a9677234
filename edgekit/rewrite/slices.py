"""Slices, splits, joins and SpaceToDepth."""

from dataclasses import replace

import numpy as np
import onnx_ir as ir

from edgekit.graph.nodes import (
    attribute,
    data,
    is_image,
    is_static,
    op_of,
    parameter,
    shape_of,
    size_of,
    slices_of,
    variables,
)
from edgekit.rewrite.convolutions import Conv, convolve, subsample
from edgekit.rewrite.dense import mixed
from edgekit.rewrite.site import Declined, Site
from edgekit.rewrite.views import Framing, View
from edgekit.tensors import Array
from edgekit.tidl.offload.operators import MOST_JOINED


def space_to_depth(site: Site) -> ir.Value | None:
    """As a convolution that picks each pixel of a block. A convolution after it takes that in."""
    follower = Conv.of(site.node) if op_of(site.node) == "Conv" else None
    node = site.x.producer() if op_of(site.node) == "Conv" else site.node
    if node is None or (found := _blocks(node)) is None:
        return None
    source, size, offsets = found
    channels = shape_of(source)[1]
    picks: Array = np.zeros((len(offsets), channels, channels, size, size), np.float32)
    for index, (row, column) in enumerate(offsets):
        picks[index, :, :, row, column] = np.eye(channels)
    picks = picks.reshape(-1, channels, size, size)
    if node is site.node:
        return convolve(site, source, Conv(picks, strides=(size, size)))
    if follower is None or (follower.group, follower.strides, follower.dilations) != (1, (1, 1), (1, 1)):
        return None
    outputs, _, height, width = follower.weights.shape
    weights = np.einsum("omuv,miyx->oiuyvx", follower.weights, picks).reshape(
        outputs, channels, height * size, width * size
    )
    merged = replace(
        follower, weights=weights, strides=(size, size), pads=tuple(size * p for p in follower.pads)
    )
    # Beyond 7 taps it would have to run at stride 1.
    return convolve(site, source, merged) if max(weights.shape[2:]) <= 7 else None


def strided_slice(site: Site) -> ir.Value | None:
    if not site.is_stuck:
        return None
    if len(site.shape) != 4 or (found := _selection(site.node.outputs[0])) is None:
        return None
    value, ranges = found
    if any(len(kept) == 0 or kept.step < 1 for kept in ranges) or ranges[0].step != 1 or ranges[1].step != 1:
        return None
    for axis, kept in enumerate(ranges):
        value = site.cropped(value, axis, kept[0], min(kept[-1] + kept.step, shape_of(value)[axis]))
    return subsample(site, value, [kept.step for kept in ranges[2:]])


def split_as_slices(site: Site) -> list[ir.Value] | None:
    if not site.is_stuck or not is_image(site.x):
        return None
    axis = attribute(site.node, "axis", 0)
    ends = np.cumsum([shape_of(part)[axis] for part in site.node.outputs]).tolist()
    return [site.cropped(site.x, axis, start, end) for start, end in zip([0, *ends], ends, strict=False)]


def as_picks(site: Site) -> list[ir.Value] | None:
    """A Slice, Split or Gather of any rank and layout."""
    node, op, shape = site.node, op_of(site.node), site.shape
    if variables(node) != [site.x]:
        raise Declined("it needs stored indices")
    axis = attribute(node, "axis", 0) % len(shape)
    if op == "Gather":
        return [
            site.reshaped(
                _taken(site, site.x, axis, parameter(node, 1).ravel() % shape[axis]), site.result_shape
            )
        ]
    view = View.of(site.x)
    if not site.is_stuck and view.channel_axis in (None, 1) and is_image(site.x):
        return None
    if op == "Split":
        ends = np.cumsum([shape_of(part)[axis] for part in node.outputs])
        return [_taken(site, site.x, axis, part) for part in np.split(np.arange(shape[axis]), ends[:-1])]
    value = site.x
    for axis, part in enumerate(slices_of(node)):
        value = _taken(site, value, axis, np.arange(shape[axis])[part])
    return [value]


def _taken(site: Site, x: ir.Value, axis: int, indices: Array) -> ir.Value:
    shape, view = shape_of(x), View.of(x)
    if not indices.size:
        raise Declined("it is empty")
    if np.array_equal(indices, np.arange(shape[axis])):
        return x
    if view.source is not x and (found := view.channels_behind(axis, indices)):
        channels, rest = found
        node = view.source.producer()
        conv = Conv.of(node) if node is not None and op_of(node) == "Conv" else None
        if node is None or conv is None or conv.group > 1:
            return rest.write(site, picked(site, view.source, 1, channels))
        # As for queries, keys and values, which then get a range each.
        own = replace(
            conv, weights=conv.weights[channels], bias=None if conv.bias is None else conv.bias[channels]
        )
        return rest.write(site, own.write(site, data(node)))
    framing = Framing.apart(shape, axis, view.channel_axis)
    image = picked(site, framing.image(site, x), framing.axis_of(axis), indices)
    return framing.back(site, image, (*shape[:axis], len(indices), *shape[axis + 1 :]))


def picked(site: Site, x: ir.Value, axis: int, indices: Array) -> ir.Value:
    """Some channels, rows or columns of an image: as joined slices if those are few, else by a matrix."""
    runs = np.split(indices, np.flatnonzero(np.diff(indices) != 1) + 1)
    if len(runs) > (2 if axis == 1 else MOST_JOINED):
        site.require_worth(size_of(x) * len(indices))
        return mixed(site, x, axis, np.eye(shape_of(x)[axis], dtype=np.float32)[indices])
    parts = [site.cropped(x, axis, int(run[0]), int(run[-1]) + 1) for run in runs]
    return site.editor.add("Concat", *parts, axis=axis) if len(parts) > 1 else parts[0]


def concat_in_steps(site: Site) -> ir.Value | None:
    parts, axis = variables(site.node), attribute(site.node, "axis")
    if len(site.node.inputs) <= MOST_JOINED:
        return None
    if len(parts) != len(site.node.inputs):
        raise Declined("some of its inputs are constants")
    while len(parts) > MOST_JOINED:
        parts[:MOST_JOINED] = [site.editor.add("Concat", *parts[:MOST_JOINED], axis=axis)]
    return site.editor.add("Concat", *parts, axis=axis)


def _selection(value: ir.Value) -> tuple[ir.Value, list[range]] | None:
    """The tensor that a chain of Slices starts from, and the indices kept along each axis."""
    node = value.producer()
    if (
        node is None
        or op_of(node) != "Slice"
        or variables(node) != [node.inputs[0]]
        or not is_static(data(node))
    ):
        return None
    source, ranges = _selection(data(node)) or (data(node), [range(size) for size in shape_of(data(node))])
    return source, [kept[part] for kept, part in zip(ranges, slices_of(node), strict=True)]


def _blocks(node: ir.Node) -> tuple[ir.Value, int, list[tuple[int, int]]] | None:
    """The source, the block size, and the pixel of the block behind each group of output channels."""
    if op_of(node) == "SpaceToDepth":
        size = attribute(node, "blocksize")
        return data(node), size, [divmod(index, size) for index in range(size * size)]
    if op_of(node) != "Concat" or attribute(node, "axis") not in (1, -3) or len(shape_of(data(node))) != 4:
        return None
    parts = [found for value in variables(node) if (found := _selection(value))]
    if len(parts) != len(node.inputs) or any(source is not parts[0][0] for source, _ in parts):
        return None
    source, size = parts[0][0], parts[0][1][2].step
    batch, channels, height, width = shape_of(source)
    offsets = [(ranges[2].start, ranges[3].start) for _, ranges in parts]
    if size < 2 or height % size or width % size or max(map(max, offsets)) >= size:
        return None
    whole = [
        [range(batch), range(channels), range(y, height, size), range(x, width, size)] for y, x in offsets
    ]
    return (source, size, offsets) if whole == [ranges for _, ranges in parts] else None
