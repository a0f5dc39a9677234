"""From a detector's outputs to its boxes. The layout is found from the float model's shapes and values."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from edgekit.data.preprocess import Size
from edgekit.errors import InputError
from edgekit.evaluate.tasks.precision import overlaps
from edgekit.evaluate.tasks.task import Boxes, Setting, are_shares
from edgekit.recipe import BoxFormat, Layout
from edgekit.tensors import Array, Feed, TensorSpec

_SAME_OBJECT = 0.45  # IoU
_MOST_CANDIDATES, _MOST_BOXES = 1000, 100
_HIGHEST_CLASS = np.iinfo(np.int16).max
_WANTED = "boxes and scores, one YOLO output, or rows of finished detections"
_STRIDES = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32))
# By width: the columns of the box, the score and the class. A seventh counts the batch.
_ROWS = {6: ((0, 4, 5), (0, 5, 4), (2, 1, 0)), 7: ((1, 6, 5), (1, 5, 6), (3, 2, 1))}
_MOST_ROWS = 2000  # of a frame, that are looked at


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


def find_decoder(setting: Setting, size: Size) -> Decoder:
    parts, count = _parts(setting)
    table, cells = _sample(setting, parts), _cells(count, size)
    width, rows = table.shape[1], _rows(parts, table)
    layout = setting.options.layout
    if layout is None and rows and (len(parts) > 1 or cells is None):
        layout = "rows"
    layout = layout or ("boxes-scores" if len(parts) > 1 else _yolo(parts[0], table, cells, setting))
    if layout == "rows":
        if rows is None:
            raise setting.misfit("rows of a box, a score and a whole class number for --layout rows")
        return _with_units(rows, table, setting, size)
    start = 5 if layout in ("yolov5", "yolox") else 4
    if width <= start or len(parts) > 2:
        raise setting.misfit(_WANTED)
    raw = layout == "yolox" and _is_raw(table)
    if raw and cells is None:
        raise setting.misfit("a row for each cell at strides of 8, 16 and 32 to decode YOLOX's grids")
    decoder = Decoder(
        layout=layout,
        parts=parts,
        scores=slice(start, None),
        objectness=4 if start == 5 else None,
        squash=None if are_shares(table[:, 4:]) else "sigmoid",
        classes=range(width - start),
        cells=cells if raw else None,
    )
    if layout == "boxes-scores":
        decoder = _without_background(decoder, table)
    elif decoder.squash and not setting.options.layout:  # mask coefficients or key points, more likely
        raise setting.misfit("scores from 0 to 1 after each box, or else --layout")
    return decoder if raw else _with_units(decoder, table, setting, size)


def describe(decoder: Decoder) -> str:
    unit = "pixels" if decoder.unit == (1, 1) else "shares of the input"
    facts = ["raw grids" if decoder.cells is not None else f"{decoder.box_format} boxes in {unit}"]
    if decoder.classes:
        facts.append(f"classes {decoder.classes[0]} to {decoder.classes[-1]}")
    if decoder.squash:
        facts.append(f"scores through a {decoder.squash}")
    return f"The outputs are read as --layout {decoder.layout}: {', '.join(facts)}."


def _parts(setting: Setting) -> tuple[list[Part], int]:
    """The boxes come first. Also returns the number of rows, or -1 if it varies."""
    shapes = [(spec, sides) for spec in setting.outputs if (sides := [n for n in spec.shape if n != 1])]
    if not shapes or any(len(sides) > 2 for _, sides in shapes):
        raise setting.misfit(_WANTED)
    if len(shapes) == 1:
        sides = shapes[0][1]
        count = -1 if -1 in sides else sides[0] if sides[-1] in _ROWS else max(sides)
        count = count if len(sides) == 2 else 1
    else:
        shared = [n for n in shapes[0][1] if all(n in sides for _, sides in shapes)]
        if not shared:
            raise setting.misfit(_WANTED)
        count = -1 if -1 in shared else max(shared)
    parts = [_part(spec, sides, count) for spec, sides in shapes]
    parts.sort(key=lambda part: (part.width != 4, part.width != 5, "box" not in part.name.lower()))
    if min(part.width for part in parts) < 1 or parts[0].width < (5 if len(parts) == 1 else 4):
        raise setting.misfit(_WANTED)
    if len(parts) > 1 and parts[0].width > 5:
        raise setting.misfit(_WANTED)
    if [part.width for part in parts] == [4, 4]:  # four classes: scores, but not boxes, are mostly near 0
        first = next(setting.sampled())
        parts.sort(key=lambda part: -float(np.median(part.of(first)[:, 1:3])))
    return parts, count


def _part(spec: TensorSpec, sides: Sequence[int], count: int) -> Part:
    if len(sides) == 1:
        return Part(spec.name, 1 if sides[0] == count else sides[0])
    return Part(spec.name, sides[1]) if sides[0] == count else Part(spec.name, sides[0], transposed=True)


def _sample(setting: Setting, parts: Sequence[Part]) -> Array:
    """Rows of the float model, without those that only fill an output up."""
    tables: list[Array] = []
    for position, index in enumerate((*setting.samples, *range(len(setting.frames)))):
        if tables and position >= len(setting.samples):
            break
        table = table_of(parts, setting.run_float(index))
        table = table[np.isfinite(table).all(1) & (table > 0).any(1)]
        if len(table):
            tables.append(table[:: 1 + len(table) // _MOST_ROWS].astype(np.float32))
    if not tables:
        raise InputError(
            "The float model finds nothing in these frames.", "Check --data and the preprocessing."
        )
    return np.concatenate(tables)


def _cells(count: int, size: Size) -> Array | None:
    for strides in _STRIDES:
        grids = [(-(-size[0] // stride), -(-size[1] // stride), stride) for stride in strides]
        if sum(width * height for width, height, _ in grids) == count:
            return np.array([(x, y, s) for width, height, s in grids for y, x in np.ndindex(height, width)])
    return None


def _rows(parts: Sequence[Part], table: Array) -> Decoder | None:
    whole = (table == np.rint(table)).all(0)
    # Two columns of scores beside the boxes are classes, not a score and a class.
    if [part.width for part in parts] != [4, 2]:
        for box, score, kind in _ROWS.get(table.shape[1], ()):
            if (
                whole[kind]
                and not whole[score]
                and are_shares(table[:, score])
                and (box % 2 == 0 or whole[0])
            ):
                scores = slice(score, score + 1)
                return Decoder(layout="rows", parts=parts, box=box, scores=scores, kind=kind)
    return None


def _yolo(part: Part, table: Array, cells: Array | None, setting: Setting) -> Layout:
    if _is_raw(table):
        return "yolox"
    if table.shape[1] - len(setting.class_names) in (4, 5) and setting.class_names:
        has_objectness = table.shape[1] - len(setting.class_names) == 5
    elif part.transposed or table.shape[1] == 5:
        has_objectness = False
    else:  # Beside an objectness, class scores stay high where there is no object.
        has_objectness = cells is None or bool(np.median(table[:, 5:].max(1)) > 0.02)
    return "yolov8" if not has_objectness else "yolov5" if cells is None else "yolox"


def _is_raw(table: Array) -> bool:
    """Offsets from a cell stay small, and logarithms of sizes leave the span that shares keep to."""
    sizes = table[:, 2:4]
    return bool(np.quantile(table[:, :2], 0.9) < 4 and ((sizes < 0) | (sizes > 1.5)).mean() > 0.02)


def _without_background(decoder: Decoder, table: Array) -> Decoder:
    """A background is the first or last class, and wins most rows with a probability over a half."""
    scores = table[:, decoder.scores]
    count = scores.shape[1]
    softened = replace(decoder, squash="softmax" if decoder.squash else None)
    shares = softened.probabilities(table)
    if count > 1 and np.allclose(shares.sum(1), 1, atol=0.01):
        for column, classes in ((0, range(1, count)), (-1, range(count - 1))):
            if np.median(shares[:, column]) > 0.5 and np.median(scores[:, column]) > 0:
                return replace(softened, classes=classes)
    return decoder


def _with_units(decoder: Decoder, table: Array, setting: Setting, size: Size) -> Decoder:
    boxes = table[:, decoder.box : decoder.box + 4]
    ordered = (boxes[:, 2:] >= boxes[:, :2]).all(1).mean() > 0.9 and not decoder.layout.startswith("yolo")
    decoder = replace(
        decoder,
        box_format=setting.options.box_format or ("xyxy" if ordered else "cxcywh"),
        unit=size if np.quantile(boxes, 0.9) <= 2 else (1, 1),
    )
    corners = decoder.corners(table)
    if (corners[:, 2:] < corners[:, :2]).any(1).mean() > 0.1:
        raise InputError(
            f"Read as {decoder.box_format}, many boxes in {decoder.parts[0].name} have a negative size.",
            "Check --box-format. If they are offsets from anchors, export the model with its box decoding.",
        )
    return decoder
