"""The noise that rounding adds at the outputs, predicted as a function of the channels' scales."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from edgekit.graph.nodes import attribute
from edgekit.quantize.channels import Ties, has_weights
from edgekit.quantize.handoff import matrix_of
from edgekit.quantize.sensitivity import Profile
from edgekit.tensors import Array
from edgekit.tidl.layers import Kind, Layer, Network
from edgekit.tidl.simulate.arithmetic import Precision, signs
from edgekit.tidl.simulate.precision import NARROW

NORM = 16  # stands in for the maximum, and makes the noise smooth and convex in the log of the scales
# How much of a full rounding each kind of layer adds. The rest add one, and moves none.
_ROUNDINGS = {Kind.MOVE: 0.0, Kind.CONCAT: 0.5, Kind.PRELU: 0.5}
# What is left of the weights' noise once each rounding error has been passed on to other weights.
_DENSE, _DEPTHWISE, _BIAS = 0.3, 0.7, 0.3
_SPATIAL, _STEM = 0.15, 0.05
_BIAS_ROOM = 0.4  # the largest bias, in units of the input's range times the largest weight


@dataclass(frozen=True)
class Range:
    """A tensor or a bias: factor x (max reach / s)^2 x sum of sensitivity x s^2."""

    layer: Layer
    is_bias: bool
    variables: Array
    reach: Array
    sensitivity: Array
    factor: float


@dataclass(frozen=True)
class Weights:
    """Noise: factor x (max |w| s_in / s_out)^2 x sum of sensitivity s_out^2 x variance / s_in^2."""

    layer: Layer
    source: int  # the Range of its input
    inputs: Array  # [groups, inputs], the variables
    outputs: Array  # [groups, outputs]
    largest: Array  # [groups, outputs, inputs], over the taps
    bias: Array  # [groups, outputs], as the weight that it would take to make room for it
    variance: Array
    sensitivity: Array
    factor: float


class NoiseModel:
    def __init__(
        self,
        network: Network,
        profiles: Mapping[str, Profile],
        ties: Ties,
        precisions: Mapping[Layer, Precision],
    ) -> None:
        self.count = len(ties.held)
        self.ranges: list[Range] = []
        self.weights: list[Weights] = []
        self._network, self._profiles, self._ties = network, profiles, ties
        self._range_of: dict[str, int] = {}
        signed = signs(network)
        for layer in (layer for layer in network.layers if layer.kind not in (Kind.ARM, Kind.INDEX)):
            if network.origin(layer.output) in profiles:
                self._add(layer, signed[layer.output], precisions.get(layer, NARROW))
        self._starts = np.cumsum([0, *(len(term.variables) for term in self.ranges[:-1])])
        self._term = np.repeat(np.arange(len(self.ranges)), [len(term.variables) for term in self.ranges])
        self._variables = np.concatenate([term.variables for term in self.ranges])
        self._log_reach = np.log(np.concatenate([term.reach for term in self.ranges]))
        self._sensitivity = np.concatenate([term.sensitivity for term in self.ranges])
        self._factors = np.array([term.factor for term in self.ranges])
        self._tops = [term.largest.max() for term in self.weights]
        self._powers = [_to_the_norm(term.largest / term.largest.max()) for term in self.weights]

    def _add(self, layer: Layer, signed: bool, precision: Precision) -> None:
        is_pixels = layer.kind is Kind.INPUT and bool(layer.nodes)
        rounding = (
            0.0 if is_pixels else _ROUNDINGS.get(layer.kind, 1.0) / 12 / 4.0 ** (precision.output - signed)
        )
        if layer.kind is Kind.SOFTMAX:  # a row's small values are all lost, so their errors add up
            rounding *= max(self._network.shape(layer.output)[attribute(layer.node, "axis", -1)] / 4, 1)
        for name in layer.outputs:
            own = self._profiles[self._network.origin(name)]
            self._range_of[name] = len(self.ranges)
            self.ranges.append(
                Range(layer, False, self._ties.variables[name], _alive(own.reach), own.sensitivity, rounding)
            )
        if not has_weights(layer) or layer.inputs[0] not in self._range_of:
            return
        source, matrix = self._profiles[self._network.origin(layer.inputs[0])], matrix_of(layer)
        groups, _, inputs, taps = matrix.shape
        variables, step_noise = self._ties.variables[layer.output], 1 / 12 / 4.0 ** (precision.inner - 1)
        bias = np.zeros(len(variables)) if layer.bias is None else abs(layer.bias).astype(np.float64)
        if bias.any():
            self.ranges.append(
                Range(
                    layer,
                    True,
                    variables,
                    bias.clip(1e-9 * bias.max()),
                    own.coherent_sensitivity,
                    _BIAS * step_noise,
                )
            )
        if layer.op == "ConvTranspose":
            taps = max(taps // int(np.prod(attribute(layer.node, "strides"))), 1)
        if (largest := abs(matrix).max(3).astype(np.float64)).any():
            self.weights.append(
                Weights(
                    layer,
                    self._range_of[layer.inputs[0]],
                    self._ties.variables[layer.inputs[0]].reshape(groups, -1),
                    variables.reshape(groups, -1),
                    largest,
                    bias.reshape(groups, -1) / _BIAS_ROOM / (256 if precision.inner > 8 else 1),
                    np.maximum(source.variance, (_alive(source.reach) / 64) ** 2).reshape(groups, -1),
                    own.coherent_sensitivity.reshape(groups, -1),
                    (
                        _DEPTHWISE
                        if inputs == 1
                        else _DENSE
                        if taps == 1
                        else _SPATIAL
                        if inputs > 4
                        else _STEM
                    )
                    * taps
                    * step_noise,
                )
            )

    def total(self, logs: Array) -> float:
        of_ranges, of_weights, _ = self.evaluate(logs)
        return float(of_ranges.sum() + of_weights.sum())

    def evaluate(self, logs: Array) -> tuple[Array, Array, Array]:
        """The noise of each range, that of each layer's weights, and the gradient of their sum.

        That comes as two rows: what rises with each scale, and what falls.
        """
        spans = self._log_reach - logs[self._variables]
        tops = np.maximum.reduceat(spans, self._starts)
        powers = np.exp(NORM * (spans - tops[self._term]))
        sums = np.add.reduceat(powers, self._starts)
        reaches, shares = np.exp(tops) * sums ** (1 / NORM), powers / sums[self._term]
        weighted = self._sensitivity * np.exp(2 * logs[self._variables])
        unit = self._factors * reaches**2
        of_ranges = unit * np.add.reduceat(weighted, self._starts)

        scales, of_weights = np.exp(logs), np.zeros(len(self.weights))
        for_biases = np.zeros(len(of_ranges))  # a wider input leaves more room for a bias
        where, rises, falls = [self._variables], [2 * unit[self._term] * weighted], []
        for index, (term, power) in enumerate(zip(self.weights, self._powers, strict=True)):
            s_in, s_out, top = scales[term.inputs], scales[term.outputs], self._tops[index]
            up, down = s_in**NORM, s_out**-NORM
            rows = down * (power @ up[:, :, None])[:, :, 0]
            columns = up * (down[:, None] @ power)[:, 0]
            biases = (term.bias / (top * reaches[term.source])).clip(max=1e9) ** NORM * down
            total = rows.sum() + biases.sum()
            outer, inner = term.sensitivity * s_out**2, term.variance / s_in**2
            outer_sum, inner_sum = outer.sum(1, keepdims=True), inner.sum(1, keepdims=True)
            size = term.factor * top**2 * total ** (2 / NORM)
            of_weights[index] = noise = size * (outer_sum * inner_sum).sum()
            where += [term.inputs.ravel(), term.outputs.ravel()]
            rises += [(2 * noise / total * columns).ravel(), (2 * size * outer * inner_sum).ravel()]
            falls += [(2 * size * inner * outer_sum).ravel(), (2 * noise / total * (rows + biases)).ravel()]
            for_biases[term.source] += 2 * noise * biases.sum() / total
        rises[0] += for_biases[self._term] * shares
        falls.insert(0, 2 * of_ranges[self._term] * shares)
        sides = [
            np.bincount(np.concatenate(where), np.concatenate(side), self.count) for side in (rises, falls)
        ]
        return of_ranges, of_weights, np.array(sides)


def _to_the_norm(values: Array) -> Array:
    """In place, and by squaring, which is far quicker than a power."""
    for _ in range(NORM.bit_length() - 1):
        values *= values
    return values


def _alive(reach: Array) -> Array:
    """A channel that was dead in calibration may yet fire, so it keeps a share of the usual range."""
    return np.maximum(reach, 0.02 * reach.mean() or 1.0)
