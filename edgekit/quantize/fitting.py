"""Fitting a network layer by layer, each on the quantized outputs of those before it."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from edgekit.bundle import Array, Feed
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
from edgekit.quantize.ranges import choose_pin
from edgekit.quantize.sensitivity import Profile, plain_profile
from edgekit.shell import quoted
from edgekit.tidl.arithmetic import (
    FixedLayer,
    Format,
    Precision,
    fix,
    is_calibrated,
    is_signed,
    natural_scale,
)
from edgekit.tidl.layers import Kind, Layer, Network
from edgekit.tidl.passes import extremes_of
from edgekit.tidl.precision import NARROW, WIDE

_SAMPLES_PER_INPUT, _FEWEST_SAMPLES, _MOST_SAMPLES = 16, 8192, 12288
_WORTH_A_LAYER = 0.5  # a layer that makes room for a bias must halve the error
Frames = list[Array]


@dataclass(frozen=True)
class Loss:
    """A layer's own share of the noise at the outputs, as predicted from its errors."""

    layer: str
    weights: float = 0.0
    output: float = 0.0
    remedy: str = ""

    @property
    def total(self) -> float:
        return self.weights + self.output


class Fitter:
    """The first `fitted` frames decide weights and pins. Those in `handed` decide what TIDL calibrates."""

    def __init__(
        self,
        network: Network,
        frames: Sequence[Feed],
        fitted: int,
        handed: Sequence[int],
        profiles: Mapping[str, Profile],
        precisions: Mapping[Layer, Precision],
    ) -> None:
        self.network, self.fitted, self.handed = network, fitted, handed
        self.profiles, self.precisions = profiles, precisions
        self.editor = Editor(network.model)
        self.reference = {name: [frame[name] for frame in frames] for name in network.inputs}
        self.quantized = dict(self.reference)  # integers, or floats where `formats` has no entry
        self.formats: dict[str, Format] = {}
        self.count = len(frames)
        self.inserted = 0  # layers that make room for a bias
        self._recalibrated = _entries_of_later_subgraphs(network)

    def run(self, handles: Mapping[Layer, str]) -> list[Loss]:
        """`handles` are the names by which the user can ask for layers in 16 bits."""
        layers, losses = self.network.layers, []
        readers = Counter(name for layer in layers for name in layer.inputs)
        for layer in tracked(layers, "Fitting layers", len(layers)):
            if any(readers[name] for name in layer.outputs) or layer.kind is not Kind.ARM:
                loss = self._fit(layer)
                losses.append(
                    replace(
                        loss,
                        layer=self.network.origin(loss.layer),
                        remedy=self._remedy(layer, handles.get(layer)),
                    )
                )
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
        if self._is_fitted(layer):
            layer, error = self._fit_weights(layer, targets, precision)
            loss = replace(loss, weights=error)
        elif has_weights(layer):
            layer = _round_multipliers(layer, precision.inner)
        elif layer.kind is Kind.PRELU:
            layer = _round_multipliers(layer, precision.inner, finest=256.0)  # TIDL cuts slopes to 256ths
        store(self.editor, layer)
        form = self._run_fixed(layer, precision).output
        if (
            not loss.output
            and layer.kind not in (Kind.MOVE, Kind.INDEX)
            and not (layer.kind is Kind.INPUT and layer.nodes)
        ):
            loss = replace(loss, output=float(self._sensitivity(layer.output).sum()) / 12 / form.scale**2)
        return loss

    def _remedy(self, layer: Layer, handle: str | None) -> str:
        if self.precisions.get(layer) == WIDE:
            return "it is 16-bit already: give more frames, or --keep-on-arm"
        if layer.kind is Kind.INPUT:
            return "it enters the accelerator as int8: --bits 16"
        return f"--layer-16bit {quoted(handle)}" if handle else "give or raise --max-16bit"

    def _is_fitted(self, layer: Layer) -> bool:
        """A gate's multipliers came after the measurements, and mostly lie on their grid already."""
        if layer.weights is None or not has_weights(layer):
            return False
        if layer.output in self.profiles:
            return True
        rounded = _round_multipliers(layer, 8).weights
        assert rounded is not None
        return not np.allclose(rounded, layer.weights, rtol=1e-3, atol=0)

    def _each(self, work: Callable[[int], list[Array]]) -> list[list[Array]]:
        return list(in_parallel(work, range(self.count)))

    def _keep(self, tensors: dict[str, Frames], layer: Layer, results: list[list[Array]]) -> None:
        for index, name in enumerate(layer.outputs):
            tensors[name] = [outputs[index] for outputs in results]

    def _real(self, layer: Layer, frame: int) -> list[Array]:
        found = [(self.quantized[name][frame], self.formats.get(name)) for name in layer.inputs]
        return [values if form is None else values * np.float32(1 / form.scale) for values, form in found]

    def _sensitivity(self, tensor: str, *, coherent: bool = False) -> Array:
        found = self.profiles.get(self.network.origin(tensor))
        if found is None:
            return np.zeros(channel_count(self.network, tensor))
        return found.coherent_sensitivity if coherent else found.sensitivity

    def _run_reference(self, layer: Layer, kernel: FloatLayer) -> Frames:
        """Run the float layer, and return samples of a weighted one's results before its activation."""

        def run(frame: int) -> list[Array]:
            outputs = kernel.unbounded([self.reference[name][frame] for name in layer.inputs])
            is_sampled = self._is_fitted(layer) and frame < self.fitted
            sample = (
                by_channel(outputs[0]).take(self._chosen(layer, frame), axis=1) if is_sampled else np.empty(0)
            )
            return [*kernel.bound(outputs), sample]

        results = self._each(run)
        self._keep(self.reference, layer, results)
        return [outputs[-1] for outputs in results[: self.fitted]]

    def _chosen(self, layer: Layer, frame: int) -> Array:
        _, _, inputs, taps = matrix_of(layer).shape
        wanted = min(
            max(_SAMPLES_PER_INPUT * min(inputs * taps, rounding.PART), _FEWEST_SAMPLES), _MOST_SAMPLES
        )
        total = math.prod(self.network.shape(layer.output)) // channel_count(self.network, layer.output)
        return positions(total, -(-wanted // self.fitted), frame)

    def _pin(self, layer: Layer, precision: Precision) -> tuple[Layer, Loss]:
        signed = is_signed(layer, [self.formats[name].signed for name in layer.inputs])
        levels = Format(1.0, signed, precision.output).levels
        frames = self.reference[layer.output][: self.fitted]
        top, error = choose_pin(frames, self.profiles.get(layer.output) or plain_profile(frames), levels)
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
                self.inserted += 1
                layer, solution = coarser.layer, other
        matrix = solution.weights.reshape(matrix_of(layer).shape)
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
            targets=np.concatenate(targets, axis=1).reshape(groups, outputs, -1),
            weights=matrix.reshape(groups, outputs, -1) / np.float32(gain),
            importance=self._sensitivity(layer.output, coherent=True).reshape(groups, outputs),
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
        inputs: tuple[Format, ...] = ()
        if layer.kind is Kind.INPUT:
            operands = self._entering(layer)
        else:
            inputs = tuple(self.formats.get(name, Format(1.0, False)) for name in layer.inputs)
            operands = list(map(list, zip(*(self.quantized[name] for name in layer.inputs), strict=True)))

        def run(fixed: FixedLayer) -> list[list[Array]]:
            return list(in_parallel(integer_kernel(self.network, fixed), operands))

        def fixed_by(seen: Frames, scale: float = 1.0) -> FixedLayer:
            lows, highs = [float(v.min()) / scale for v in seen], [float(v.max()) / scale for v in seen]
            return fix(layer, inputs, extremes_of(layer, lows, highs), precision)

        if is_calibrated(layer):
            fixed = fixed_by([self.reference[layer.output][frame] for frame in self.handed])
        else:
            fixed = fix(layer, inputs, precision=precision)
        results = run(fixed)
        if is_calibrated(layer) and layer.kind is not Kind.INPUT:
            calibration = results[self.count :] or [results[frame] for frame in self.handed]
            again = fixed_by([outputs[0] for outputs in calibration], fixed.output.scale)
            fixed, results = again, results if again.output == fixed.output else run(again)
        self._keep(self.quantized, layer, results)
        if layer.kind is not Kind.INDEX:
            self.formats.update(dict.fromkeys(layer.outputs, fixed.output))
        return fixed

    def _entering(self, layer: Layer) -> list[list[Array]]:
        """TIDL calibrates every subgraph on float input, so a later one carries those frames twice."""
        frames = [self._real(layer, frame) for frame in range(self.count)]
        if layer in self._recalibrated:
            frames += [[self.reference[layer.inputs[0]][frame]] for frame in self.handed]
        return frames


def _entries_of_later_subgraphs(network: Network) -> set[Layer]:
    later = set()
    for subgraph in network.subgraphs:
        entries = [layer for layer in subgraph if layer.kind is Kind.INPUT]
        is_later = any(layer.inputs[0] not in network.inputs for layer in entries)
        if is_later and any(is_calibrated(layer) for layer in subgraph if layer not in entries):
            later.update(entries)
    return later


@dataclass(frozen=True)
class _Coarser:
    layer: Layer
    gain: float
    insert: Callable[[], None]


def _round_multipliers(layer: Layer, bits: int, finest: float = math.inf) -> Layer:
    assert layer.weights is not None
    half = 1 << (bits - 1)
    scale = min(natural_scale(layer.weights * np.float32(half / (half - 0.6)), bits), finest)
    integers = np.rint(layer.weights * scale)
    rounding.avoid_clamp(integers)
    return replace(layer, weights=(integers / scale).astype(np.float32))
