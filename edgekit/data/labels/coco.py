"""Boxes from a COCO annotation file."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from edgekit.data.frames import Frames
from edgekit.data.labels import Labels, match, plain, read_text
from edgekit.data.labels.classes import NAME_THEM, numbers_by_name
from edgekit.errors import InputError
from edgekit.tensors import Array

_FORM = "Name a COCO file: `images`, `categories`, and `annotations` with a `bbox` of x, y, width, height."


@dataclass(frozen=True, eq=False, slots=True)
class Annotated:
    size: tuple[int, int] | None  # that the boxes were drawn at
    rows: Array  # x1, y1, x2, y2, the model's class, and 1 for a crowd


def read_coco(
    path: Path, frames: Frames, names: Sequence[str], classes: Sequence[int] | None
) -> tuple[Labels[Annotated], dict[int, str]]:
    """`classes` are the numbers that the model can give, if that is known. Also returns their names."""
    try:
        # Outlines are most of such a file.
        table = json.loads(read_text(path), object_hook=_without_outline)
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
