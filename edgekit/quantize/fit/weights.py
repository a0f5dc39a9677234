"""Fitting one layer's weights and bias to samples of its float results."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from edgekit.graph.editor import Editor
from edgekit.graph.folding import batch_norm
from edgekit.graph.nodes import data, name_of
from edgekit.graph.session import in_shares
from edgekit.quantize.channels import by_channel, channel_count
from edgekit.quantize.fit import rounding
from edgekit.quantize.handoff import matrix_of, with_matrix
from edgekit.quantize.propagation import PerFrame, Propagation
from edgekit.quantize.statistics import patches, positions
from edgekit.tensors import Array
from edgekit.tidl.layers import Kind, Layer
from edgekit.tidl.simulate.arithmetic import Precision, natural_scale, pool_fraction, pool_window

_SAMPLES_PER_INPUT, _FEWEST_SAMPLES, _MOST_SAMPLES = 8, 3072, 6144
_FEW_OUTPUTS = 8  # of a head
_TELLS_DEATH, _DEAD_SPANS = 256, 2  # samples; and how far below 0 a channel stays, in its own spans
_GROUPED_VALUES = 6_000_000
_HEAD_SAMPLES = 12288  # few of them lie near a threshold
_LEAST_SHARE, _MOST_SHARE = 0.01, 10  # of a sample in a head's fit, against the usual
_WORTH_A_LAYER = 0.5  # a layer that makes room for a bias must halve the error
_DIVIDER_GAIN = 127 / 128  # the nearest to 1 that an int8 weight gets


@dataclass(frozen=True)
class Goal:
    targets: PerFrame  # samples of the float results, before the activation
    importance: Array  # per channel
    activated: Callable[[Array], Array] | None  # what becomes of such samples
    precision: Precision


class WeightFitter:
    """Fits on the first `fitted` frames of `flow`."""

    def __init__(self, flow: Propagation, editor: Editor, fitted: int) -> None:
        self.added_wide: list[str] = []  # the tensors of 16 bits that it has put before a layer
        self._flow, self._network, self._editor, self._fitted = flow, flow.network, editor, fitted

    def sample(self, layer: Layer, frame: int, result: Array) -> Array:
        if frame >= self._fitted:
            return np.empty(0)
        return by_channel(result).take(self._chosen(layer, frame), axis=1)

    def fit(self, layer: Layer, goal: Goal) -> tuple[Layer, float]:
        """The layer with parameters on TIDL's grids, and the noise that their rounding adds."""
        gain = self._pooling_gain(layer.inputs[0])
        solution = self._solve(layer, goal, gain)
        if solution.missing_bits and len(self._network.shape(layer.output)) in (2, 4):
            divider = self._divider(layer, solution.missing_bits)
            coarser = replace(layer, inputs=divider.outputs)
            other = self._solve(coarser, goal, gain * _DIVIDER_GAIN)
            if other.error < _WORTH_A_LAYER * solution.error:
                self._insert(divider)
                layer, solution = coarser, other
        matrix = solution.weights.reshape(matrix_of(layer).shape)
        return with_matrix(layer, matrix, solution.bias), solution.rounding_error

    def _pooling_gain(self, tensor: str) -> float:
        """A pool's multiplier is up to 12% off. A fit on a sample for each frame would hardly mend that."""
        gain, layer = 1.0, self._network.producers[tensor]
        while layer.kind in (Kind.AVERAGE, Kind.MOVE, Kind.INTERPOLATE):
            if layer.kind is Kind.AVERAGE:
                multiplier, unit = pool_fraction(layer, self._flow.formats[layer.output].bits)
                gain *= pool_window(layer) * multiplier / unit
            layer = self._network.producers[layer.inputs[0]]
        return gain

    def _chosen(self, layer: Layer, frame: int) -> Array:
        groups, outputs, inputs, taps = matrix_of(layer).shape
        wanted = min(
            max(_SAMPLES_PER_INPUT * min(inputs * taps, rounding.PART), _FEWEST_SAMPLES), _MOST_SAMPLES
        )
        total = math.prod(self._network.shape(layer.output)) // channel_count(self._network, layer.output)
        if groups > 1:  # the errors of many groups average out
            wanted = min(
                wanted, max(_GROUPED_VALUES // (groups * inputs * taps), 4 * rounding.AMPLE * inputs * taps)
            )
        elif outputs <= _FEW_OUTPUTS:
            wanted = _HEAD_SAMPLES
        return positions(total, -(-wanted // self._fitted), frame)

    def _solve(self, layer: Layer, goal: Goal, gain: float = 1.0) -> rounding.Solution:
        matrix, shape = matrix_of(layer), self._network.shape(layer.output)
        groups, outputs = matrix.shape[:2]
        frames = self._flow.quantized[layer.inputs[0]]
        gathered = in_shares(
            lambda frame: patches(layer, frames[frame], shape, self._chosen(layer, frame)),
            range(self._fitted),
        )
        inputs = np.concatenate(gathered, axis=1)
        floors = goal.precision.inner > goal.precision.output and layer.pin is not None
        targets = np.concatenate(goal.targets, axis=1)
        if layer.bounds[0] == 0:
            _raise_dead_channels(targets)
        problem = rounding.Problem(
            inputs=inputs.reshape(groups, -1, inputs.shape[1]),
            source=self._flow.formats[layer.inputs[0]],
            targets=targets.reshape(groups, outputs, -1),
            weights=matrix.reshape(groups, outputs, -1) / np.float32(gain),
            importance=goal.importance.reshape(groups, outputs),
            bits=goal.precision.inner,
            has_bias=layer.op != "MatMul",
            bias_offset=(layer.bounds[1] - layer.bounds[0]) / 512 if floors else 0.0,
        )
        is_head = groups == 1 and outputs <= _FEW_OUTPUTS and inputs.shape[1] >= rounding.AMPLE * len(inputs)
        return rounding.solve(_focused(problem, goal.activated) if is_head and goal.activated else problem)

    def _divider(self, layer: Layer, bits: int) -> Layer:
        """Runs a layer that puts the input on a grid `bits` coarser, which leaves room for a larger bias."""
        name, coarse = layer.inputs[0], self._editor.fresh(f"{layer.output}/coarse")
        form = self._flow.formats[name]
        top = form.limit * 2 ** min(bits, form.bits + 2)  # past that, every value is 0 already
        self._network.tensors[coarse] = replace(self._network.tensors[name], name=coarse)
        weights = np.full(channel_count(self._network, name), _DIVIDER_GAIN, np.float32)
        bounds = (-top if form.signed else 0.0, top)
        divider = Layer(Kind.SCALE, layer.nodes[:1], (name,), (coarse,), weights, None, bounds)
        self._flow.run_fixed(divider, Precision(form.bits, form.bits))
        return divider

    def _insert(self, divider: Layer) -> None:
        reader, weights = divider.node, divider.weights  # it has no node of its own yet
        assert weights is not None
        scaled = batch_norm(self._editor.at(reader), data(reader), weights, 0 * weights, divider.bounds)
        reader.replace_input_with(0, scaled)
        if self._flow.formats[divider.output].bits > 8:
            self.added_wide.append(name_of(scaled))


def _raise_dead_channels(targets: Array) -> None:
    """Far below a Relu a smaller bias does as well, and leaves the others a finer grid."""
    highs = targets.max(1)
    if targets.shape[1] >= _TELLS_DEATH and len(dead := np.flatnonzero(highs < 0)):
        safe = _DEAD_SPANS * (targets[dead].min(1) - highs[dead])
        targets[dead] += (safe - highs[dead]).clip(0)[:, None]


def _focused(problem: rounding.Problem, activated: Callable[[Array], Array]) -> rounding.Problem:
    """Samples drawn again by how much of their error passes the activation.

    A head's largest errors lie where its score is 0 either way, and would decide the fit.
    """
    [targets], [inputs], [weights] = problem.targets, problem.inputs, problem.weights
    found = (weights / np.float32(problem.source.scale)) @ inputs
    found += np.median(targets - found, axis=1, keepdims=True)
    gaps = np.where(found == targets, np.inf, found - targets)
    passed = problem.importance[0] @ np.square((activated(found) - activated(targets)) / gaps)
    if not passed.any():
        return problem
    shares = (passed / passed.mean()).clip(_LEAST_SHARE, _MOST_SHARE).cumsum()
    drawn = np.searchsorted(shares, (np.arange(len(shares)) + 0.5) * shares[-1] / len(shares))
    return replace(problem, inputs=problem.inputs.take(drawn, 2), targets=problem.targets.take(drawn, 2))


def round_multipliers(layer: Layer, bits: int, finest: float = math.inf) -> Layer:
    """Plain rounding, for a weight per channel that is not fitted."""
    assert layer.weights is not None
    half = 1 << (bits - 1)
    scale = min(natural_scale(layer.weights * np.float32(half / (half - 0.6)), bits), finest)
    integers = np.rint(layer.weights * scale)
    rounding.avoid_clamp(integers)
    return replace(layer, weights=(integers / scale).astype(np.float32))
