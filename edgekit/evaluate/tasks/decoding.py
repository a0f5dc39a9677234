"""From a detector's outputs to its boxes, once their layout is known."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgekit.bundle import Array, Feed
from edgekit.data.resampling import Size
from edgekit.evaluate.tasks.answers import Boxes
from edgekit.evaluate.tasks.precision import overlaps
from edgekit.recipe import BoxFormat, Layout

_SAME_OBJECT = 0.45  # IoU
_MOST_CANDIDATES, _MOST_BOXES = 1000, 100
_HIGHEST_CLASS = np.iinfo(np.int16).max


@dataclass(frozen=True)
class Part:
    """An output, as columns of a table with a row for each candidate."""

    name: str
    width: int
    transposed: bool = False

    def of(self, outputs: Feed) -> Array:
        values = outputs[self.name].astype(float)
        return values.reshape(self.width, -1).T if self.transposed else values.reshape(-1, self.width)


def table_of(parts: Sequence[Part], outputs: Feed) -> Array:
    columns = [part.of(outputs) for part in parts]
    return np.hstack([part[: min(map(len, columns))] for part in columns])


@dataclass(frozen=True, kw_only=True)
class Decoder:
    layout: Layout
    parts: Sequence[Part]
    box: int = 0  # the first of its four columns
    scores: slice  # one column a class, unless there is `kind`
    kind: int | None = None  # the column of the class, in finished detections
    objectness: int | None = None
    squash: str | None = None  # sigmoid or softmax, for logits
    classes: range | None = None  # of `scores`, without a background
    cells: Array | None = None  # x, y and stride of each row, for raw grids
    box_format: BoxFormat = "cxcywh"
    unit: Size = (1, 1)  # pixels in a coordinate of 1

    def boxes(self, outputs: Feed, floor: float) -> Boxes:
        with np.errstate(all="ignore"):
            table = table_of(self.parts, outputs)
            xyxy, (scores, classes) = self.corners(table), self._best(table)
            usable = np.isfinite(xyxy).all(1) & (xyxy[:, 2:] > xyxy[:, :2]).all(1) & (scores >= floor)
            rows = np.flatnonzero(usable & (classes >= 0) & (classes <= _HIGHEST_CLASS))
            rows = rows[np.argsort(-scores[rows], kind="stable")[:_MOST_CANDIDATES]]
            found = Boxes(xyxy[rows], scores[rows], classes[rows].astype(int))
            return found.picked(_distinct(found) if self.kind is None else np.arange(len(rows))[:_MOST_BOXES])

    def corners(self, table: Array) -> Array:
        first, second = table[:, self.box : self.box + 2], table[:, self.box + 2 : self.box + 4]
        if self.cells is not None:
            strides = self.cells[:, 2:]
            first, second = (first + self.cells[:, :2]) * strides, np.exp(second.clip(max=20)) * strides
        if self.box_format == "cxcywh":
            first, second = first - second / 2, first + second / 2
        elif self.box_format == "xywh":
            second = first + second
        elif self.box_format == "yxyx":
            first, second = first[:, ::-1], second[:, ::-1]
        return np.hstack([first * self.unit, second * self.unit])

    def probabilities(self, table: Array) -> Array:
        scores = table[:, self.scores]
        if self.squash == "softmax":
            scores = np.exp(scores - scores.max(1, keepdims=True))
            return np.asarray(scores / scores.sum(1, keepdims=True))
        return self._squashed(scores)

    def _squashed(self, values: Array) -> Array:
        return (1 + np.tanh(values / 2)) / 2 if self.squash else values

    def _best(self, table: Array) -> tuple[Array, Array]:
        scores = self.probabilities(table)
        if self.classes is None:
            return scores[:, 0], np.rint(table[:, self.kind])
        scores = scores[:, self.classes.start : self.classes.stop]
        presence = 1 if self.objectness is None else self._squashed(table[:, self.objectness])
        return scores.max(1) * presence, scores.argmax(1) + self.classes.start


def _distinct(found: Boxes) -> Array:
    """Non-maximum suppression within each class."""
    rest, kept = np.arange(len(found.scores)), list[int]()
    while len(rest) and len(kept) < _MOST_BOXES:
        best, rest = rest[0], rest[1:]
        kept.append(best)
        apart = overlaps(found.xyxy[[best]], found.xyxy[rest])[0] < _SAME_OBJECT
        rest = rest[apart | (found.classes[rest] != found.classes[best])]
    return np.array(kept, int)
