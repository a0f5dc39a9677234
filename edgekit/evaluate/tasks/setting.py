"""What a task is made from."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from edgekit.bundle import Array, Feed, Manifest, TensorSpec
from edgekit.data.frames import Frames
from edgekit.data.preprocess import Placement, channel_axis, placement
from edgekit.data.resampling import Size
from edgekit.errors import InputError
from edgekit.recipe import EvalSettings

_ROUNDING = 1e-3
_SAME_ASPECT = 0.03


@dataclass(frozen=True)
class Setting:
    options: EvalSettings
    manifest: Manifest
    frames: Frames
    outputs: Sequence[TensorSpec]
    class_names: Sequence[str]
    samples: Sequence[int]  # the frames whose float outputs show how to read the model
    run_float: Callable[[int], Feed]

    @property
    def input_size(self) -> Size | None:
        """Of the first input that has the form of an image."""
        for shape in (spec.shape for spec in self.manifest.inputs):
            if (axis := channel_axis(shape)) is not None:
                height, width = shape[-3:-1] if axis == len(shape) - 1 else shape[-2:]
                return width, height
        return None

    def sampled(self) -> Iterator[Feed]:
        return map(self.run_float, self.samples)

    def threshold(self, output: str) -> float:
        """Between the two classes of a single score: a probability, or else a logit."""
        return 0.5 if all(are_shares(outputs[output]) for outputs in self.sampled()) else 0.0

    def placement(self, index: int, size: Size) -> Placement:
        """Of a frame in an input of `size`. An array fills it."""
        return placement(self.frames.sizes(index) or size, size, self.manifest.preprocess)

    def label_placement(self, index: int, size: Size, drawn_at: Size | None, label: str) -> Placement:
        """Labels may be drawn on a scaled copy of the image, but not on a turned or cropped one."""
        where = self.placement(index, size)
        if drawn_at and self.frames.paths and not drawn_at == size == where.scaled:
            (width, height), (our_width, our_height) = drawn_at, where.original
            if abs(width * our_height / (height * our_width) - 1) > _SAME_ASPECT + 1 / min(drawn_at):
                raise InputError(
                    f"The image {self.frames.names[index]} is {our_width}x{our_height} when upright. "
                    f"{label} is {width}x{height}.",
                    "Give labels that cover the whole image, turned as its EXIF data turn it.",
                )
        return where

    def require_names_for(self, count: int | None) -> None:
        if count and len(self.class_names) not in (0, count):
            raise InputError(
                f"{self.options.classes} names {len(self.class_names)} classes, and the model has {count}.",
                "List each of the model's classes, one a line, and nothing else.",
            )

    def misfit(self, wanted: str) -> InputError:
        found = ", ".join(f"{spec.name} {list(spec.shape)}" for spec in self.outputs)
        return InputError(
            f"--task {self.options.task} needs {wanted}, and the outputs are {found}.",
            "Check --task, or choose among the outputs with --task-output.",
        )


def are_shares(values: Array) -> bool:
    return bool(((values >= -_ROUNDING) & (values <= 1 + _ROUNDING)).all())
