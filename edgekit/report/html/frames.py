"""One frame, with what the float and the quantized model make of it side by side."""

import base64
import colorsys
import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from edgekit.bundle import Manifest
from edgekit.data.preprocess import picture
from edgekit.evaluate.evidence import Sample
from edgekit.evaluate.tasks import Boxes, Classes, Masks, Task
from edgekit.metrics import Difference
from edgekit.report.html import charts, counted, number, percent
from edgekit.tensors import Array

_SIDES = ("Float", "Quantized")
_MOST_MASKS, _MOST_BOXES, _MOST_NAMES = 3, 30, 12
_WINDOW = 120  # values in a plot
_SIDE = 480
_HEAT = np.array([(16, 20, 40), (40, 80, 160), (70, 170, 190), (250, 220, 110), (255, 255, 255)])
_ALARM, _SLATE = (255, 45, 85), (84, 92, 106)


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
    shown = [Panel("Input", photo(image))] if image else []
    # Outputs that are not numbers have no answer to draw.
    if task and not any(np.isnan(values).any() for values in sample.actual.values()):
        match task.answer(dict(sample.expected)), task.answer(dict(sample.actual)):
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
        base = image or blank(*where.shape)
        panels = [Panel(side, masked(base, mask)) for side, mask in zip(_SIDES, masks, strict=True)]
        panels.append(Panel(f"{percent(where.mean(), 2)} of pixels differ", marked(base, where)))
        classes, counts = np.unique(masks, return_counts=True)
        commonest = sorted(classes[np.argsort(-counts)[:_MOST_NAMES]].tolist())
        legend = [(task.class_name(found), mask_colour(found)) for found in commonest]
        yield Row(panels, f"Output {name}:", legend)


def _boxes(side: str, image: Image.Image, answer: Boxes, task: Task[Any]) -> Panel:
    sure = answer.picked(np.flatnonzero(answer.scores >= task.confidence))
    corners = np.nan_to_num(100 * sure.xyxy.astype(float) / (image.size * 2)).clip(0, 100).round(1)
    found = zip(sure.classes.tolist(), sure.scores, corners[:_MOST_BOXES].tolist(), strict=False)
    boxes = [Box(f"{task.class_name(kind)}: {score:.2f}", colour(kind), at) for kind, score, at in found]
    caption = f"{side}: {counted(len(corners), 'detection')} with a score of {task.confidence:g} or more"
    if len(corners) > len(boxes):
        caption += f"; the best {len(boxes)} are drawn"
    return Panel(caption, photo(image), boxes[::-1])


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
    expected, actual = (
        side[name].astype(np.float32, copy=False) for side in (sample.expected, sample.actual)
    )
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
        Panel(f"Float, {number(low)} to {number(high)}", heat(expected, low, high)),
        Panel("Quantized, on that scale", heat(actual, low, high)),
        Panel(f"Difference, 0 to {number(largest)}", heat(error, 0, largest)),
    ]


def _span(values: Array) -> tuple[float, float]:
    finite = values[np.isfinite(values)]
    return (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)


def colour(number: int) -> tuple[int, int, int]:
    """Of a class. Steps of the golden ratio keep neighbours apart."""
    red, green, blue = colorsys.hsv_to_rgb((0.17 + 0.381966 * number) % 1, 0.62, 1.0)
    return round(255 * red), round(255 * green), round(255 * blue)


def mask_colour(number: int) -> tuple[int, int, int]:
    """Class 0 is usually the background, and must not outshine the others."""
    return colour(number) if number else _SLATE


def blank(height: int, width: int) -> Image.Image:
    return Image.new("RGB", (width, height), _SLATE)


def photo(image: Image.Image) -> str:
    return _address(_fitted(image, Image.Resampling.BICUBIC))


def masked(image: Image.Image, mask: Array) -> str:
    base = _fitted(image.convert("L").convert("RGB"), Image.Resampling.BICUBIC)
    numbers, places = np.unique(mask, return_inverse=True)
    colours = np.array([mask_colour(int(number)) for number in numbers], np.uint8)[places.reshape(mask.shape)]
    tint = Image.fromarray(colours).resize(base.size, Image.Resampling.NEAREST)
    strength = Image.fromarray(np.where(mask == 0, 40, 150).astype(np.uint8))
    return _address(Image.composite(tint, base, strength.resize(base.size, Image.Resampling.NEAREST)))


def marked(image: Image.Image, where: Array) -> str:
    base = _fitted(
        image.convert("L").point(lambda level: level // 2).convert("RGB"), Image.Resampling.BICUBIC
    )
    # Shrinking must not lose a single pixel.
    cover = Image.fromarray(where.astype(np.float32)).resize(base.size, Image.Resampling.BOX)
    base.paste(_ALARM, mask=Image.fromarray(np.asarray(cover) > 0))
    return _address(base)


def heat(values: Array, low: float, high: float) -> str:
    """Dark at `low`, white at `high`, and red where a value is not finite."""
    finite, stops = np.isfinite(values), np.linspace(0, 1, len(_HEAT))
    shares = (np.where(finite, values, low) - low) / (high - low or 1)
    colours = np.stack([np.interp(shares, stops, channel) for channel in _HEAT.T], -1).astype(np.uint8)
    colours[~finite] = _ALARM
    return _address(_fitted(Image.fromarray(colours), Image.Resampling.BOX))


def _fitted(image: Image.Image, resampling: Image.Resampling) -> Image.Image:
    scale = _SIDE / max(image.size)
    return image.resize((max(1, round(image.width * scale)), max(1, round(image.height * scale))), resampling)


def _address(image: Image.Image) -> str:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=78, subsampling=0)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
