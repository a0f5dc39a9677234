"""Average precision as COCO defines it, for any weighting of the frames."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgekit.evaluate.tasks.task import Boxes, Measure, class_mean, ratio
from edgekit.tensors import Array

_OVERLAPS = np.linspace(0.5, 0.95, 10)
_RECALLS = np.linspace(0, 1, 101)
_BOXES_AT_ONCE = 200_000  # over all weightings
# Ten bytes a box. `hit` and `excused` have a bit for each of _OVERLAPS; a crowd excuses a box.
_FOUND = np.dtype([("score", "f4"), ("kind", "i2"), ("hit", "u2"), ("excused", "u2")])


@dataclass(frozen=True, slots=True)
class Matches:
    found: Array  # of _FOUND
    wanted: Array  # the class of each true box


def overlaps(boxes: Array, others: Array, crowds: Array | bool = False) -> Array:
    """IoU of each pair. With a crowd, it is the share of the box that lies inside."""
    sides = np.minimum(boxes[:, None, 2:], others[:, 2:]) - np.maximum(boxes[:, None, :2], others[:, :2])
    shared = sides.clip(0).prod(2)
    own, other = ((part[:, 2:] - part[:, :2]).prod(1) for part in (boxes, others))
    return np.nan_to_num(ratio(shared, np.where(crowds, own[:, None], own[:, None] + other - shared)))


def matches(answer: Boxes, xyxy: Array, classes: Array, crowds: Array) -> Matches:
    """The best box goes first, and takes the free true box of its class that it overlaps most."""
    table = overlaps(answer.xyxy, xyxy, crowds) * (answer.classes[:, None] == classes)
    found = np.zeros(len(table), _FOUND)
    found["score"], found["kind"] = answer.scores, answer.classes
    free, bits = np.tile(~crowds, (len(_OVERLAPS), 1)), 1 << np.arange(len(_OVERLAPS))
    for row in np.flatnonzero((table >= _OVERLAPS[0]).any(1)):
        close = table[row] >= _OVERLAPS[:, None]
        hit = (close & free).any(1)
        taken = len(xyxy) - 1 - (table[row] * free)[:, ::-1].argmax(1)  # of equals the last, as in COCO
        free[hit, taken[hit]] = False
        found["hit"][row], found["excused"][row] = bits @ hit, bits @ (~hit & (close & crowds).any(1))
    return Matches(found, classes[~crowds].astype(np.int16))


def average_precision(frames: Sequence[Matches]) -> tuple[list[int], Measure]:
    """Its metrics are the mean over all overlaps, then at 0.5 and at 0.75."""
    found, found_in = _joined([frame.found for frame in frames])
    wanted, wanted_in = _joined([frame.wanted for frame in frames])
    order, classes = np.argsort(-found["score"], kind="stable"), np.unique(wanted).tolist()
    kinds = found["kind"][order]
    rows = [order[kinds == kind] for kind in classes]
    curves = [(found[k], found_in[k], wanted_in[wanted == c]) for c, k in zip(classes, rows, strict=True)]

    def measured(weights: Array) -> tuple[Array, Array]:
        areas = np.zeros((len(weights), len(classes), len(_OVERLAPS)))
        for position, (boxes, their_frames, true_frames) in enumerate(curves):
            step = 1 + _BOXES_AT_ONCE // (len(boxes) + len(true_frames))
            parts = np.split(weights, range(step, len(weights), step))
            areas[:, position] = np.concatenate(
                [_areas(boxes, part[:, their_frames], part[:, true_frames].sum(1)) for part in parts]
            )
        means = class_mean(areas)
        return np.column_stack([means.mean(1), means[:, 0], means[:, 5]]), areas.mean(2)

    return classes, measured


def _joined(parts: Sequence[Array]) -> tuple[Array, Array]:
    """All rows, and the frame of each."""
    return np.concatenate(parts), np.repeat(np.arange(len(parts), dtype=np.int32), list(map(len, parts)))


def _areas(boxes: Array, weights: Array, wanted: Array) -> Array:
    """Under one class's curves. Only the hits can be corners of a curve, so only they are visited."""
    areas, seen = np.zeros((len(weights), len(_OVERLAPS))), weights.cumsum(1)
    for level in range(len(_OVERLAPS)):
        hits, excused = (np.flatnonzero(boxes[flag] & (1 << level)) for flag in ("hit", "excused"))
        if not len(hits):
            continue
        right, counted = weights[:, hits].cumsum(1), seen[:, hits]
        if len(excused):
            counted -= np.pad(weights[:, excused].cumsum(1), ((0, 0), (1, 0)))[:, excused.searchsorted(hits)]
        precision = np.maximum.accumulate((right / np.maximum(counted, 1))[:, ::-1], 1)[:, ::-1]
        reached = _RECALLS.searchsorted(right / np.maximum(wanted, 1)[:, None], "right")
        areas[:, level] = (precision * np.diff(reached, prepend=0)).sum(1) / len(_RECALLS)
    return np.where(wanted[:, None] > 0, areas, np.nan)
