"""Fitting a network layer by layer, each on the quantized outputs of those before it."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from edgekit.bundle import Array, Feed
from edgekit.errors import InputError
from edgekit.graph.affine import batch_norm
from edgekit.graph.editor import Editor
from edgekit.graph.nodes import data, op_of
from edgekit.graph.session import in_parallel
from edgekit.progress import tracked
from edgekit.quantize import rounding
from edgekit.quantize.channels import by_channel, channel_count, has_weights
from edgekit.quantize.handoff import matrix_of, store, with_matrix
from edgekit.quantize.kernels import FloatLayer, integer_kernel
from edgekit.quantize.patches import patches, positions
from edgekit.quantize.ranges import Importance, choose_pin
from edgekit.tidl.arithmetic import (
    FixedLayer,
    Format,
    Precision,
    fix,
    is_calibrated,
    is_signed,
    natural_scale,
)
from edgekit.tidl.importer import extremes_of
from edgekit.tidl.layers import Kind, Layer, Network
from edgekit.tidl.precision import NARROW

_SAMPLES_PER_INPUT, _FEWEST_SAMPLES, _MOST_SAMPLES = (
    32,
    8192,
    24576,
)
_WORTH_A_LAYER = 0.5  # a layer that makes room for a bias must halve the error
Frames = list[Array]


@dataclass(frozen=True)
class Loss:
    """A layer's own share of the noise at the outputs, as predicted from its errors."""

    layer: str
    weights: float = 0.0
    output: float = 0.0


class Fitter:
    """The first `fitted` frames decide weights and pins. Those in `handed` decide what TIDL calibrates."""

    def __init__(
        self,
        network: Network,
        frames: Sequence[Feed],
        fitted: int,
        handed: Sequence[int],
        importance: Mapping[str, Importance],
        precisions: Mapping[Layer, Precision],
    ) -> None:
        self.network, self.fitted, self.handed = network, fitted, handed
        self.importance, self.precisions = importance, precisions
        self.editor = Editor(network.model)
        self.reference = {name: [frame[name] for frame in frames] for name in network.inputs}
        self.quantized = dict(self.reference)  # integers, or floats where `formats` has no entry
        self.formats: dict[str, Format] = {}
        self.count = len(frames)

    def run(self) -> list[Loss]:
        layers, losses = self.network.layers, []
        readers = Counter(name for layer in layers for name in layer.inputs)
        for layer in tracked(layers, "Fitting layers", len(layers)):
            if any(readers[name] for name in layer.outputs) or layer.kind is not Kind.ARM:
                losses.append(self._fit(layer))
            readers.subtract(layer.inputs)
            for name in (*layer.inputs, *layer.outputs):
                if not readers[name]:
                    self.reference.pop(name, None)
                    self.quantized.pop(name, None)
        self.editor.sweep()
        return losses

    def _fit(self, layer: Layer) -> Loss:
        kernel, loss = FloatLayer(self.network, layer), Loss(layer.output)
        precision = self.precisions.get(layer, NARROW)
        targets = self._run_reference(layer, kernel)
        if layer.kind is Kind.ARM:
            self._keep(self.quantized, layer, self._each(lambda k: kernel(self._real(layer, k))))
            return loss
        if layer.nodes and op_of(layer.nodes[-1]) == "Clip" and layer.pin is None:
            layer, loss = self._pin(layer, precision)
        if has_weights(layer):
            layer, error = self._fit_weights(layer, targets, precision)
            loss = replace(loss, weights=error)
        elif layer.kind is Kind.PRELU:
            layer = _round_slopes(layer, precision.inner)
        store(self.editor, layer)
        form = self._run_fixed(layer, precision).output
        if (
            not loss.output
            and layer.kind not in (Kind.MOVE, Kind.INDEX)
            and not (layer.kind is Kind.INPUT and layer.nodes)
        ):
            loss = replace(
                loss, output=float(self._importance(layer.output).noise.sum()) / 12 / form.scale**2
            )
        return loss

    def _each(self, work: Callable[[int], list[Array]]) -> list[list[Array]]:
        return list(in_parallel(work, range(self.count)))

    def _keep(self, tensors: dict[str, Frames], layer: Layer, results: list[list[Array]]) -> None:
        for index, name in enumerate(layer.outputs):
            tensors[name] = [outputs[index] for outputs in results]

    def _real(self, layer: Layer, frame: int) -> list[Array]:
        found = [(self.quantized[name][frame], self.formats.get(name)) for name in layer.inputs]
        return [values if form is None else values * np.float32(1 / form.scale) for values, form in found]

    def _importance(self, tensor: str) -> Importance:
        return self.importance.get(self.network.origin(tensor)) or Importance(
            np.full(channel_count(self.network, tensor), 1e-30)
        )

    def _run_reference(self, layer: Layer, kernel: FloatLayer) -> Frames:
        """Run the float layer, and return samples of a weighted one's results before its activation."""

        def run(frame: int) -> list[Array]:
            outputs = kernel.unbounded([self.reference[name][frame] for name in layer.inputs])
            is_sampled = has_weights(layer) and frame < self.fitted
            sample = (
                by_channel(outputs[0]).take(self._chosen(layer, frame), axis=1) if is_sampled else np.empty(0)
            )
            return [*kernel.bound(outputs), sample]

        results = self._each(run)
        self._keep(self.reference, layer, results)
        samples = [outputs[-1] for outputs in results[: self.fitted]]
        if not all(np.isfinite(sample).all() for sample in samples):
            raise InputError(
                f"Tensor {layer.output!r} is NaN or infinite on a calibration frame.",
                "Check the frames' units and the preprocessing against the model's training.",
            )
        return samples

    def _chosen(self, layer: Layer, frame: int) -> Array:
        _, _, inputs, taps = matrix_of(layer).shape
        wanted = min(max(_SAMPLES_PER_INPUT * inputs * taps, _FEWEST_SAMPLES), _MOST_SAMPLES)
        total = math.prod(self.network.shape(layer.output)) // channel_count(self.network, layer.output)
        return positions(total, -(-wanted // self.fitted), frame)

    def _pin(self, layer: Layer, precision: Precision) -> tuple[Layer, Loss]:
        signed = is_signed(layer, [self.formats[name].signed for name in layer.inputs])
        levels = Format(1.0, signed, precision.output).levels
        top, error = choose_pin(
            self.reference[layer.output][: self.fitted], self._importance(layer.output), levels
        )
        if precision.output > 8:
            top *= 2  # 16 bits can afford room for larger values than were seen
        return replace(layer, bounds=(-top if signed else 0.0, top)), Loss(layer.output, output=error)

    def _fit_weights(self, layer: Layer, targets: Frames, precision: Precision) -> tuple[Layer, float]:
        solution = self._solve(layer, targets, precision)
        if solution.missing_bits and len(self.network.shape(layer.output)) in (2, 4):
            coarser = self._coarsened(layer, solution.missing_bits, precision)
            other = self._solve(coarser.layer, targets, precision, coarser.gain)
            if other.error < _WORTH_A_LAYER * solution.error:
                coarser.insert()
                layer, solution = coarser.layer, other
        matrix = solution.weights.mT.reshape(matrix_of(layer).shape)
        return with_matrix(layer, matrix, solution.bias), solution.rounding_error

    def _solve(
        self, layer: Layer, targets: Frames, precision: Precision, gain: float = 1.0
    ) -> rounding.Solution:
        matrix, source, shape = matrix_of(layer), layer.inputs[0], self.network.shape(layer.output)
        groups, outputs = matrix.shape[:2]
        gathered = in_parallel(
            lambda frame: patches(layer, self.quantized[source][frame], shape, self._chosen(layer, frame)),
            range(self.fitted),
        )
        inputs = np.concatenate(list(gathered), axis=1)
        floors = precision.inner > precision.output and layer.pin is not None
        problem = rounding.Problem(
            inputs=inputs.reshape(groups, -1, inputs.shape[1]),
            source=self.formats[source],
            targets=np.concatenate(targets, axis=1).reshape(groups, outputs, -1).mT,
            weights=matrix.reshape(groups, outputs, -1).mT / np.float32(gain),
            importance=self._importance(layer.output).noise.reshape(groups, outputs),
            bits=precision.inner,
            has_bias=layer.op != "MatMul",
            bias_offset=(layer.bounds[1] - layer.bounds[0]) / 512 if floors else 0.0,
        )
        return rounding.solve(problem)

    def _coarsened(self, layer: Layer, bits: int, precision: Precision) -> "_Coarser":
        """The layer, reading its input on a grid `bits` coarser, which leaves room for a larger bias."""
        name, gain = layer.inputs[0], 127 / 128
        form, channels = self.formats[name], channel_count(self.network, name)
        top = form.limit * 2 ** min(bits, form.bits + 2)  # past that, every value is 0 already
        bounds, coarse = (-top if form.signed else 0.0, top), f"{layer.output}/coarse"
        self.network.tensors[coarse] = replace(self.network.tensors[name], name=coarse)
        weights = np.full(channels, gain, np.float32)
        divider = Layer(Kind.SCALE, layer.nodes[:1], (name,), (coarse,), weights, None, bounds)
        self._run_fixed(divider, Precision(form.bits, 8))

        def insert() -> None:
            scaled = batch_norm(self.editor.at(layer.node), data(layer.node), weights, 0 * weights)
            edges = (np.array(edge, np.float32) for edge in bounds)
            layer.node.replace_input_with(0, self.editor.add("Clip", scaled, *edges))

        return _Coarser(replace(layer, inputs=(coarse,)), gain, insert)

    def _run_fixed(self, layer: Layer, precision: Precision) -> FixedLayer:
        is_entry = layer.kind is Kind.INPUT
        inputs = (
            () if is_entry else tuple(self.formats.get(name, Format(1.0, False)) for name in layer.inputs)
        )
        measures = is_calibrated(layer) and not is_entry

        def run(fixed: FixedLayer) -> list[list[Array]]:
            kernel = integer_kernel(self.network, fixed, with_extremes=measures)
            return self._each(
                lambda k: kernel(
                    self._real(layer, k) if is_entry else [self.quantized[n][k] for n in layer.inputs]
                )
            )

        def fixed_by(lows: Sequence[Array], highs: Sequence[Array]) -> FixedLayer:
            extremes = extremes_of(layer, [float(v.min()) for v in lows], [float(v.max()) for v in highs])
            return fix(layer, inputs, extremes, precision)

        if is_calibrated(layer):
            seen = [self.reference[layer.output][frame] for frame in self.handed]
            fixed = fixed_by(seen, seen)
        else:
            fixed = fix(layer, inputs, precision=precision)
        results = run(fixed)
        if measures:
            again = fixed_by(*([results[frame][end] for frame in self.handed] for end in (-2, -1)))
            fixed, results = again, results if again.output == fixed.output else run(again)
        self._keep(self.quantized, layer, results)
        if layer.kind is not Kind.INDEX:
            self.formats.update(dict.fromkeys(layer.outputs, fixed.output))
        return fixed


@dataclass(frozen=True)
class _Coarser:
    layer: Layer
    gain: float
    insert: Callable[[], None]


def _round_slopes(layer: Layer, bits: int) -> Layer:
    """A slope is rounded like a weight, and then cut to 256ths."""
    assert layer.weights is not None
    half = 1 << (bits - 1)
    scale = min(natural_scale(layer.weights * np.float32(half / (half - 1)), bits), 256.0)
    integers = np.rint(layer.weights * scale)
    rounding.avoid_clamp(integers)
    return replace(layer, weights=(integers / scale).astype(np.float32))
