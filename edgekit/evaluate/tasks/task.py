"""What the tasks share: a small summary of each frame, and figures from any weighting of the frames."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from edgekit.bundle import Manifest
from edgekit.data.frames import Frames
from edgekit.data.labels import Labels
from edgekit.data.preprocess import Placement, Size, channel_axis, placement
from edgekit.errors import InputError
from edgekit.evaluate.tasks.score import ClassScore, TaskScore, judge, metric_scores
from edgekit.recipe import EvalSettings
from edgekit.tensors import Array, Feed, TensorSpec

_ROUNDING = 1e-3
_SAME_ASPECT = 0.03
_CONFIDENCE = 0.4
_FEWEST_LABELLED = 30
Summary = TypeVar("Summary")
# From weights [R, frames] to the metrics [R, metrics], and the main one by class [R, classes].
Measure = Callable[[Array], tuple[Array, Array]]


@dataclass(frozen=True)
class Classes:
    """The five likeliest, best first."""

    classes: Array
    scores: Array  # as the model gives them


@dataclass(frozen=True)
class Masks:
    masks: dict[str, Array]  # by output: a class for each pixel of the model's input, [H, W]


@dataclass(frozen=True)
class Boxes:
    """Best first."""

    xyxy: Array  # [N, 4], in pixels of the model's input
    scores: Array
    classes: Array

    def picked(self, rows: Array) -> "Boxes":
        return Boxes(self.xyxy[rows], self.scores[rows], self.classes[rows])


Answer = Classes | Masks | Boxes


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


class Task(ABC, Generic[Summary]):
    titles: dict[str, str]  # by metric; the first is the main one
    chance = 0.0  # what guessing scores
    all_or_nothing = False  # each frame is right or wrong
    fewest_classes = 2  # in float's answers; a model that ignores its input could agree with fewer

    def __init__(self, setting: Setting) -> None:
        self.options, self.class_names, self.outputs = setting.options, setting.class_names, setting.outputs
        self.labels: Labels[Any] | None = None
        self.notes: list[str] = []
        self.confidence = self.options.confidence or _CONFIDENCE  # from which a box counts as found

    @abstractmethod
    def answer(self, outputs: Feed) -> Answer: ...

    @abstractmethod
    def against_float(self, index: int, expected: Feed, actual: Feed) -> Summary: ...

    @abstractmethod
    def against_label(self, index: int, outputs: Sequence[Feed]) -> list[Summary]: ...

    @abstractmethod
    def measure(self, summaries: Sequence[Summary]) -> tuple[list[int], Measure]:
        """The classes that occur, and how to score these frames."""

    @abstractmethod
    def disagreement(self, summary: Summary) -> float:
        """From 0, where a frame's answer is the truth, to 1."""

    def class_name(self, number: int) -> str:
        return self.class_names[number] if 0 <= number < len(self.class_names) else str(number)

    def row_name(self, number: int) -> str:
        """Of a class that `measure` gave."""
        return self.class_name(number)

    def scorer(self) -> "Scorer":
        return Scorer(self)


class Scorer:
    """Scores one quantized model beside the float one."""

    def __init__(self, task: Task[Any]) -> None:
        self._task = task
        self._float: list[Any] = []
        self._quantized: list[Any] = []
        self._disagreements: dict[int, float] = {}

    def add(self, index: int, expected: Feed, actual: Feed) -> None:
        task = self._task
        agreement = task.against_float(index, expected, actual)
        self._disagreements[index] = task.disagreement(agreement)
        if task.labels is None:
            self._quantized.append(agreement)
        elif index in task.labels.by_frame:
            of_float, of_quantized = task.against_label(index, [expected, actual])
            self._float.append(of_float)
            self._quantized.append(of_quantized)

    def disagreement(self, index: int) -> float:
        """How far a frame's answer lies from the float model's, from 0 to 1."""
        return self._disagreements[index]

    def result(self) -> TaskScore:
        task, labels, count = self._task, self._task.labels, len(self._quantized)
        classes, quantized = task.measure(self._quantized)
        float_classes, reference = task.measure(self._float) if labels else ([], None)
        metrics = metric_scores(task.titles, reference, quantized, count, widen=task.all_or_nothing)
        once = np.ones((1, count))
        after = dict(zip(classes, quantized(once)[1][0].tolist(), strict=True))
        before = dict.fromkeys(after, 1.0)
        if reference:
            before = dict(zip(float_classes, reference(once)[1][0].tolist(), strict=True))
        pairs = {n: (before.get(n, np.nan), after.get(n, np.nan)) for n in sorted(after | before)}
        judged = judge(task.options, metrics, count, task.chance)
        if judged.gates and labels and count < min(len(labels.unlabelled), _FEWEST_LABELLED):
            total = count + len(labels.unlabelled)
            judged.failures.append(
                f"The limits cannot be judged: only {count} of {total} frames have a label."
            )
        if not (labels or judged.failures) and 0 < len(classes) < task.fewest_classes:
            judged.enough_frames = False
            judged.warnings.append(
                f"The float model answers only class {task.row_name(classes[0])} on these frames, so "
                "agreement shows little. Check the preprocessing, or use other frames."
            )
        return TaskScore(
            name=str(task.options.task),
            metric=metrics[0].name,
            float=metrics[0].float,
            quantized=metrics[0].quantized,
            drop=metrics[0].drop,
            labelled=labels is not None,
            frames=count,
            frames_without_labels=len(labels.unlabelled) if labels else 0,
            labels_without_frames=len(labels.unused) if labels else 0,
            enough_frames=judged.enough_frames,
            metrics=metrics,
            per_class=tuple(
                ClassScore(name=task.row_name(n), float=a, quantized=b, drop=a - b)
                for n, (a, b) in pairs.items()
            ),
            gates=tuple(judged.gates),
            float_fault=judged.doubt,
            notes=(*task.notes, *(labels.notes if labels else ())),
            failures=tuple(judged.failures),
            warnings=(*(labels.warnings() if labels else ()), *judged.warnings),
        )


def ratio(part: Array, whole: Array) -> Array:
    """NaN where the whole is 0."""
    return np.asarray(part / np.where(whole > 0, whole, np.nan))


def class_mean(values: Array) -> Array:
    """Over the classes of axis 1 that occur."""
    return ratio(np.nansum(values, 1), np.isfinite(values).sum(1))
