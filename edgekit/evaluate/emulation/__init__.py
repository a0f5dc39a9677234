"""Does TI's emulator compute what `sim.onnx` predicts, and if not, which layer is the first to differ?"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from edgekit.bundle import CHECK_FRAMES, LOGS, SIM, Bundle, Check, Feed
from edgekit.data.frames import open_frames
from edgekit.errors import EdgekitError
from edgekit.evaluate.emulation.differences import Difference, Judge, far_off
from edgekit.evaluate.layers.reader import LayerReader
from edgekit.graph.session import Session
from edgekit.progress import tracked
from edgekit.runtime.inference import on_emulator
from edgekit.runtime.toolchain import Toolchain
from edgekit.runtime.traces import tracing
from edgekit.tidl.artifacts import Metadata
from edgekit.tidl.diagnostics import traced_tensors
from edgekit.tidl.importer import Imported
from edgekit.tidl.layers import Kind
from edgekit.tidl.naming import UserNames
from edgekit.tidl.ranges import CONVERTED

# None of these may cost the user a finished compile.
_MISHAPS = (EdgekitError, OSError, MemoryError, KeyboardInterrupt)
_NAME = "emulator"
_DIFFERS = "TI's emulator differs from sim.onnx"


@dataclass
class Emulation:
    """The comparison on a bundle's check frames, and the evidence that `check` gathers."""

    bundle: Bundle
    imported: Imported
    metadata: Metadata
    names: UserNames
    outputs: list[Difference] = field(default_factory=list)  # from end to end
    layers: list[Difference] = field(default_factory=list)  # each on the emulator's own inputs
    log: str = ""  # of the traced run
    _far_off: set[str] = field(default_factory=set)

    def check(self, toolchain: Toolchain) -> Check:
        manifest = self.bundle.manifest
        frames = list(open_frames(self.bundle.path / CHECK_FRAMES, manifest.inputs, manifest.preprocess))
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
        self._far_off = far_off(self.bundle, simulated, emulated)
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

    def _blame(self, faults: list[Difference]) -> Check:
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


def _worst(outputs: list[Difference]) -> str:
    worst = max(outputs, key=lambda found: (not found.is_within, found.largest))
    return f"in output {worst.tensor!r}: {worst}"


def _squeezed(shape: Sequence[int]) -> list[int]:
    return [size for size in shape if size != 1]
