"""Top-1 and top-5."""

import math
from collections.abc import Sequence

import numpy as np

from edgekit.data.labels.classes import read_classes
from edgekit.evaluate.tasks.task import Classes, Measure, Setting, Task, ratio
from edgekit.tensors import Array, Feed

_TOP = 5
Ranked = tuple[int, int]  # the true class, and its place in the answer: _TOP if it has none


class Classify(Task[Ranked]):
    all_or_nothing = True

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        spec = setting.outputs[0]
        size = math.prod(spec.shape)
        if len(setting.outputs) > 1 or size != max(spec.shape, default=1) or size < 1:
            raise setting.misfit("one output with a score for each class")
        self._output, self._threshold = spec.name, None
        self._gives_class = size == 1 and np.dtype(spec.dtype).kind in "iub"
        count = len(self.class_names) or None if self._gives_class else max(size, 2)
        if size == 1 and not self._gives_class:
            self._threshold = setting.threshold(spec.name)
            self.notes.append(f"{spec.name} above {self._threshold:g} is class 1.")
        setting.require_names_for(count)
        self.titles = {"top1": "top-1"} | ({"top5": "top-5"} if size > _TOP else {})
        self.chance = 1 / count if count else 0
        if source := self.options.labels:
            self.labels, self.class_names = read_classes(source, setting.frames, self.class_names, count)

    def answer(self, outputs: Feed) -> Classes:
        scores = outputs[self._output].ravel().astype(float)
        if np.isnan(scores).any():
            return Classes(np.zeros(0, int), np.zeros(0))
        if self._gives_class:
            return Classes(scores.astype(int), np.ones(1))
        if self._threshold is not None:
            scores = np.array([2 * self._threshold - scores[0], scores[0]])
        best = np.argsort(-scores, kind="stable")[:_TOP]
        return Classes(best, scores[best])

    def against_float(self, index: int, expected: Feed, actual: Feed) -> Ranked:
        return self._ranked(int(next(iter(self.answer(expected).classes), -1)), actual)

    def against_label(self, index: int, outputs: Sequence[Feed]) -> list[Ranked]:
        assert self.labels
        return [self._ranked(self.labels.by_frame[index], side) for side in outputs]

    def disagreement(self, summary: Ranked) -> float:
        return summary[1] / _TOP

    def measure(self, summaries: Sequence[Ranked]) -> tuple[list[int], Measure]:
        truths, places = np.array(summaries, int).reshape(-1, 2).T
        order = np.argsort(truths)
        classes, starts = np.unique(truths[order], return_index=True)
        hits = np.column_stack([places == 0, places < _TOP])

        def measured(weights: Array) -> tuple[Array, Array]:
            right, seen = (np.add.reduceat(w[:, order], starts, 1) for w in (weights * hits[:, 0], weights))
            return ratio(weights @ hits, weights.sum(1, keepdims=True)), ratio(right, seen)

        return classes.tolist(), measured

    def _ranked(self, truth: int, outputs: Feed) -> Ranked:
        best = self.answer(outputs).classes.tolist()
        return truth, best.index(truth) if truth in best else _TOP
