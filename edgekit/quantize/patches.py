"""Samples of what a weighted layer reads and writes, so that it can be fitted as a linear map."""

import numpy as np

from edgekit.bundle import Array
from edgekit.graph.nodes import attribute
from edgekit.quantize.channels import by_channel
from edgekit.tidl.layers import Kind, Layer


def positions(total: int, wanted: int, seed: int) -> Array:
    """One position from each of `wanted` equal stretches, or all of them."""
    if total <= wanted:
        return np.arange(total)
    jitter = np.random.default_rng(seed).random(wanted)
    return ((np.arange(wanted) + jitter) * (total / wanted)).astype(np.int64)


def patches(layer: Layer, source: Array, output_shape: tuple[int, ...], chosen: Array) -> Array:
    """The inputs behind each chosen output position, as [channels x taps, positions]."""
    flat = by_channel(source)
    if layer.kind is Kind.SCALE or source.ndim != 4:
        return flat.take(chosen, axis=1)
    image, row, column = np.unravel_index(chosen, (output_shape[0], *output_shape[2:]))
    (rows, row_inside), (columns, column_inside) = (
        _taps(layer, axis, at, source.shape[2 + axis]) for axis, at in enumerate((row, column))
    )
    inside = (row_inside[:, None] & column_inside[None]).reshape(-1, len(chosen))
    index = ((image * source.shape[2] + rows[:, None]) * source.shape[3] + columns[None]).reshape(
        inside.shape
    )
    gathered: Array = flat.take(index * inside, axis=1)
    if not inside.all():
        gathered *= inside
    return gathered.reshape(-1, len(chosen))


def _taps(layer: Layer, axis: int, at: Array, size: int) -> tuple[Array, Array]:
    """Along one axis: the input coordinate of each tap, and whether it lies in the image."""
    kernel, stride, pad = (attribute(layer.node, name)[axis] for name in ("kernel_shape", "strides", "pads"))
    offsets = np.arange(kernel)[:, None] * attribute(layer.node, "dilations", [1, 1])[axis]
    if layer.op == "ConvTranspose":
        coordinates, between = np.divmod(at + pad - offsets, stride)
    else:
        coordinates, between = at * stride - pad + offsets, np.zeros(1, int)
    return coordinates, (coordinates >= 0) & (coordinates < size) & (between == 0)
