"""One frame, with what the float and the quantized model make of it side by side."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from edgekit.bundle import Array, Manifest
from edgekit.data.preprocess import picture
from edgekit.evaluate.evidence import Sample
from edgekit.evaluate.tasks import Boxes, Classes, Masks, Task
from edgekit.metrics import Difference
from edgekit.report.html import charts, pictures
from edgekit.report.html.document import counted, number, percent

_SIDES = ("Float", "Quantized")
_MOST_MASKS, _MOST_BOXES, _MOST_NAMES = 3, 30, 12
_WINDOW = 120  # values in a plot


@dataclass(frozen=True)
class Box:
    label: str
    colour: tuple[int, int, int]
    corners: Sequence[float]  # left, top, right, bottom, in percent


@dataclass(frozen=True)
class Panel:
    caption: str
    image: str | None = None
    boxes: Sequence[Box] = ()
    ranking: Sequence[tuple[str, float]] = ()
    plot: charts.Plot | None = None


@dataclass(frozen=True)
class Row:
    panels: Sequence[Panel]
    note: str = ""
    legend: Sequence[tuple[str, tuple[int, int, int]]] = ()


def rows(sample: Sample, manifest: Manifest, task: Task[Any] | None) -> list[Row]:
    image = picture(sample.frame, manifest)
    shown = [Panel("Input", pictures.photo(image))] if image else []
    # Outputs that are not numbers have no answer to draw.
    if task and not any(np.isnan(values).any() for values in sample.actual.values()):
        match task.answer(sample.expected), task.answer(sample.actual):
            case Classes() as expected, Classes() as actual:
                sides = zip(_SIDES, (expected, actual), strict=True)
                return [Row([*shown, *(_ranking(side, answer, task) for side, answer in sides)])]
            case Masks() as expected, Masks() as actual:
                return list(_masks(image, expected, actual, task))
            case Boxes() as expected, Boxes() as actual if image:
                sides_of_boxes = zip(_SIDES, (expected, actual), strict=True)
                return [Row([_boxes(side, image, answer, task) for side, answer in sides_of_boxes])]
    return [_difference(sample, shown)]


def _ranking(side: str, answer: Classes, task: Task[Any]) -> Panel:
    names = map(task.class_name, answer.classes.tolist())
    return Panel(f"{side}: class, score", ranking=list(zip(names, answer.scores.tolist(), strict=True)))


def _masks(image: Image.Image | None, expected: Masks, actual: Masks, task: Task[Any]) -> Iterator[Row]:
    differing = {name: mask != actual.masks[name] for name, mask in expected.masks.items()}
    for name in sorted(differing, key=lambda name: -differing[name].mean())[:_MOST_MASKS]:
        masks, where = (expected.masks[name], actual.masks[name]), differing[name]
        base = image or pictures.blank(*where.shape)
        panels = [Panel(side, pictures.masked(base, mask)) for side, mask in zip(_SIDES, masks, strict=True)]
        panels.append(Panel(f"{percent(where.mean(), 2)} of pixels differ", pictures.marked(base, where)))
        classes, counts = np.unique(masks, return_counts=True)
        commonest = sorted(classes[np.argsort(-counts)[:_MOST_NAMES]].tolist())
        legend = [(task.class_name(found), pictures.mask_colour(found)) for found in commonest]
        yield Row(panels, f"Output {name}:", legend)


def _boxes(side: str, image: Image.Image, answer: Boxes, task: Task[Any]) -> Panel:
    sure = answer.picked(np.flatnonzero(answer.scores >= task.confidence))
    corners = np.nan_to_num(100 * sure.xyxy.astype(float) / (image.size * 2)).clip(0, 100).round(1)
    found = zip(sure.classes.tolist(), sure.scores, corners[:_MOST_BOXES].tolist(), strict=False)
    boxes = [
        Box(f"{task.class_name(kind)}: {score:.2f}", pictures.colour(kind), at) for kind, score, at in found
    ]
    caption = f"{side}: {counted(len(corners), 'detection')} with a score of {task.confidence:g} or more"
    if len(corners) > len(boxes):
        caption += f"; the best {len(boxes)} are drawn"
    return Panel(caption, pictures.photo(image), boxes[::-1])


def _difference(sample: Sample, shown: list[Panel]) -> Row:
    """Of the output that has lost most."""
    ratios = {
        name: np.nan_to_num(Difference.between(values, sample.actual[name]).sqnr_db, nan=-np.inf)
        for name, values in sample.expected.items()
        if values.size and values.shape == sample.actual[name].shape
    }
    if not ratios:
        return Row(shown, "The outputs are empty, or differ in size.")
    name = min(ratios, key=ratios.__getitem__)
    expected, actual = (side[name].astype(float) for side in (sample.expected, sample.actual))
    with np.errstate(invalid="ignore"):
        error = np.where(expected == actual, 0, np.abs(actual - expected))
    if expected.ndim >= 3 and min(expected.shape[-2:]) >= max(8, max(expected.shape[-2:]) / 5):
        planes = [values.reshape(-1, *error.shape[-2:]) for values in (expected, actual, error)]
        worst = int(planes[2].sum((1, 2)).argmax())
        note = f"Output {name}, channel {worst}, which differs most. Brighter is higher."
        return Row([*shown, *_maps(*(values[worst] for values in planes))], note)
    start = max(0, min(int(error.argmax()) - _WINDOW // 2, error.size - _WINDOW))
    windows = (values.ravel()[start : start + _WINDOW].tolist() for values in (expected, actual))
    plot = charts.lines(dict(zip(_SIDES, windows, strict=True)), start)
    return Row([*shown, Panel(f"{name}, around its largest difference of {number(error.max())}", plot=plot)])


def _maps(expected: Array, actual: Array, error: Array) -> list[Panel]:
    (low, high), (_, largest) = _span(expected), _span(error)
    return [
        Panel(f"Float, {number(low)} to {number(high)}", pictures.heat(expected, low, high)),
        Panel("Quantized, on that scale", pictures.heat(actual, low, high)),
        Panel(f"Difference, 0 to {number(largest)}", pictures.heat(error, 0, largest)),
    ]


def _span(values: Array) -> tuple[float, float]:
    finite = values[np.isfinite(values)]
    return (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
