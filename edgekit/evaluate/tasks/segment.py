"""Mean IoU, from the pixels of all frames together."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from edgekit.data.labels import Labels
from edgekit.data.labels.masks import find_masks, read_mask
from edgekit.data.preprocess import Size
from edgekit.errors import InputError
from edgekit.evaluate.tasks.task import Masks, Measure, Setting, Task, class_mean, ratio
from edgekit.tensors import Array, Feed, TensorSpec

NO_CLASS = -1  # where an output is not a number
_VOID = 255
_USELESS = 0.08  # mean IoU, however many classes there are
_CLASSES = 1 << 16  # an output's share of the numbers that tell all outputs' classes apart
Overlaps = Array  # a row for each class that occurs: its number, intersection and union


@dataclass(frozen=True)
class ClassMap:
    shape: tuple[int, ...]  # with three axes
    axis: int  # of the channels
    threshold: float | None  # for one channel of scores
    size: Size  # of the mask to make

    @property
    def count(self) -> int | None:
        """Unknown for an output that already holds class numbers."""
        channels = self.shape[self.axis]
        return channels if channels > 1 else None if self.threshold is None else 2

    def mask(self, output: Array) -> Array:
        planes = np.moveaxis(output.reshape(self.shape), self.axis, 0)
        if len(planes) > 1:
            mask = planes.argmax(0)
        elif self.threshold is None:
            mask = np.rint(np.nan_to_num(planes[0].astype(float)).clip(NO_CLASS, 0xFFFF))
        else:
            mask = planes[0] > self.threshold
        mask = np.where(np.isnan(planes).any(0), NO_CLASS, mask.astype(np.int32))
        if mask.shape == self.size[::-1]:
            return mask
        sides = zip(mask.shape, self.size[::-1], strict=True)
        return mask[np.ix_(*((2 * np.arange(new) + 1) * old // (2 * new) for old, new in sides))]


def class_map(spec: TensorSpec, setting: Setting, input_size: Size | None) -> ClassMap | None:
    shape = spec.shape[1:] if len(spec.shape) == 4 and spec.shape[0] == 1 else spec.shape
    shape = (1, *shape) if len(shape) == 2 else shape
    if len(shape) != 3 or min(shape) < 1:
        return None
    sizes = {0: (shape[2], shape[1]), 2: (shape[1], shape[0])}
    aspect = input_size[0] / input_size[1] if input_size else 1
    misfits = {axis: abs(math.log(width / height / aspect)) for axis, (width, height) in sizes.items()}
    axis = min(misfits, key=misfits.__getitem__)
    if min(sizes[axis]) < 2:
        return None
    threshold = None
    if shape[axis] == 1 and np.dtype(spec.dtype).kind == "f":
        seen = (outputs[spec.name] for outputs in setting.sampled())
        if any(((values != np.rint(values)) | (values < 0)).any() for values in seen):
            threshold = setting.threshold(spec.name)
    return ClassMap(shape, axis, threshold, input_size or sizes[axis])


class Segment(Task[Overlaps]):
    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self.titles, self._setting = {"miou": "mean IoU"}, setting
        self._maps: dict[str, ClassMap] = {}
        for spec in setting.outputs:
            if found := class_map(spec, setting, setting.input_size):
                self._maps[spec.name] = found
                if found.threshold is not None:
                    self.notes.append(f"{spec.name} above {found.threshold:g} is class 1.")
            else:
                self.notes.append(f"{spec.name} is no map of classes, and is not scored.")
        if not self._maps:
            raise setting.misfit("a map of class scores or numbers, such as [1, classes, H, W]")
        for found in self._maps.values():
            setting.require_names_for(found.count)
        self._ignored, self._white_is_one = self.options.ignore_index or (_VOID,), False
        if self.options.labels:
            self._open_labels(self.options.labels)

    def answer(self, outputs: Feed) -> Masks:
        return Masks({name: found.mask(outputs[name]) for name, found in self._maps.items()})

    def against_float(self, index: int, expected: Feed, actual: Feed) -> Overlaps:
        parts = []
        for position, (name, found) in enumerate(self._maps.items()):
            shown = self._setting.placement(index, found.size).covered
            truth = found.mask(expected[name])[shown]
            kept = ~np.isin(truth, (NO_CLASS, *self.options.ignore_index))
            parts.append(self._overlaps(truth[kept], found.mask(actual[name])[shown][kept]))
            parts[-1][:, 0] += position * _CLASSES
        return np.concatenate(parts)

    def against_label(self, index: int, outputs: Sequence[Feed]) -> list[Overlaps]:
        ((name, found),) = self._maps.items()
        truth = self._truth(index, found)
        kept = truth != NO_CLASS
        return [self._overlaps(truth[kept], found.mask(side[name])[kept]) for side in outputs]

    def disagreement(self, summary: Overlaps) -> float:
        """Pooled over the classes, so that a few pixels of a rare one do not make the worst frame."""
        return 1 - float(summary[:, 1].sum() / summary[:, 2].sum()) if len(summary) else 0.0

    def measure(self, summaries: Sequence[Overlaps]) -> tuple[list[int], Measure]:
        classes = np.unique(np.concatenate([summary[:, 0] for summary in summaries]))
        shared, either = counts = np.zeros((2, len(summaries), len(classes)))
        for frame, summary in enumerate(summaries):
            counts[:, frame, np.searchsorted(classes, summary[:, 0])] = summary[:, 1:].T

        def measured(weights: Array) -> tuple[Array, Array]:
            by_class = ratio(weights @ shared, weights @ either)
            return class_mean(by_class)[:, None], by_class

        return classes.tolist(), measured

    def row_name(self, number: int) -> str:
        position, name = number // _CLASSES, self.class_name(number % _CLASSES)
        return f"{list(self._maps)[position]}: {name}" if len(self._maps) > 1 else name

    def _overlaps(self, truth: Array, mask: Array) -> Overlaps:
        count = max(truth.max(initial=0), mask.max(initial=0)) + 1
        parts = (truth[truth == mask], truth, mask[mask != NO_CLASS])
        shared, true, given = (np.bincount(part, minlength=count) for part in parts)
        rows = np.column_stack([np.arange(count), shared, true + given - shared])
        return np.asarray(rows[(rows[:, 2] > 0) & ~np.isin(rows[:, 0], self.options.ignore_index)])

    def _open_labels(self, folder: Path) -> None:
        if len(self._maps) > 1:
            raise InputError(
                f"The model gives {len(self._maps)} masks, and the labels can describe only one.",
                f"Choose it with --task-output: {', '.join(self._maps)}.",
            )
        ((name, found),) = self._maps.items()
        labels: Labels[Any] = find_masks(folder, self._setting.frames)
        self.labels = labels
        count = found.count or 1 + max(found.mask(side[name]).max() for side in self._setting.sampled())
        # One class everywhere scores nearly 1 / count.
        self.chance = max(1 / max(count, 2), _USELESS)
        if count <= 2 and not self.options.ignore_index:
            # One mask with a 1 settles it, and nearly always the first does.
            self._white_is_one = not any((read_mask(path, 2) == 1).any() for path in labels.by_frame.values())
        if self._white_is_one:
            labels.notes.append(f"The masks are black and white, so {_VOID} is class 1.")
        else:
            labels.notes.append(f"Pixels labelled {', '.join(map(str, self._ignored))} are left out.")
        for index in labels.by_frame.keys() & self._setting.samples:  # to refuse them before the long run
            self._truth(index, found)

    def _truth(self, index: int, found: ClassMap) -> Array:
        assert self.labels
        path = self.labels.by_frame[index]
        mask = read_mask(path, found.count or len(self.class_names) or _VOID, self._ignored)
        if self._white_is_one:
            mask[mask == _VOID] = 1
        ignored, count = np.isin(mask, self._ignored), found.count or len(self.class_names) or _CLASSES
        if len(outside := mask[~ignored & ((mask < 0) | (mask >= count))]):
            raise InputError(
                f"{path} has the class {outside[0]}, and the model's run from 0 to {count - 1}.",
                f"Number the masks as the model does, or leave it out with --ignore-index {outside[0]}.",
            )
        where = self._setting.label_placement(index, found.size, mask.shape[::-1], str(path))
        return where.mask_to_input(np.where(ignored, NO_CLASS, mask), NO_CLASS)
