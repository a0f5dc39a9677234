"""Choosing a scale for every channel of the graph at once, to minimise the predicted noise."""

from collections import defaultdict
from collections.abc import Collection, Mapping

import numpy as np

from edgekit.quantize.channels import Ties, connected_scales, tie_channels
from edgekit.quantize.noise import NORM, NoiseModel, Range
from edgekit.quantize.sensitivity import Profile
from edgekit.targets import Sdk
from edgekit.tensors import Array
from edgekit.tidl.layers import Kind, Layer, Network
from edgekit.tidl.lowering import merges_clip
from edgekit.tidl.simulate.arithmetic import is_calibrated, power_above
from edgekit.tidl.simulate.ranges import takes_ranges

_STEPS, _FURTHEST = 22, 9.0  # the largest |log s|
_STEEPNESS, _LONGEST_MOVE, _MOMENTUM = 1.5 * NORM, 0.7, 0.7
_CLIP_ROOM = 1.5  # over the highest value seen
_OFFSETS = np.arange(-8, 8) / 16  # octaves
# The room that a grid should have, relative to the largest weight and bias.
_WEIGHT_ROOM, _BIAS_ROOM = 0.8, 0.9
_INPUT_ROOM, _CALIBRATED_ROOM = 1.05, 1.3  # and relative to the largest frame


def ties_of(network: Network, profiles: Mapping[str, Profile], gated: Collection[Layer] = ()) -> Ties:
    """A Clip such as Relu6 stays where it is, so no channel may be scaled past it.

    One that comes near it keeps its scale, and so does the highest, which fixes the step for all.
    """
    ties = tie_channels(network, gated)
    for layer in network.layers:
        if layer.pin is not None and (profile := profiles.get(layer.output)):
            needed = np.maximum(_CLIP_ROOM * profile.peaks.max(0), profile.reach) / layer.pin
            ties.hold(layer.output, 1.0, needed >= min(needed.max(), 1))
            np.maximum.at(ties.least, ties.variables[layer.output], needed.clip(max=1))
    return ties


def minimise(noise: NoiseModel, ties: Ties, start: Array | None = None, steps: int = _STEPS) -> Array:
    """The logs of the scales. Each moves to where what rises with it would balance what falls."""
    lowest = np.log(ties.least.clip(np.exp(-_FURTHEST)))
    logs, is_free = np.zeros(noise.count) if start is None else start, np.isnan(ties.held)
    moves = np.zeros(noise.count)
    for _ in range(steps if is_free.any() else 0):
        rises, falls = np.log(noise.evaluate(logs)[2] + 1e-300)
        wanted = ((falls - rises) / _STEEPNESS).clip(-_LONGEST_MOVE, _LONGEST_MOVE) * is_free
        moves = (logs + wanted + _MOMENTUM * moves).clip(lowest, _FURTHEST) - logs
        logs = logs + moves
    return logs


def fit_to_powers_of_two(
    noise: NoiseModel, ties: Ties, logs: Array, profiles: Mapping[str, Profile], network: Network, sdk: Sdk
) -> Array:
    """Move each connected set of scales by a part of an octave, so that ranges and weights fill their grids.

    A grid ends at a power of two, and so wastes half a bit on average if nothing is done.
    """
    labels, scales = connected_scales(ties), np.exp(logs)
    of_ranges, of_weights, _ = noise.evaluate(logs)
    # Per set: (noise, log2 of the needed range, the set that multiplies it, the set that divides it).
    terms: dict[int, list[tuple[float, float, int, int]]] = defaultdict(list)
    for term, cost in zip(noise.ranges, of_ranges, strict=True):
        if not term.is_bias and term.layer.pin is None:
            own = int(labels[term.variables[0]])
            needed = _needed(term, scales, profiles[network.origin(term.layer.output)], sdk)
            terms[own].append((cost, np.log2(needed), -1, own))
    for weights, cost in zip(noise.weights, of_weights, strict=True):
        top = (weights.largest * scales[weights.inputs][:, None] / scales[weights.outputs][:, :, None]).max()
        source = noise.ranges[weights.source]
        for_bias = (weights.bias / scales[weights.outputs]).max() / (
            source.reach / scales[source.variables]
        ).max()
        pair = int(labels[weights.inputs[0, 0]]), int(labels[weights.outputs[0, 0]])
        for label in set(pair):
            terms[label].append((cost, np.log2(max(_WEIGHT_ROOM * top, _BIAS_ROOM * for_bias)), *pair))
    offsets = np.zeros(labels.max() + 2)  # the last stays 0
    movable = sorted(set(terms) - set(labels[~np.isnan(ties.held)].tolist()))
    for label in movable * 3:
        costs, sizes, up, down = map(np.array, zip(*terms[label], strict=True))
        offsets[label] = 0
        moved = (
            sizes + offsets[up] - offsets[down] + _OFFSETS[:, None] * ((up == label) * 1 - (down == label))
        )
        offsets[label] = _OFFSETS[np.argmin(4 ** (np.ceil(moved) - moved) @ costs)]
    for term in noise.ranges:  # TIDL never converts an input more finely than 1/128
        label = labels[term.variables[0]]
        if term.layer.kind is Kind.INPUT and label in movable:
            offsets[label] += min(
                np.floor(np.log2((term.reach / scales[term.variables]).max()) - offsets[label]), 0
            )
    return np.asarray(scales * 2 ** offsets[labels])


def _needed(term: Range, scales: Array, profile: Profile, sdk: Sdk) -> float:
    own = scales[term.variables]
    if term.layer.kind is Kind.INPUT:
        return float(_INPUT_ROOM * (profile.peaks / own).max()) or 1.0
    if not takes_ranges(sdk) and is_calibrated(term.layer) and not merges_clip(term.layer, sdk):
        return float(_CALIBRATED_ROOM * (profile.peaks / own).max()) or 1.0  # all the headroom it will get
    return float((term.reach / own).max())


def snap_multipliers(network: Network, ties: Ties, scales: Array) -> Array:
    """Enlarge scales slightly, so that per-channel multipliers lie on their int8 grid."""
    scales, is_locked = scales.copy(), ~np.isnan(ties.held)
    for layer in network.layers:
        if layer.op != "BatchNormalization" or layer.kind is not Kind.SCALE or layer.weights is None:
            continue
        before, after = ties.variables[layer.inputs[0]], ties.variables[layer.output]
        sizes = abs(layer.weights) * scales[before] / scales[after]
        steps = sizes / (power_above(float(sizes.max()) * 128 / 127) / 128)
        by_output = (steps >= 1) & ~is_locked[after] & (before != after)
        # A multiplier far below one step is left to be fitted, with a bias: its gate hardly moves.
        by_input = (steps >= 0.6) & is_locked[after] & ~is_locked[before]
        if len(np.unique(after)) == len(after):
            scales[after[by_output]] *= steps[by_output] / np.floor(steps[by_output])
        if len(np.unique(before)) == len(before):
            scales[before[by_input]] *= np.ceil(steps[by_input]) / steps[by_input]
        is_locked[before] = is_locked[after] = True
    return scales
