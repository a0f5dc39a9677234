"""Slices, splits, joins and SpaceToDepth."""

from dataclasses import replace

import numpy as np
import onnx_ir as ir

from edgekit.graph.nodes import attribute, data, is_static, op_of, shape_of, slices_of, variables
from edgekit.rewrite.convolutions import Conv, convolve, subsample
from edgekit.rewrite.site import Declined, Site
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
        raise Declined("it needs a tensor of 4 axes, and stored bounds")
    value, ranges = found
    if any(len(kept) == 0 or kept.step < 1 for kept in ranges) or ranges[0].step != 1 or ranges[1].step != 1:
        raise Declined("it is empty, runs backwards, or has steps along N or C")
    for axis, kept in enumerate(ranges):
        value = site.cropped(value, axis, kept[0], min(kept[-1] + kept.step, shape_of(value)[axis]))
    return subsample(site, value, [kept.step for kept in ranges[2:]])


def split_as_slices(site: Site) -> list[ir.Value] | None:
    if not site.is_stuck:
        return None
    axis = attribute(site.node, "axis", 0)
    ends = np.cumsum([shape_of(part)[axis] for part in site.node.outputs]).tolist()
    return [site.cropped(site.x, axis, start, end) for start, end in zip([0, *ends], ends, strict=False)]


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
