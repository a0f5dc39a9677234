"""Carrying frames through a network one layer at a time, in float and in the chip's integers."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from edgekit.graph.draft import Draft, pruned
from edgekit.graph.nodes import name_of, op_of
from edgekit.graph.session import WORKERS, Session, Shared
from edgekit.quantize.channels import is_gate
from edgekit.tensors import Array, Feed, TensorSpec, are_large
from edgekit.tidl.layers import UNBOUNDED, Kind, Layer, Network
from edgekit.tidl.simulate.arithmetic import Extremes, FixedLayer, Format, Mode, Precision, fix, is_calibrated
from edgekit.tidl.simulate.calibration import extremes_of
from edgekit.tidl.simulate.precision import NARROW
from edgekit.tidl.simulate.writer import WIDE_OPSET, dequantize, integers_of, write_layer

_COMPARED_VALUES = 1 << 20
T = TypeVar("T")
PerFrame = list[Array]
Sampler = Callable[[int, Array], Array]  # of a frame's index and a layer's result


class Kernel:
    def __init__(self, draft: Draft, inputs: list[TensorSpec], outputs: Sequence[str]) -> None:
        self._names = [spec.name for spec in inputs]
        self._session = Session(pruned(draft.finish(dict.fromkeys(inputs), outputs)), fast=True)

    def __call__(self, inputs: Sequence[Array]) -> list[Array]:
        return list(self._session.run(dict(zip(self._names, inputs, strict=True))).values())


class FloatLayer:
    """A layer in float. The merged Relu or Clip is a step of its own, since fitting aims before it."""

    def __init__(self, network: Network, layer: Layer) -> None:
        self._bounds, self._kernel = UNBOUNDED if is_gate(network, layer) else layer.bounds, None
        merged = layer.kind is not Kind.ARM
        nodes = [node for node in layer.nodes if not (merged and op_of(node) in ("Relu", "Clip"))]
        if nodes:
            draft = Draft(network.model.opset_imports)
            for node in nodes:
                draft.copy(node)
            inputs = [network.tensors[network.origin(name)] for name in layer.inputs]
            self._kernel = Kernel(
                draft, inputs, list(map(name_of, nodes[-1].outputs)) if merged else layer.outputs
            )

    def unbounded(self, inputs: Sequence[Array]) -> list[Array]:
        return self._kernel(inputs) if self._kernel else [inputs[0].copy()]

    def bound(self, outputs: list[Array]) -> list[Array]:
        if self._bounds != UNBOUNDED:
            np.clip(outputs[0], *self._bounds, out=outputs[0])
        return outputs

    def __call__(self, inputs: Sequence[Array]) -> list[Array]:
        return self.bound(self.unbounded(inputs))


def integer_kernel(network: Network, fixed: FixedLayer) -> Kernel:
    """Integers in and out."""
    layer, opsets = fixed.layer, dict(network.model.opset_imports)
    if fixed.precision != NARROW:
        opsets[""] = WIDE_OPSET
    draft, inputs = Draft(opsets, network.names), [network.tensors[name] for name in layer.inputs]
    if fixed.inputs and inputs[0].dtype == "float32":
        for name, form in dict(zip(layer.inputs, fixed.inputs, strict=True)).items():
            dequantize(draft, form, name)
        pairs = zip(inputs, fixed.inputs, strict=True)
        inputs = [
            replace(spec, name=integers_of(draft, spec.name), dtype=form.dtype.name) for spec, form in pairs
        ]
    write_layer(draft, fixed)
    outputs = [name if layer.kind is Kind.INDEX else integers_of(draft, name) for name in layer.outputs]
    return Kernel(draft, inputs, outputs)


class Propagation:
    """Holds only the tensors that are still to be read. TIDL calibrates on those in `handed`, if on any."""

    def __init__(
        self, network: Network, frames: Sequence[Feed], mode: Mode, handed: Sequence[int] = ()
    ) -> None:
        self.network, self.handed, self._mode, self._count = network, handed, mode, len(frames)
        self.reference = {name: [frame[name] for frame in frames] for name in network.inputs}
        self.quantized = dict(self.reference)  # integers, or floats where `formats` has no entry
        self.formats: dict[str, Format] = {}
        self.last_exits: Feed = {}  # in float, on the last frame
        self._readers = Counter(name for layer in network.layers for name in layer.inputs)
        self._recalibrated = _entries_of_later_subgraphs(network)

    def is_read(self, layer: Layer) -> bool:
        return any(self._readers[name] for name in layer.outputs)

    def release(self, layer: Layer) -> None:
        self._readers.subtract(layer.inputs)
        self.last_exits |= {name: _thinned(self.reference[name][-1]) for name in _exits(self.network, layer)}
        for name in (*layer.inputs, *layer.outputs):
            if not self._readers[name]:
                self.reference.pop(name, None)
                self.quantized.pop(name, None)

    def run_on_arm(self, layer: Layer) -> None:
        kernel, frames = FloatLayer(self.network, layer), range(self._count)
        exact = self._each(
            layer, lambda k: kernel([self.reference[name][k] for name in layer.inputs]), frames
        )
        _keep(self.reference, layer, exact)
        _keep(self.quantized, layer, self._each(layer, lambda k: kernel(self._real(layer, k)), frames))

    def start_in_float(self, layer: Layer, sample: Sampler | None) -> Callable[[], PerFrame]:
        """Runs beside whatever comes next. Call the result to wait for it.

        That gives what `sample` takes from the results before the layer's activation.
        """
        kernel, sources = FloatLayer(self.network, layer), [self.reference[name] for name in layer.inputs]

        def run(frame: int) -> list[Array]:
            outputs = kernel.unbounded([frames[frame] for frames in sources])
            taken = sample(frame, outputs[0]) if sample else np.empty(0)
            return [*kernel.bound(outputs), taken]

        started = Shared(run, range(self._count), self._helpers(layer))

        def finish() -> PerFrame:
            _keep(self.reference, layer, results := started.results())
            return [outputs[-1] for outputs in results]

        return finish

    def run_fixed(self, layer: Layer, precision: Precision, extremes: Extremes | None = None) -> FixedLayer:
        """Without `extremes`, calibrates as TIDL does: on the float results, then on those in fixed point."""
        inputs: tuple[Format, ...] = ()
        if layer.kind is Kind.INPUT:
            operands = self._entering(layer)
        else:
            inputs = tuple(self.formats.get(name, Format(1.0, False)) for name in layer.inputs)
            operands = list(map(list, zip(*(self.quantized[name] for name in layer.inputs), strict=True)))

        def run(fixed: FixedLayer) -> list[list[Array]]:
            return self._each(layer, integer_kernel(self.network, fixed), operands)

        def fixed_by(seen: PerFrame, scale: float = 1.0) -> FixedLayer:
            lows, highs = [float(v.min()) / scale for v in seen], [float(v.max()) / scale for v in seen]
            return fix(layer, inputs, extremes_of(layer, lows, highs), precision, self._mode)

        calibrates = extremes is None and is_calibrated(layer)
        if calibrates:
            fixed = fixed_by([self.reference[layer.output][frame] for frame in self.handed])
        else:
            fixed = fix(layer, inputs, extremes or (0.0, 0.0), precision, self._mode)
        results = run(fixed)
        if calibrates:
            calibration = results[self._count :] or [results[frame] for frame in self.handed]
            again = fixed_by([outputs[0] for outputs in calibration], fixed.output.scale)
            fixed, results = again, results if again.output == fixed.output else run(again)
        _keep(self.quantized, layer, results)
        if layer.kind is not Kind.INDEX:
            self.formats.update(dict.fromkeys(layer.outputs, fixed.output))
        return fixed

    def _helpers(self, layer: Layer) -> int:
        """Frames go one at a time if each makes tensors that are large."""
        tensors = self.network.tensors
        return 0 if are_large(tensors[name] for name in layer.outputs if name in tensors) else WORKERS - 1

    def _each(self, layer: Layer, work: Callable[[T], list[Array]], frames: Sequence[T]) -> list[list[Array]]:
        return Shared(work, frames, self._helpers(layer)).results()

    def _real(self, layer: Layer, frame: int) -> list[Array]:
        found = [(self.quantized[name][frame], self.formats.get(name)) for name in layer.inputs]
        return [values if form is None else values * np.float32(1 / form.scale) for values, form in found]

    def _entering(self, layer: Layer) -> list[list[Array]]:
        """TIDL calibrates every subgraph on float input, so a later one carries those frames twice."""
        frames = [self._real(layer, frame) for frame in range(self._count)]
        if layer in self._recalibrated:
            frames += [[self.reference[layer.inputs[0]][frame]] for frame in self.handed]
        return frames


def float_exits(network: Network, kernels: Mapping[Layer, FloatLayer], frame: Feed) -> Feed:
    """Values of what leaves the accelerator."""
    values, found = dict(frame), dict[str, Array]()
    left = Counter(name for layer in network.layers for name in layer.inputs)
    for layer, kernel in kernels.items():
        values.update(zip(layer.outputs, kernel([values[name] for name in layer.inputs]), strict=True))
        found |= {name: _thinned(values[name]) for name in _exits(network, layer)}
        left.subtract(layer.inputs)
        values = {name: array for name, array in values.items() if left[name]}
    return found


def _thinned(values: Array) -> Array:
    return values.ravel()[:: values.size // _COMPARED_VALUES + 1].copy()


def _exits(network: Network, layer: Layer) -> list[str]:
    return [
        name
        for name in layer.outputs * (layer.kind not in (Kind.ARM, Kind.INDEX))
        if name in network.outputs or any(reader.kind is Kind.ARM for reader in network.consumers[name])
    ]


def _keep(tensors: dict[str, PerFrame], layer: Layer, results: list[list[Array]]) -> None:
    for index, name in enumerate(layer.outputs):
        tensors[name] = [outputs[index] for outputs in results]


def _entries_of_later_subgraphs(network: Network) -> set[Layer]:
    later = set()
    for subgraph in network.subgraphs:
        entries = [layer for layer in subgraph if layer.kind is Kind.INPUT]
        is_later = any(layer.inputs[0] not in network.inputs for layer in entries)
        if is_later and any(is_calibrated(layer) for layer in subgraph if layer not in entries):
            later.update(entries)
    return later
