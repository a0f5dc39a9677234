"""A class for each frame, from folders or a table."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from edgekit.data import arrays, images
from edgekit.data.frames import Frames
from edgekit.data.labels.files import files_in, read_text
from edgekit.data.labels.matching import Labels, match, plain
from edgekit.data.labels.table import read_table
from edgekit.errors import InputError

NAME_THEM = "Give --classes, a file with the model's class names in its order, one a line."
# Not 1.000, which may be a thousand.
_NUMBER = re.compile(r"(?!.*[.,]\d{3}$)[+-]?\d{1,9}([.,]\d+)?(e\+?0?\d)?", re.IGNORECASE)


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


def _whole(text: str) -> int | None:
    value = float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else 0.5
    return int(value) if value.is_integer() else None
