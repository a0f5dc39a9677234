"""The steps of `optimize` that change a model's inputs: the loop, then the embedded preprocessing."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import onnx_ir as ir

from edgekit.errors import CheckFailed, InputError
from edgekit.frontend.opset import raise_opset
from edgekit.graph.nodes import name_of
from edgekit.graph.session import largest_change
from edgekit.optimizer import embedding, embedding_graph, files, loop
from edgekit.optimizer.embedding import Embedded
from edgekit.optimizer.fp16 import MOST_CHANGE
from edgekit.optimizer.fp16.rounding import rounding_session
from edgekit.optimizer.loop import STEPS, Looped, add_loop, python_loop
from edgekit.optimizer.running import Reference, session_of
from edgekit.optimizer.samples import Shapes
from edgekit.recipe import Preprocess
from edgekit.tensors import Feed


@dataclass(frozen=True, kw_only=True)
class Wrapped:
    reference: Reference  # what the wrapped model must give
    library: str | None  # of the operators that it needs
    loop: Looped | None
    embedded: Embedded | None
    warnings: list[str]


@dataclass(frozen=True, kw_only=True)
class Wrapping:
    states: Mapping[str, str] = field(default_factory=dict)
    timestep: str | None = None
    embeds: bool = False

    def __post_init__(self) -> None:
        if self.timestep is not None and not self.states:
            raise InputError("--timestep belongs to a loop.", "Add --loop IN=OUT, or leave it out.")
        if self.embeds:
            embedding.extensions_library()

    def __bool__(self) -> bool:
        return bool(self.states or self.embeds)

    def fitted(self, graph: ir.Graph, shapes: Shapes) -> "Wrapping":
        """What concerns one model of a folder. In a pipeline, several may have an input called `sample`."""
        inputs, outputs = (set(map(name_of, values)) for values in (graph.inputs, graph.outputs))
        own = replace(self, embeds=self.embeds and bool(embedding.image_inputs(graph, shapes)))
        loops = inputs.issuperset(self.states) and outputs.issuperset(self.states.values())
        return own if loops else replace(own, states={}, timestep=None)

    def prepared(self, model: ir.Model, shapes: Shapes, preprocess: Preprocess) -> ir.Model:
        """Refuse before the slow steps, and raise an opset that is too old while ONNX still can."""
        if self.states:
            loop.require_loopable(model.graph, self.states, self.timestep)
        if self.embeds:
            embedding.image_input(model.graph, shapes, preprocess)
        oldest = embedding_graph.OLDEST_OPSET if self.embeds else loop.OLDEST_OPSET
        if self and model.opset_imports[""] < oldest:
            return raise_opset(ir.from_proto(files.whole(model)))
        return model

    def unrolled(self, model: ir.Model, frames: Sequence[Feed]) -> Feed | None:
        """What a few steps give, if there is a loop whose results repeat."""
        return python_loop(session_of(model), self.states, self.timestep, frames) if self.states else None

    def drift(self, halved: ir.Model, frames: Sequence[Feed], unrolled: Feed) -> list[str]:
        """Warnings. fp16 was judged on one step, and later ones meet other values."""
        got = python_loop(rounding_session(halved), self.states, self.timestep, frames)
        change, output = largest_change([unrolled], [got]) if got else (0.0, "")
        if not math.isfinite(change):
            raise CheckFailed(
                f"With true rounding, {STEPS} steps in fp16 give NaN or infinity in {output!r}, "
                "though one step does not.",
                "Nothing was written. Give --data that holds later states too, or leave out --fp16.",
            )
        warning = f"After {STEPS} steps, simulated fp16 has changed {output} by {change:.2g} of its RMS."
        return [warning] if change > MOST_CHANGE else []

    def apply(
        self,
        model: ir.Model,
        shapes: Shapes,
        preprocess: Preprocess,
        reference: Reference,
        images: Sequence[Path],
    ) -> Wrapped:
        looped, embedded, library, warnings = None, None, None, []
        if self.states:
            # Only the first of the random frames has the batch of 1 that a decoder gives.
            frames: Sequence[Feed] = reference.frames[:1] if self.embeds else reference.frames
            looped, reference = add_loop(model, self.states, self.timestep, frames)
            if looped.change is None:
                warnings.append("The step draws random numbers, so the loop was run but not compared.")
        if self.embeds:
            spec = embedding.image_input(model.graph, shapes, preprocess)
            embedded, reference, more = embedding.embed(model, spec, preprocess, reference.frames[0], images)
            library, warnings = embedding.extensions_library(), warnings + more
        return Wrapped(
            reference=reference, library=library, loop=looped, embedded=embedded, warnings=warnings
        )
