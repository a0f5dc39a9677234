"""Mean average precision."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from edgekit.data.labels.boxes import read_boxes
from edgekit.errors import InputError
from edgekit.evaluate.tasks.layouts import describe, find_decoder
from edgekit.evaluate.tasks.precision import Matches, average_precision, matches
from edgekit.evaluate.tasks.task import Boxes, Measure, Setting, Task
from edgekit.tensors import Array, Feed

_FLOOR = 0.01  # of the scores that are ranked


class Detect(Task[Matches]):
    fewest_classes = 1
    chance = 0.03

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        if setting.input_size is None:
            raise InputError("--task detect needs a model that takes an image.", "Leave out --task.")
        self.titles = {"map": "mAP", "map50": "mAP at IoU 0.5", "map75": "mAP at IoU 0.75"}
        self._setting, self._size = setting, setting.input_size
        self._decoder = find_decoder(setting, self._size)
        self.notes.append(describe(self._decoder))
        if (classes := self._decoder.classes) and self.class_names:
            if len(self.class_names) == len(classes):
                self.class_names = ["background"] * classes.start + list(self.class_names)
            else:
                setting.require_names_for(
                    sum(part.width for part in self._decoder.parts) - self._decoder.scores.start
                )
        if self.options.labels:
            self._open_labels(self.options.labels)
        else:
            self.notes.append(f"Float's boxes count from a score of {self.confidence:g}.")

    def answer(self, outputs: Feed) -> Boxes:
        return self._decoder.boxes(outputs, min(_FLOOR, self.confidence))

    def against_float(self, index: int, expected: Feed, actual: Feed) -> Matches:
        truth = self._decoder.boxes(expected, self.confidence)
        return matches(self.answer(actual), truth.xyxy, truth.classes, np.zeros(len(truth.xyxy), bool))

    def against_label(self, index: int, outputs: Sequence[Feed]) -> list[Matches]:
        truth, shown = self._truth(index)
        found = []
        for answer in map(self.answer, outputs):
            inside = Boxes(answer.xyxy.clip(*shown), answer.scores, answer.classes)
            found.append(matches(inside, truth[:, :4], truth[:, 4], truth[:, 5] > 0))
        return found

    def disagreement(self, summary: Matches) -> float:
        """The share of boxes that are lost or made up, averaged over the overlaps."""
        hits = np.bitwise_count(summary.found["hit"]) / 10
        made_up = np.count_nonzero((hits == 0) & (summary.found["score"] >= self.confidence))
        boxes = len(summary.wanted) + made_up
        return 1 - float(hits.sum() / boxes) if boxes else 0.0

    def measure(self, summaries: Sequence[Matches]) -> tuple[list[int], Measure]:
        return average_precision(summaries)

    def _open_labels(self, path: Path) -> None:
        self.labels, names = read_boxes(path, self._setting.frames, self.class_names, self._decoder.classes)
        if not self.class_names:
            self.class_names = [names.get(number, str(number)) for number in range(max(names, default=0) + 1)]
        for index in self.labels.by_frame:  # to refuse them before the long run
            self._truth(index)

    def _truth(self, index: int) -> tuple[Array, tuple[Array, Array]]:
        """The true boxes in the input's pixels, and the limits of the image there."""
        assert self.labels
        label = self.labels.by_frame[index]
        where = self._setting.label_placement(
            index, self._size, label.size, f"Its entry in {self.options.labels}"
        )
        scale = np.tile(np.divide(where.original, 1 if label.are_shares else label.size or where.original), 2)
        rows, (down, across) = label.rows.copy(), where.covered
        shown = np.tile([across.start, down.start], 2), np.tile([across.stop, down.stop], 2)
        rows[:, :4] = where.boxes_to_input(rows[:, :4] * scale)
        if min(where.offset) < 0:  # the model cannot find what a crop cut away
            rows[:, :4] = rows[:, :4].clip(*shown)
            rows = rows[(rows[:, 2:4] > rows[:, :2]).all(1)]
        return rows, shown
