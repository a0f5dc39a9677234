"""Boxes from a COCO file, or from a folder of Pascal VOC or YOLO files."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from edgekit.data.frames import Frames
from edgekit.data.labels import Labels, files_in, match, plain, read_text
from edgekit.data.labels.classes import NAME_THEM, numbers_by_name
from edgekit.errors import InputError
from edgekit.tensors import Array

_EDGES = ("xmin", "ymin", "xmax", "ymax")
_FORM = "Name a COCO file: `images`, `categories`, and `annotations` with a `bbox` of x, y, width, height."


@dataclass(frozen=True, eq=False, slots=True)
class Annotated:
    size: tuple[int, int] | None  # that the boxes were drawn at
    rows: Array  # x1, y1, x2, y2, the model's class, and 1 for a crowd
    are_shares: bool = False  # of the image's size, and not pixels


def read_boxes(
    path: Path, frames: Frames, names: Sequence[str], classes: Sequence[int] | None
) -> tuple[Labels[Annotated], dict[int, str]]:
    """`classes` are the numbers that the model can give, if that is known. Also returns their names."""
    if path.is_dir() and not files_in(path, [".xml"]):
        return _read_yolo(path, frames, classes), {}
    try:
        # Outlines are most of such a file.
        table = (
            _from_voc(path) if path.is_dir() else json.loads(read_text(path), object_hook=_without_outline)
        )
        categories = {int(item["id"]): str(item["name"]) for item in table["categories"]}
        used = {int(item["category_id"]) for item in table["annotations"]}
        if unlisted := used - set(categories):
            raise ValueError(f"the category {min(unlisted)} is not among its categories")
        numbers, note = _numbers(categories, used, names, classes, path)
        entries = _entries(table, numbers)
    except KeyError as error:
        raise InputError(f"{path} is not COCO JSON: an entry lacks {error}.", _FORM) from error
    except (ValueError, TypeError, OverflowError, RecursionError) as error:
        raise InputError(f"{path} is not COCO JSON: {error}.", _FORM) from error
    labels = match(frames, entries, path)
    labels.notes.append(note)
    return labels, {number: categories[category] for category, number in numbers.items()}


def _read_yolo(folder: Path, frames: Frames, classes: Sequence[int] | None) -> Labels[Annotated]:
    files = {name: path for name, path in files_in(folder, [".txt"]).items() if path.stem != "classes"}
    found = match(frames, [(name[:-4], path) for name, path in files.items()], folder)
    rows = {index: _yolo_rows(path, classes) for index, path in found.by_frame.items()}
    # In this format, an image without objects needs no file.
    by_frame = {
        index: Annotated(None, rows.get(index, np.zeros((0, 6))), True) for index in range(len(frames))
    }
    empty = [f"{len(found.unlabelled)} frame(s) have no .txt file, and so no objects."]
    return Labels(by_frame, (), found.unused, empty if found.unlabelled else [])


def _yolo_rows(path: Path, classes: Sequence[int] | None) -> Array:
    rows = []
    for line in filter(str.strip, read_text(path).split("\n")):
        try:
            kind, *values = map(float, line.split())
            points = np.reshape(values, (-1, 2))
            if not kind.is_integer() or kind < 0 or len(points) < 2 or not (abs(points - 0.5) <= 0.6).all():
                raise ValueError(line)
            number = classes[int(kind)] if classes else kind
        except (ValueError, IndexError) as error:
            raise InputError(
                f"{path} has the line {line[:60]!r}.",
                "Write a class of the model from 0, then the centre, width and height as shares of 1.",
            ) from error
        if len(points) == 2:  # or else it is an outline
            points = points[0] + [-points[1] / 2, points[1] / 2]
        rows.append([*points.min(0), *points.max(0), number, 0])
    return np.reshape(rows, (-1, 6)).astype(float)


def _from_voc(folder: Path) -> dict[str, Any]:
    """As a COCO table. A difficult object is excused, like a crowd."""
    images, boxes = [], []
    for name, path in files_in(folder, [".xml"]).items():
        try:
            root = ElementTree.fromstring(read_text(path))
            size = {side: float(root.findtext(f"size/{side}") or 0) for side in ("width", "height")}
            images.append({"id": name, "file_name": name[:-4], **size})
            for item in root.findall("object"):
                x, y, right, bottom = (float(item.findtext(f"bndbox/{edge}", "")) for edge in _EDGES)
                box = {
                    "image_id": name,
                    "bbox": [x, y, right - x, bottom - y],
                    "name": item.findtext("name", "").strip(),
                }
                boxes.append(box | {"iscrowd": item.findtext("difficult", "").strip() == "1"})
        except (ElementTree.ParseError, ValueError) as error:
            raise InputError(
                f"{path} is not Pascal VOC XML: {error}.",
                f"Give each object a name, and a bndbox of {', '.join(_EDGES)}.",
            ) from error
    ids = {name: number for number, name in enumerate(sorted({str(box["name"]) for box in boxes}))}
    return {
        "images": images,
        "categories": [{"id": number, "name": name} for name, number in ids.items()],
        "annotations": [box | {"category_id": ids[str(box["name"])]} for box in boxes],
    }


def _without_outline(item: dict[str, Any]) -> dict[str, Any]:
    item.pop("segmentation", None)
    return item


def _entries(table: dict[str, Any], numbers: dict[int, int]) -> list[tuple[str, Annotated]]:
    boxes = defaultdict(list)
    for item in table["annotations"]:
        x, y, width, height = box = [float(value) for value in item["bbox"]]
        if not np.isfinite(box).all() or min(width, height) < 0:
            raise ValueError(f"the image {item['image_id']} has the box {box}")
        if (number := numbers.get(int(item["category_id"]))) is not None:
            crowd = int(item.get("iscrowd") or 0)
            boxes[str(item["image_id"])].append((x, y, x + width, y + height, number, crowd))
    if len({str(item["id"]) for item in table["images"]}) < len(table["images"]):
        raise ValueError("two images have the same id")
    entries = []
    for item in table["images"]:
        size = (int(item.get("width") or 0), int(item.get("height") or 0))
        rows = np.array(boxes[str(item["id"])], float).reshape(-1, 6)
        entries.append((str(item["file_name"]), Annotated(size if min(size) > 0 else None, rows)))
    return entries


def _numbers(
    categories: dict[int, str],
    used: set[int],
    names: Sequence[str],
    classes: Sequence[int] | None,
    path: Path,
) -> tuple[dict[int, int], str]:
    """The model's class for each category id, and how it was found."""
    if names:
        known = numbers_by_name(names)
        numbers = {id: known[plain(name)] for id, name in categories.items() if plain(name) in known}
        if not numbers:
            raise InputError(f"No category of {path} is among --classes.", NAME_THEM)
        missing = ", ".join(categories[id] for id in sorted(used - set(numbers)))
        return numbers, "Categories are matched by name." + (f" Not in --classes: {missing}." * bool(missing))
    ids = sorted(categories)
    if classes and len(ids) == len(classes) + 1 and ids[0] not in used:  # a background or parent category
        ids = ids[1:]
    if classes and len(ids) != len(classes):
        raise InputError(
            f"{path} has {len(ids)} categories, and the model {len(classes)} classes.", NAME_THEM
        )
    numbers = dict(zip(ids, classes or range(len(ids)), strict=True))
    return numbers, "The categories, in the order of their ids, are taken as the model's classes."
