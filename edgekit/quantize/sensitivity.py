"""How much noise in each channel shows at the model's outputs, and the range that each channel needs.

Going backwards from 1 / energy at each output: through weights by their squares, through an activation by
its mean squared slope, and summed over readers.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from edgekit.quantize.activations import Activation, activation_of, arm_activation, sigmoid, squared_slopes
from edgekit.quantize.channels import by_channel, channel_count, channel_sources, has_weights, joins_channels
from edgekit.quantize.handoff import matrix_of
from edgekit.quantize.statistics import Channels, Statistics, is_probed
from edgekit.rewrite.logits import SEAM, holds_near_logits
from edgekit.tensors import Array
from edgekit.tidl.layers import UNBOUNDED, Kind, Layer, Network
from edgekit.tidl.simulate.arithmetic import pool_window

_BALANCED_SIZE, _ROOMS = 300, (0.6, 3.0)  # a channel of that size gets just the largest peak that was seen
_UNSEEN_SIGMAS = 2.3
_POOLING = 0.25  # well below 1, since rounding errors are correlated by the time that they are pooled
_LEAST_ACTIVE = 0.1  # a channel that is quiet on these frames may be busy on others


@dataclass(frozen=True)
class Profile:
    """One tensor, per channel."""

    sensitivity: Array  # the outputs' relative noise per unit of noise made in computing this tensor
    coherent_sensitivity: Array  # likewise for errors of the weights, which pooling does not average away
    reach: Array  # the range that it needs
    variance: Array
    peaks: Array  # [frames, channels], the largest magnitudes
    # Clipping is no small error, so it is judged after the activation that reads the tensor.
    activation: Activation | None
    clip_sensitivity: Array
    scale: Array | float = 1.0  # what the tensor has been divided by since it was measured

    def rescaled(self, scales: Array) -> "Profile":
        return replace(
            self,
            sensitivity=self.sensitivity * scales**2,
            coherent_sensitivity=self.coherent_sensitivity * scales**2,
            reach=self.reach / scales,
            variance=self.variance / scales**2,
            peaks=self.peaks / scales,
            scale=self.scale * scales,
        )

    def activated(self, rows: Array) -> Array:
        assert self.activation is not None
        return self.activation.function(rows * np.reshape(self.scale, (-1, 1)), np.arange(len(rows))[:, None])

    def clipping_cost(self, values: Array, channels: Array, limit: float) -> float:
        scale = self.scale[channels] if isinstance(self.scale, np.ndarray) else self.scale
        true, clipped = values * scale, values.clip(-limit, limit) * scale
        if self.activation is not None:
            true, clipped = (
                self.activation.function(true, channels),
                self.activation.function(clipped, channels),
            )
        return float(np.square(true - clipped) @ self.clip_sensitivity[channels])


def profile(network: Network, statistics: Statistics) -> dict[str, Profile]:
    """By the model's own tensor names."""
    gradients, independent = (_gradients(network, statistics, pooled) for pooled in (0.0, _POOLING))
    spreads = _spreads(network, statistics)
    profiles: dict[str, Profile] = {}
    for name, channels in statistics.tensors.items():
        layer = network.producers[name]
        activation, after = _reader(network, name, channels, gradients)
        # The channels of a result share one range, so each one's peaks speak for all.
        size = max(math.prod(network.shape(name)), 1) / (
            1 if _is_result(network, name) else len(channels.samples)
        )
        profiles.setdefault(
            network.origin(name),
            Profile(
                sensitivity=_floored(independent[name] * _active(layer, channels), 1e-4),
                coherent_sensitivity=_floored(gradients[name] * _active(layer, channels), 1e-4),
                reach=_reach(channels, activation, spreads.get(name, 0.0), size),
                variance=channels.samples.var(1, dtype=np.float64),
                peaks=np.maximum(channels.highs, -channels.lows),
                activation=activation,
                clip_sensitivity=after,
            ),
        )
    return profiles


def plain_profile(frames: Sequence[Array]) -> Profile:
    """For a tensor that arose after the measurements: every channel counts alike, and hardly at all."""
    peaks = np.array([abs(by_channel(frame)).max(1) for frame in frames], np.float64)
    faint = np.full(peaks.shape[1], 1e-30)
    return Profile(faint, faint, peaks.max(0), faint, peaks, None, faint)


def _is_result(network: Network, name: str) -> bool:
    return all(
        reader.kind is Kind.MOVE and all(_is_result(network, moved) for moved in reader.outputs)
        for reader in network.consumers[name]
    )


def _gradients(network: Network, statistics: Statistics, pooled: float) -> dict[str, Array]:
    """An average pool divides the noise by its window to the power of `pooled`."""
    found: dict[str, Array] = defaultdict(lambda: np.zeros(1))
    decided = [
        layer.inputs[0] for layer in network.layers if layer.op == "ArgMax" and layer.kind is Kind.INDEX
    ]
    for name in {*network.outputs, *decided} & statistics.tensors.keys():
        energy = np.square(statistics.tensors[name].samples, dtype=np.float64).mean(1)
        found[name] = np.full(len(energy), 1 / (energy.sum() or 1))
    for layer in reversed(network.layers):
        for name in layer.outputs:
            found[name] = found[name] + np.zeros(channel_count(network, name))
        if layer.kind is not Kind.INDEX:
            for name, gradient in zip(
                layer.inputs, _backwards(network, layer, statistics, found), strict=True
            ):
                count = channel_count(network, name)
                if layer.kind is Kind.AVERAGE:
                    gradient = gradient / pool_window(layer) ** pooled
                found[name] = found[name] + (
                    gradient if len(gradient) == count else np.full(count, gradient.sum() / count)
                )
    return found


def _backwards(
    network: Network, layer: Layer, statistics: Statistics, found: dict[str, Array]
) -> list[Array]:
    """Per input. An array of the wrong length is spread evenly over the input's channels."""
    if is_probed(layer):
        return [_as_probed(network, layer, name, statistics, found) for name in layer.inputs]
    tensors = statistics.tensors
    after = found[layer.output] * _active(layer, tensors[layer.output])
    if has_weights(layer):
        squares = np.square(matrix_of(layer)).sum(3)
        return [(after.reshape(len(squares), 1, -1) @ squares).ravel()]
    if (activation := activation_of(layer)) is not None:
        return [after * squared_slopes(activation, tensors[layer.inputs[0]].samples)]
    if joins_channels(network, layer):
        return np.split(after, np.cumsum([channel_count(network, name) for name in layer.inputs[:-1]]))
    if layer.kind is Kind.MUL and layer.weights is not None:
        return [after * np.square(by_channel(layer.weights), dtype=np.float64).mean(1)]
    if layer.kind is Kind.MUL:
        return [
            after * np.square(tensors[name].samples, dtype=np.float64).mean(1) for name in layer.inputs[::-1]
        ]
    if layer.kind is Kind.MOVE and (sources := channel_sources(network, layer)) is not None:
        count, pairs = channel_count(network, layer.inputs[0]), zip(sources, layer.outputs, strict=True)
        return [np.sum([np.bincount(source, found[name], count) for source, name in pairs], axis=0)]
    if layer.kind is Kind.MOVE:
        return [np.array([sum(found[name].sum() for name in layer.outputs)])]
    if layer.kind is Kind.SOFTMAX:
        p = tensors[layer.output].samples
        return [2 * after * np.square(p * (1 - p), dtype=np.float64).mean(1)]
    return [after / len(layer.inputs) if layer.kind is Kind.CONCAT else after] * len(layer.inputs)


def _as_probed(
    network: Network, layer: Layer, name: str, statistics: Statistics, found: dict[str, Array]
) -> Array:
    """In a model's output, each input's part counts as an output of its own: scores beside boxes, say."""
    total, channels = 0.0, statistics.tensors.get(name)
    for output in layer.outputs:
        if reaches := statistics.reaches.get((name, output)):
            total += float(np.mean([(found[output] * reach.noise).sum() for reach in reaches]))
            if layer.kind is Kind.ARM and output in network.outputs:
                total += float(np.mean([reach.share for reach in reaches]))
    if channels is not None and any(holds_near_logits(node, name) for node in layer.nodes):
        scores = sigmoid(channels.samples.astype(np.float64) - SEAM)
        total += float(np.square(scores * (1 - scores)).sum() / np.square(scores).sum())
    if not total and channels is not None:  # it feeds only decisions, such as an ArgMax
        total = 1 / (float(np.square(channels.samples, dtype=np.float64).mean()) or 1)
    return np.array([total])


def _reader(
    network: Network, name: str, channels: Channels, gradients: dict[str, Array]
) -> tuple[Activation | None, Array]:
    """The activation that alone reads a tensor, and the sensitivity of its result."""
    readers = network.consumers[name]
    if len(readers) == 1 and name not in network.outputs:
        if (activation := activation_of(readers[0])) is not None:
            return activation, gradients[readers[0].output]
        if readers[0].kind is Kind.ARM and (activation := arm_activation(readers[0], name)) is not None:
            return activation, gradients[name] / max(
                squared_slopes(activation, channels.samples).mean(), 1e-12
            )
    return None, gradients[name]


def _active(layer: Layer, channels: Channels) -> Array | float:
    """The share of values that a merged Relu lets through. Its zeros are exact."""
    return 1.0 if layer.bounds == UNBOUNDED else np.maximum((channels.samples != 0).mean(1), _LEAST_ACTIVE)


def _reach(channels: Channels, activation: Activation | None, spread: Array | float, size: float) -> Array:
    """`size` is the number of a channel's values in a frame."""
    highs, lows = channels.highs, channels.lows
    if activation is not None:
        highs = np.minimum(highs, activation.highest)
        lows = np.maximum(lows, activation.lowest) * activation.negative_weight
    peaks = np.maximum(highs, -lows).clip(0)
    means = peaks.mean(0)
    # One frame's peak is a small part of a large channel, and all of a pooled one.
    room = np.clip((_BALANCED_SIZE / size) ** (1 / 3), *_ROOMS)
    # The more a channel's peak varies between frames, the less they say about its next one.
    doubt = np.divide(peaks.std(0), means, out=np.ones_like(means), where=means > 0) + 1 / len(peaks)
    unseen = _UNSEEN_SIGMAS * room * np.minimum(1.5 * doubt, 1) * spread
    needed = np.maximum(means + room * (peaks.max(0) - means), unseen)
    return np.asarray(needed if activation is None else np.minimum(needed, activation.highest))


def _spreads(network: Network, statistics: Statistics) -> dict[str, Array]:
    """The standard deviation that each channel would have if its layer's inputs varied independently.

    It tells what a channel can do that the frames happened to leave quiet.
    """
    found: dict[str, Array] = {}
    for layer in network.layers:
        if layer.kind is Kind.CONV:
            squares = np.square(matrix_of(layer)).sum(3)
            variances = statistics.tensors[layer.inputs[0]].samples.var(1, dtype=np.float64)
            found[layer.output] = np.sqrt(squares @ variances.reshape(len(squares), -1, 1)).ravel()
        elif layer.kind is Kind.ADD:
            found[layer.output] = reduce(np.maximum, (found.get(name, np.zeros(1)) for name in layer.inputs))
        elif activation_of(layer) is not None and (layer.is_swish or layer.kind is Kind.PRELU):
            found[layer.output] = found.get(layer.inputs[0], np.zeros(1))
    return found


def _floored(values: Array, share: float) -> Array:
    return np.asarray(np.maximum(values, share * values.mean()))
