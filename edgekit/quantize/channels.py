"""Which channels must share a scale, if a graph is to compute the same results with rescaled tensors.

A tensor divided by s per channel needs a producer and consumers that absorb s in their weights.
"""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from edgekit.graph.nodes import RESHAPES, attribute, slices_of
from edgekit.tensors import Array
from edgekit.tidl.layers import Kind, Layer, Network

SIGMOID_FLAT = 8  # in 8 bits
_IN_TRUE_UNITS = (Kind.ARM, Kind.TABLE, Kind.SOFTMAX, Kind.INDEX, Kind.NORM, Kind.PRODUCT)


def channel_axis(shape: tuple[int, ...]) -> int:
    return 1 if len(shape) == 4 else len(shape) - 1


def channel_count(network: Network, tensor: str) -> int:
    shape = network.shape(tensor)
    return max(shape[channel_axis(shape)], 1) if shape else 1


def by_channel(values: Array) -> Array:
    """As a matrix of channels by positions; a view for the usual batch of one."""
    values = np.atleast_1d(values)
    axis = channel_axis(values.shape)
    return np.moveaxis(values, axis, 0).reshape(values.shape[axis], -1)


def has_weights(layer: Layer) -> bool:
    """Whether the layer has stored parameters that can absorb a scale."""
    return layer.kind is Kind.CONV or (layer.op == "BatchNormalization" and layer.kind is Kind.SCALE)


def is_gate(network: Network, layer: Layer) -> bool:
    """A multiplier that only a Sigmoid reads, pinned where that has gone flat."""
    readers = [reader.op for reader in network.consumers[layer.output]]
    is_flat = layer.bounds[0] <= -SIGMOID_FLAT and layer.pin is not None
    return layer.kind is Kind.SCALE and is_flat and readers == ["Sigmoid"]


def channel_sources(network: Network, layer: Layer) -> list[Array] | None:
    """For each output, the channel of the first input that each of its channels comes from."""
    before, after = network.shape(layer.inputs[0]), network.shape(layer.output)
    channels = np.arange(channel_count(network, layer.inputs[0]))
    if layer.op in RESHAPES:
        if (
            len(before) in (2, 4)
            and len(after) in (2, 4)
            and before[0] == after[0]
            and after[1] % before[1] == 0
        ):
            return [channels.repeat(after[1] // before[1])]
        return None
    if layer.op == "Slice":
        return [channels[slices_of(layer.node)[1]]]
    if layer.op == "Split" and attribute(layer.node, "axis", 0) % 4 == 1:
        return np.split(channels, np.cumsum([network.shape(name)[1] for name in layer.outputs[:-1]]))
    return None if layer.op in ("Transpose", "DepthToSpace") else [channels] * len(layer.outputs)


def joins_channels(network: Network, layer: Layer) -> bool:
    shape = network.shape(layer.output)
    return layer.kind is Kind.CONCAT and attribute(layer.node, "axis") % len(shape) == channel_axis(shape)


@dataclass
class Ties:
    variables: dict[str, Array]  # per tensor: the index of each channel's scale
    held: Array  # per scale: the value that it must have, or NaN
    least: Array  # per scale: below this, a fixed Clip would cut into the channel

    def hold(self, tensor: str, values: Array | float, channels: Array | slice = slice(None)) -> bool:
        """Fix some channels' scales, unless that contradicts an earlier hold."""
        indices, trial = self.variables[tensor][channels], self.held.copy()
        trial[indices] = values
        was_held = ~np.isnan(self.held)
        if not np.allclose(trial[indices], values) or not np.allclose(trial[was_held], self.held[was_held]):
            return False
        self.held = trial
        return True

    def scales(self, free: Array | float = 1.0) -> dict[str, Array]:
        values = np.where(np.isnan(self.held), free, self.held)
        return {name: values[indices] for name, indices in self.variables.items()}


class _Unions:
    def __init__(self) -> None:
        self._parents: list[int] = []

    def fresh(self, count: int) -> Array:
        start = len(self._parents)
        self._parents += range(start, start + count)
        return np.arange(start, start + count)

    def root(self, index: int) -> int:
        while self._parents[index] != index:
            self._parents[index] = index = self._parents[self._parents[index]]
        return index

    def join(self, first: Array, second: Array) -> None:
        for a, b in np.broadcast(first, second):
            self._parents[self.root(int(a))] = self.root(int(b))

    def labels(self) -> Array:
        return np.unique([self.root(index) for index in range(len(self._parents))], return_inverse=True)[1]


def tie_channels(network: Network, gated: Collection[Layer] = ()) -> Ties:
    """Scales pass through the activations in `gated`, whose gates will get a multiplier of their own."""
    unions = _Unions()
    ids = {name: unions.fresh(channel_count(network, name)) for name in network.inputs}
    held = [*network.inputs, *network.outputs]
    for layer in network.layers:
        ids.update({name: unions.fresh(channel_count(network, name)) for name in layer.outputs})
        out = ids[layer.output]
        if has_weights(layer):
            continue
        if (layer.kind in _IN_TRUE_UNITS or layer.has_stored_operand) and layer not in gated:
            held += [*layer.inputs, *layer.outputs]
        elif joins_channels(network, layer):
            unions.join(out, np.concatenate([ids[name] for name in layer.inputs]))
        elif layer.kind in (Kind.ADD, Kind.CONCAT, Kind.EXTREME):
            for name in layer.inputs:
                unions.join(out, ids[name])
        elif layer.kind is Kind.MUL:
            carrier, factor = sorted(layer.inputs, key=lambda name: _is_squashed(network, name))
            unions.join(out, ids[carrier])
            held.append(factor)
        elif (sources := channel_sources(network, layer)) is not None:
            for name, source in zip(layer.outputs, sources, strict=True):
                unions.join(ids[name], ids[layer.inputs[0]][source])
        else:
            unions.join(out[:1], np.concatenate([out, ids[layer.inputs[0]]]))
    labels = unions.labels()
    variables, count = {name: labels[indices] for name, indices in ids.items()}, labels.max() + 1
    ties = Ties(variables, np.full(count, np.nan), np.zeros(count))
    for name in held:
        ties.held[ties.variables[name]] = 1.0
    return ties


def connected_scales(ties: Ties) -> Array:
    """A label per scale, shared by all scales that meet in some tensor."""
    unions = _Unions()
    unions.fresh(len(ties.held))
    for indices in ties.variables.values():
        unions.join(indices[:1], indices)
    return unions.labels()


def _is_squashed(network: Network, tensor: str) -> bool:
    layer = network.producers[tensor]
    return layer.op in ("Sigmoid", "HardSigmoid", "Tanh", "Softmax") and not layer.is_swish
