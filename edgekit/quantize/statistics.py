"""What each channel does in float, and samples of what each weighted layer reads and writes."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from edgekit.data.frames import spaced
from edgekit.graph.nodes import attribute
from edgekit.graph.session import in_parallel
from edgekit.progress import tracked
from edgekit.quantize.channels import by_channel
from edgekit.quantize.propagation import FloatLayer, float_exits
from edgekit.tensors import Array, Feed
from edgekit.tidl.layers import STEEP, Kind, Layer, Network
from edgekit.tidl.simulate.calibration import not_finite

_SAMPLES = 400  # per channel, over all frames
_PROBED_FRAMES = 2
_NO_SHARE = 6  # the log of a sum over its negligible part


@lru_cache(1024)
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


@dataclass(frozen=True)
class Channels:
    highs: Array  # [frames, channels]
    lows: Array
    samples: Array  # [channels, samples]


@dataclass(frozen=True)
class Reach:
    """What unit noise on one input of a probed layer does to one of its outputs."""

    noise: Array  # per channel of the output, as a mean square
    share: float  # the squared change over the energy of the values that it touches


@dataclass(frozen=True)
class Statistics:
    tensors: dict[str, Channels]
    reaches: dict[tuple[str, str], list[Reach]]  # by input and output, per probed frame
    exits: Feed  # on a frame that is not measured


def is_probed(layer: Layer) -> bool:
    """Whether its gains do not follow from what each channel does by itself."""
    return layer.kind in (Kind.ARM, Kind.NORM, Kind.PRODUCT) or layer.op in STEEP


def collect(network: Network, frames: Sequence[Feed], unseen: Feed | None = None) -> Statistics:
    kernels = {layer: FloatLayer(network, layer) for layer in network.layers}
    on_chip = [layer for layer in network.layers if layer.kind not in (Kind.ARM, Kind.INDEX)]
    watched = {name for layer in on_chip for name in layer.outputs}
    readers = Counter(name for layer in network.layers for name in layer.inputs)
    probed = spaced(range(len(frames)), _PROBED_FRAMES)
    reaches: dict[int, dict[tuple[str, str], Reach]] = {index: {} for index in probed}

    def run(index: int) -> dict[str, tuple[Array, Array, Array]]:
        values, left, seen = dict(frames[index]), readers.copy(), {}
        for layer, kernel in kernels.items():
            inputs = [values[name] for name in layer.inputs]
            values.update(zip(layer.outputs, kernel(inputs), strict=True))
            if is_probed(layer) and index in probed:
                reaches[index] |= _probe(
                    layer, kernel, inputs, [values[name] for name in layer.outputs], watched
                )
            for name in watched.intersection(layer.outputs):
                rows = by_channel(_as_read(values[name], network.consumers[name], name in network.outputs))
                chosen = positions(rows.shape[1], -(-_SAMPLES // len(frames)), index)
                highs, lows = _extremes(rows, is_unsigned=layer.bounds[0] == 0)
                seen[name] = (highs, lows, rows.take(chosen, axis=1))
            left.subtract(layer.inputs)
            for name in [name for name in {*layer.inputs, *layer.outputs} if not left[name]]:
                del values[name]
        return seen

    runs = _stacked(
        tracked(in_parallel(run, range(len(frames))), "Measuring tensors", len(frames)), len(frames)
    )
    tensors = {}
    for name in (name for layer in on_chip for name in layer.outputs):
        highs, lows, samples = runs.pop(name)
        if not np.isfinite([highs, lows]).all():
            raise not_finite(network.origin(name))
        tensors[name] = Channels(
            highs.astype(np.float64), lows.astype(np.float64), np.concatenate(samples, 1)
        )
    pairs = dict.fromkeys(pair for found in reaches.values() for pair in found)
    by_pair = {pair: [r[pair] for r in reaches.values() if pair in r] for pair in pairs}
    return Statistics(tensors, by_pair, float_exits(network, kernels, unseen) if unseen else {})


def _extremes(rows: Array, *, is_unsigned: bool) -> tuple[Array, Array]:
    starts = np.arange(0, rows.size, rows.shape[1])  # `max` is slow on short rows
    highs = np.maximum.reduceat(rows.ravel(), starts)
    return highs, np.zeros_like(highs) if is_unsigned else np.minimum.reduceat(rows.ravel(), starts)


def _as_read(values: Array, readers: Sequence[Layer], is_output: bool) -> Array:
    """To a Softmax, all values far below the largest of their row are alike. They need no range."""
    if is_output or [reader.kind for reader in readers] != [Kind.SOFTMAX]:
        return values
    axis = attribute(readers[0].node, "axis", -1)
    margin = np.float32(np.log(values.shape[axis]) + _NO_SHARE)
    return np.asarray(np.maximum(values, values.max(axis, keepdims=True) - margin))


def _stacked(runs: Iterable[Mapping[str, Sequence[Array]]], count: int) -> dict[str, list[Array]]:
    """Copies as it goes. Small arrays kept between a worker's large ones stop the heap from reusing those."""
    stacks: dict[str, list[Array]] = {}
    for index, seen in enumerate(runs):
        for name, parts in seen.items():
            if index == 0:
                stacks[name] = [np.empty((count, *part.shape), part.dtype) for part in parts]
            for stack, part in zip(stacks[name], parts, strict=True):
                stack[index] = part
    return stacks


def _probe(
    layer: Layer, kernel: FloatLayer, inputs: list[Array], outputs: list[Array], watched: set[str]
) -> dict[tuple[str, str], Reach]:
    """Measures the gains by disturbing each input."""
    found = {}
    for index, name in enumerate(layer.inputs):
        if name not in watched or not (size := 0.01 * float(inputs[index].std(dtype=np.float64))):
            continue
        signs = 2 * np.random.default_rng(index).integers(0, 2, inputs[index].shape, np.int8) - 1
        disturbed = kernel([*inputs[:index], inputs[index] + signs * np.float32(size), *inputs[index + 1 :]])
        for output, before, after in zip(layer.outputs, outputs, disturbed, strict=True):
            if before.shape == after.shape and before.dtype.kind == "f" and before.size:
                change = np.nan_to_num(np.square((after - before) / size, dtype=np.float64), posinf=0)
                energy = float(np.square(before[change > 0], dtype=np.float64).sum())
                found[name, output] = Reach(
                    by_channel(change).mean(1), float(change.sum()) / energy if energy else 0
                )
    return found
