"""From the user's model to the float graph that is planned and quantized."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import onnx_ir as ir

from edgekit.bundle import Feed, PixelAdapter, TensorSpec
from edgekit.errors import CheckFailed, InputError
from edgekit.graph import compare
from edgekit.graph.clean import clean
from edgekit.graph.load import fix_shapes, load_model
from edgekit.graph.nodes import spec_of
from edgekit.graph.pixels import take_pixels
from edgekit.recipe import CompileSettings
from edgekit.targets import Sdk
from edgekit.tidl.placement import place


@dataclass(frozen=True)
class Source:
    """The user's own model, at fixed input sizes."""

    name: str
    model: ir.Model
    notes: list[str]

    @property
    def inputs(self) -> tuple[TensorSpec, ...]:
        return tuple(map(spec_of, self.model.graph.inputs))


@dataclass(frozen=True)
class Prepared:
    model: ir.Model
    denied: dict[str, str]


def open_source(path: Path, settings: CompileSettings) -> Source:
    model = load_model(path)
    for value in model.graph.outputs:
        if value.type is not None and not isinstance(value.type, ir.TensorType):
            raise InputError(
                f"Output {value.name!r} is not a tensor.", "Export the model with tensor outputs."
            )
    return Source(path.stem, model, fix_shapes(model, settings.shape))


def prepare(
    source: Source, sdk: Sdk, frames: Sequence[Feed], adapters: Mapping[str, PixelAdapter]
) -> Prepared:
    """Clean the graph, and check on `frames` that it still gives the original's results."""
    wanted = compare.results(source.model, frames)
    model = clean(source.model, sdk)
    take_pixels(model, adapters)
    pixels = [
        {name: adapters[name].pixels(v) if name in adapters else v for name, v in f.items()} for f in frames
    ]
    change, output = compare.largest_change(wanted, compare.results(model, pixels))
    if change > compare.TOLERANCE:
        raise CheckFailed(
            f"Cleaning the graph changed output {output!r} by {change:.2g} of its size.",
            "If the model draws random numbers, export it in eval mode. Otherwise report this as a "
            "fault of edgekit.",
        )
    return Prepared(model, place(model, sdk))
