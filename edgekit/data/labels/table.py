"""File names and classes from a CSV, whatever its separator, header and order of columns."""

import csv
import io
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from edgekit.data.frames import Frames
from edgekit.data.labels.files import read_text
from edgekit.data.labels.matching import is_file_name, key, plain
from edgekit.errors import InputError

_FORM = "Write a row for each frame, such as `cat.jpg,281`, under the header `file,class`."
_CLASS_HEADER = re.compile(r"(true.?)?(class|label|category|target)(.?(id|idx|index|number|name))?|y")
Row = list[str]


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
