"""Does TI's emulator compute what `sim.onnx` predicts, and if not, which layer is the first to differ?"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np

from edgekit.bundle import LOGS, SIM, Bundle, Check, Manifest
from edgekit.errors import EdgekitError
from edgekit.evaluate.layer_access import LayerReader
from edgekit.graph.session import Session
from edgekit.progress import tracked
from edgekit.runners import float_runner
from edgekit.runners.tidl import on_emulator, tracing
from edgekit.tensors import Array, Feed
from edgekit.tidl.artifacts.logs import traced_tensors
from edgekit.tidl.artifacts.readers import Metadata
from edgekit.tidl.layers import Kind, UserNames
from edgekit.tidl.simulate.importer import Imported
from edgekit.tidl.simulate.ranges import CONVERTED, unnumbered
from edgekit.toolchain import Toolchain

# The Arm's nodes run in two builds of onnxruntime, whose last bits differ.
_OF_THE_VALUE, _OF_THE_LARGEST = 1e-4, 4e-6
_FAR = 4  # times the error of quantization itself
# None of these may cost the user a finished compile.
_MISHAPS = (EdgekitError, OSError, MemoryError, KeyboardInterrupt)
_NAME = "emulator"
_DIFFERS = "TI's emulator differs from sim.onnx"


@dataclass(frozen=True, kw_only=True)
class Deviation:
    tensor: str  # in sim.onnx
    frame: int
    values: int
    differing: int
    largest: float
    step: float | None  # None unless the tensor is in fixed point
    allowed: int | None  # in steps; None where nothing is promised
    is_within: bool  # the tolerance of the tensor's own layer

    @property
    def is_fault(self) -> bool:
        return not self.is_within and self.allowed is not None

    def __str__(self) -> str:
        if math.isinf(self.largest):
            return "its size differs, or a value is not finite"
        size = f"{self.largest / self.step:g} step(s)" if self.step else f"{self.largest:g}"
        return f"{self.differing:,} of {self.values:,} values differ, by up to {size}"


class Judge:
    """Compares tensors that `sim.onnx` computed from the frame and from the emulator's `given` tensors.

    One step in an approximate layer can grow to any size further on. So a tensor has a tolerance only
    if each approximate layer before it was given.
    """

    def __init__(self, imported: Imported, manifest: Manifest, given: Collection[str] = ()) -> None:
        self._imported, self._manifest = imported, manifest
        self._unbounded: set[str] = set()
        drifting: set[str] = set()
        for layer in imported.network.layers:
            is_fed_drift = not drifting.isdisjoint(layer.inputs)
            if is_fed_drift:
                self._unbounded.update(layer.outputs)
            drifting.update(
                name
                for name in layer.outputs
                if name not in given and (is_fed_drift or self._steps(name) != 0)
            )

    def compare(self, tensor: str, frame: int, expected: Array, found: Array) -> Deviation:
        layer, steps = self._imported.network.producers.get(tensor), self._steps(tensor)
        fixed = self._imported.fixed.get(layer) if layer and layer.kind is not Kind.INDEX else None
        step = 1 / fixed.output.scale if fixed else None
        errors = _errors(expected, found)
        if fixed is None and expected.dtype.kind == "f":
            sizes = np.abs(np.nan_to_num(expected, posinf=0, neginf=0))
            errors[errors <= _OF_THE_VALUE * sizes + _OF_THE_LARGEST * sizes.max(initial=0)] = 0
        largest = float(errors.max(initial=0))
        return Deviation(
            tensor=tensor,
            frame=frame,
            values=errors.size,
            differing=int(np.count_nonzero(errors)),
            largest=largest,
            step=step,
            allowed=None if tensor in self._unbounded else steps,
            is_within=largest <= (steps or 0) * (step or 0),
        )

    def _steps(self, tensor: str) -> int | None:
        producer = self._imported.network.producers.get(tensor)
        names = (tensor, producer.output if producer and producer.kind is not Kind.ARM else tensor, "*")
        listed = [name for name in names if name in self._manifest.approximate]
        return self._manifest.tolerances.get(listed[0]) if listed else 0


def far_off(
    bundle: Bundle, frames: Sequence[Feed], simulated: Sequence[Feed], emulated: Sequence[Feed]
) -> set[str]:
    """The outputs that differ by far more than quantization costs, which single steps do not explain."""
    manifest, found = bundle.manifest, set()
    unpromised = manifest.approximate.keys() - manifest.tolerances.keys()
    reference = float_runner(bundle)
    floats = [reference.run(frame).outputs for frame in frames]
    for name in {spec.name for spec in manifest.outputs if -1 not in spec.shape} - unpromised:
        ours, theirs, wanted = (
            np.stack([one[name] for one in side]) for side in (simulated, emulated, floats)
        )
        cost = _errors(ours, wanted).mean() if ours.size else 0
        if cost and _errors(ours, theirs).mean() > _FAR * cost:
            found.add(name)
    return found


def _errors(expected: Array, found: Array) -> Array:
    if expected.shape != found.shape:  # where the size depends on the data
        return np.full(expected.shape if expected.size else 1, math.inf)
    with np.errstate(invalid="ignore"):
        errors = np.abs(expected.astype(np.float64) - found)
    is_same = (expected == found) | (np.isnan(expected) & np.isnan(found))
    return np.where(is_same, 0.0, np.nan_to_num(errors, nan=math.inf, posinf=math.inf))


@dataclass
class Emulation:
    """The comparison on a few frames, and the evidence that `check` gathers."""

    bundle: Bundle
    imported: Imported
    metadata: Metadata
    names: UserNames
    outputs: list[Deviation] = field(default_factory=list)  # from end to end
    layers: list[Deviation] = field(default_factory=list)  # each on the emulator's own inputs
    log: str = ""  # of the traced run
    _far_off: set[str] = field(default_factory=set)

    def check(self, toolchain: Toolchain, frames: Sequence[Feed]) -> Check:
        manifest = self.bundle.manifest
        try:
            with on_emulator(self.bundle, toolchain) as session:
                running = tracked(frames, "Checking with TI's emulator", len(frames))
                emulated = [session.run(frame).outputs for frame in running]
        except _MISHAPS as error:
            message = f"TI's emulator did not finish the check frames: {_cause(error)}."
            return Check(_NAME, "failed", message, "emulator-failed")
        simulated = list(map(Session(self.bundle.path / SIM).run, frames))
        judge = Judge(self.imported, manifest)
        self.outputs = [
            judge.compare(name, index, values, emulated[index][name])
            for index, outputs in enumerate(simulated)
            for name, values in outputs.items()
        ]
        scope = f"sim.onnx on {len(frames)} check frame(s)"
        suspects = sorted({found.frame for found in self.outputs if not found.is_within})
        if not suspects:
            is_equal = not any(found.differing for found in self.outputs)
            how = f"equals {scope}" if is_equal else f"is within the manifest's tolerance of {scope}"
            return Check(_NAME, "confirmed", f"TI's emulator {how}.")
        if "*" in manifest.approximate and "*" not in manifest.tolerances:
            return self._unchecked(manifest.approximate["*"])
        self._far_off = far_off(self.bundle, frames, simulated, emulated)
        try:
            self._trace(toolchain, [(index, frames[index], emulated[index]) for index in suspects])
        except _MISHAPS as error:
            return self._without_traces(f"the traced run did not finish ({_cause(error)})")
        if not self.layers:
            return self._without_traces("the emulator left no layer traces that edgekit can match")
        return self._by_layers(scope)

    def _trace(self, toolchain: Toolchain, runs: Sequence[tuple[int, Feed, Feed]]) -> None:
        found = []
        with tracing(self.bundle, toolchain) as run:
            for index, frame, outputs in tracked(runs, "Comparing layer by layer", len(runs)):
                traced = run(frame)
                self.log, given = traced.log, self.in_simulation(traced.files)
                if not given:
                    return
                judge = Judge(self.imported, self.bundle.manifest, given)
                computed = LayerReader(self.bundle.path / SIM, [*given, *outputs], given).run(frame | given)
                # An output counts twice, as traced and as returned: the traces may be of another run.
                for name, values in (*given.items(), *outputs.items()):
                    found.append(judge.compare(name, index, computed[name], values))
        self.layers = found

    def in_simulation(self, files: Feed) -> Feed:
        """The traces under the names and in the shapes that `sim.onnx` has."""
        network, logs, matched = self.imported.network, self.bundle.path / LOGS, {}
        for boundary in self.metadata.subgraphs:
            traces = traced_tensors(files, logs, boundary.name, is_alone=len(self.metadata.subgraphs) == 1)
            for name in sorted(traces, key=len):
                traces.setdefault(unnumbered(name), traces[name])
            made = {name.removesuffix(CONVERTED) for name in traces} - set(boundary.inputs)
            # Each subgraph converts its inputs itself, so a conversion goes with the layers that read it.
            converted = {
                name
                for output in made & network.producers.keys()
                for reader in (output, network.before_reshapes(output))
                for name in network.producers[reader].inputs
            }
            for layer in (layer for layer in self.imported.fixed if layer.kind is not Kind.INDEX):
                for name in set(layer.outputs) & (made if layer.nodes else converted):
                    values = traces.get(network.origin(name) + CONVERTED, traces.get(name))
                    source = network.before_reshapes(name)
                    if values is None or network.producers[source].op == "GlobalAveragePool":
                        continue  # TIDL traces only the first channel of a global pool
                    if _squeezed(values.shape) == _squeezed(network.shape(name)):
                        matched[name] = values.reshape(network.shape(name))
                        matched.setdefault(source, values.reshape(network.shape(source)))
        return matched

    def _by_layers(self, scope: str) -> Check:
        if faults := [found for found in self.layers if found.is_fault]:
            return self._blame(faults)
        if any(not found.is_within for found in self.layers):
            causes = self.bundle.manifest.approximate
            loose = next(found.tensor for found in self.layers if not found.is_within)
            if loose in causes and loose not in self.bundle.manifest.tolerances:
                return self._unchecked(causes[loose])
            return self._without_traces(f"an approximate layer before {self.names.of(loose)!r} left no trace")
        if not any(found.differing for found in self.layers):
            return self._without_traces("the layer traces do not explain the difference")
        return Check(
            _NAME,
            "confirmed",
            f"Layer by layer, TI's emulator is within the manifest's tolerance of {scope}. "
            f"The steps add up {_worst(self.outputs)}.",
        )

    def _blame(self, faults: list[Deviation]) -> Check:
        network = self.imported.network
        order = {name: place for place, name in enumerate(network.producers)}
        first = min(faults, key=lambda found: (order.get(found.tensor, -1), -found.largest))
        allowed = f"the manifest allows {first.allowed}" if first.allowed else "it should be exact"
        message = (
            "The first layer where TI's emulator differs from sim.onnx is "
            f"{self.names.describe(first.tensor)}: {first}, and {allowed}."
        )
        if others := len({found.tensor for found in faults}) - 1:
            message += f" {others} later layer(s) differ too, on the emulator's own inputs."
        seen, layer = {found.tensor for found in self.layers}, network.producers.get(first.tensor)
        inputs = (name for name in (layer.inputs if layer else ()) if name in network.producers)
        if unseen := [self.names.of(name) for name in inputs if name not in seen]:
            message += f" Its input {unseen[0]!r} left no trace, so the cause may lie before it."
        return Check(_NAME, "failed", message, "emulator-differs", self.names.of(first.tensor))

    def _without_traces(self, why: str) -> Check:
        faults = [found for found in self.outputs if found.is_fault or found.tensor in self._far_off]
        if not faults:
            return self._unchecked(f"approximate layers may be the cause, but {why}")
        message = f"{_DIFFERS} {_worst(faults)}. No layer can be named: {why}."
        return Check(_NAME, "failed", message, "emulator-differs")

    def _unchecked(self, why: str) -> Check:
        message = f"{_DIFFERS} {_worst(self.outputs)}. This cannot be judged: {why.rstrip('.')}."
        return Check(_NAME, "unchecked", message)


def _cause(error: BaseException) -> str:
    return (error.cause if isinstance(error, EdgekitError) else str(error) or type(error).__name__).rstrip(
        "."
    )


def _worst(outputs: list[Deviation]) -> str:
    worst = max(outputs, key=lambda found: (not found.is_within, found.largest))
    return f"in output {worst.tensor!r}: {worst}"


def _squeezed(shape: Sequence[int]) -> list[int]:
    return [size for size in shape if size != 1]
