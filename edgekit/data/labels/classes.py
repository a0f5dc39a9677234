"""A class for each frame, from folders or a table."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

from edgekit.data import arrays, images
from edgekit.data.frames import Frames
from edgekit.data.labels import Labels, array_in_order, files_in, is_file_name, key, match, plain, read_text
from edgekit.errors import InputError

NAME_THEM = "Give --classes, a file with the model's class names in its order, one a line."
# Not 1.000, which may be a thousand.
_NUMBER = re.compile(r"(?!.*[.,]\d{3}$)[+-]?\d{1,9}([.,]\d+)?(e\+?0?\d)?", re.IGNORECASE)
_FORM = "Write a row for each frame, such as `cat.jpg,281`, under the header `file,class`."
_CLASS_HEADER = re.compile(r"(true.?)?(class|label|category|target)(.?(id|idx|index|number|name))?|y")
Row = list[str]


def read_class_names(path: Path) -> list[str]:
    if names := [line.strip() for line in read_text(path).split("\n") if line.strip()]:
        return names
    raise InputError(f"{path} names no classes.", NAME_THEM)


def numbers_by_name(names: Sequence[str]) -> dict[str, int]:
    """A line such as `n01440764 tench` also goes by its id. A name on two lines goes by none."""
    pairs = [(plain(name), number) for number, name in enumerate(names)]
    pairs += [(found[1], number) for name, number in pairs if (found := re.match(r"(n\d+)\W", name))]
    counts = Counter(name for name, _ in pairs)
    return {name: number for name, number in pairs if counts[name] == 1}


def read_classes(
    source: Path, frames: Frames, names: Sequence[str], count: int | None
) -> tuple[Labels[int], Sequence[str]]:
    """The labels as numbers of the model's `count` classes, and those classes' names if they are known."""
    if source.is_dir():
        found = files_in(source, images.SUFFIXES | arrays.SUFFIXES)
        entries = [(name, name.partition("/")[0]) for name in found if "/" in name]
        if not entries:
            raise InputError(f"{source} has no class folders.", "Name a folder of them, or a CSV file.")
    elif source.suffix.lower() in arrays.SUFFIXES:
        entries = list(zip(frames.names, _from_array(source, frames), strict=True))
    else:
        entries = read_table(source, frames)
    labels, texts = match(frames, entries, source), sorted({text for _, text in entries})
    used, known = set(labels.by_frame.values()), numbers_by_name(names)
    numbers = {text: number for text in used if (number := _whole(text)) is not None}
    if names and all(plain(text) in known for text in used):
        numbers = {text: known[plain(text)] for text in used}
    elif not names and not numbers and len(texts) == len({*map(plain, texts)}) == count:
        names, numbers = texts, {text: number for number, text in enumerate(texts)}
        labels.notes.append("The classes are numbered in sorted order, as torchvision's ImageFolder does.")
    elif len(numbers) < len(used):
        odd = min((text for text in used if plain(text) not in known), key=lambda t: (t in numbers, t))
        why = "--classes does not name it exactly once" if names else "its number in the model is unknown"
        raise InputError(
            f"{source} has the class {odd!r}, and {why}.", f"{NAME_THEM} Or write a plain number."
        )
    if outside := [n for n in numbers.values() if n < 0 or (count and n >= count)]:
        raise InputError(
            f"{source} has the class {max(outside)}, which the model lacks: it counts from 0"
            + (f" to {count - 1}." if count else "."),
            "Number the labels as the model does, or list them in its order with --classes.",
        )
    by_frame = {index: numbers[text] for index, text in labels.by_frame.items()}
    return Labels(by_frame, labels.unlabelled, labels.unused, labels.notes), names


def _from_array(path: Path, frames: Frames) -> list[str]:
    """Numbers, names, or one-hot rows."""
    rows = array_in_order(path, frames).whole().reshape(len(frames), -1)
    if rows.shape[1] == 1:
        return list(map(str, rows[:, 0].astype(int if rows.dtype == bool else str)))
    if rows.dtype.kind in "US" or ((rows != 0).sum(1) != 1).any():
        raise InputError(f"{path} does not give one class a frame.", "Save class numbers, or one-hot rows.")
    return list(map(str, rows.argmax(1)))


def _whole(text: str) -> int | None:
    value = float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else 0.5
    return int(value) if value.is_integer() else None


def read_table(path: Path, frames: Frames) -> list[tuple[str, str]]:
    text, stems = read_text(path), {key(name)[0] for name in frames.names}
    lines = [line.strip() for line in text.split("\n") if line.strip()]
    tables = [_rows(text, separator, path) for separator in ",;\t|"]
    tables.append([line.rsplit(maxsplit=1) for line in lines])
    choices = [(rows, column) for rows in tables for column in range(max(map(len, rows), default=0))]
    rows, files = max(choices, key=lambda choice: _fit(choice[0], choice[1], stems), default=([], 0))
    if not any(_fit(rows, files, stems)):
        return _in_order(lines, frames, path)
    width = max(map(len, rows))
    rows = [row + [""] * (width - len(row)) for row in rows]
    start = next(k for k, row in enumerate(rows) if is_file_name(row[files]) or key(row[files])[0] in stems)
    classes = _class_column(rows[:start], rows[start:], files, path)
    return [(row[files], row[classes]) for row in rows[start:] if row[files] and row[classes]]


def _rows(text: str, separator: str, path: Path) -> list[Row]:
    try:
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        return [cells for row in reader if any(cells := [cell.strip() for cell in row])]
    except csv.Error as error:
        raise InputError(f"{path} is no CSV file: {error}.", _FORM) from error


def _fit(rows: Sequence[Row], column: int, stems: Collection[str]) -> tuple[int, int]:
    """How many frames a column names, and how many of its cells have a file's suffix."""
    cells = {row[column] for row in rows if len(row) > max(column, 1)}
    return sum(key(cell)[0] in stems for cell in cells), sum(map(is_file_name, cells))


def _class_column(head: Sequence[Row], body: Sequence[Row], files: int, path: Path) -> int:
    others = [k for k in range(len(body[0])) if k != files and any(row[k] for row in body)]
    if len(others) == 1:
        return others[0]
    named = [k for k in others if any(_CLASS_HEADER.fullmatch(plain(row[k])) for row in head)]
    numbered = [k for k in named if body[0][k].isdecimal()]
    if len(found := numbered or named) == 1:
        return found[0]
    raise InputError(f"{path} has {len(others)} columns that could hold the class.", _FORM)


def _in_order(lines: Sequence[str], frames: Frames, path: Path) -> list[tuple[str, str]]:
    """Frames in an array have no names, so a single column serves."""
    classes = lines[1:] if lines and _CLASS_HEADER.fullmatch(plain(lines[0])) else lines
    if frames.paths:
        raise InputError(
            f"{path} has no row with a frame's name, such as {frames.names[0]}, and a class.", _FORM
        )
    if len(classes) != len(frames):
        raise InputError(
            f"{path} has {len(classes)} rows for {len(frames)} frames.", "Write one class a line, in order."
        )
    return list(zip(frames.names, classes, strict=True))
