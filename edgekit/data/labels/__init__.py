"""Labels as people keep them, and which belongs to which frame."""

import math
import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, TypeVar

from edgekit import text_files
from edgekit.data import arrays, images
from edgekit.data.frames import Frames, walk
from edgekit.errors import InputError

MOST_MB, MOST_JSON_MB = 64, 512  # of one file; the annotations of COCO's training set take 450
_LABEL_NAME = re.compile(r"^y($|_)|label|target|mask|class", re.IGNORECASE)
T = TypeVar("T")
Key = tuple[str, ...]


def read_text(path: Path) -> str:
    try:
        return text_files.read_text(path, MOST_JSON_MB if path.suffix.lower() == ".json" else MOST_MB)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.", "Check the path.") from error


def files_in(folder: Path, suffixes: Collection[str]) -> dict[str, Path]:
    found = (path for path in walk(folder) if path.suffix.lower() in suffixes)
    return {path.relative_to(folder).as_posix(): path for path in found}


@dataclass(frozen=True)
class Labels(Generic[T]):
    by_frame: dict[int, T]
    unlabelled: Sequence[str] = ()  # frames
    unused: Sequence[str] = ()  # labels
    notes: list[str] = field(default_factory=list)

    def warnings(self) -> list[str]:
        found = (
            (self.unlabelled, "frame(s) have no label and were not scored"),
            (self.unused, "label(s) have no frame"),
        )
        return [f"{len(names)} {what}, such as {names[0]}." for names, what in found if names]


def plain(text: str) -> str:
    """A name, however it was typed."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def is_file_name(text: str) -> bool:
    return os.path.splitext(text)[1].lower() in images.SUFFIXES | arrays.SUFFIXES


def key(name: str) -> Key:
    """The file's stem, then its folders from the inside out."""
    parts = [part for part in re.split(r"[\\/]", plain(name)) if part not in ("", ".")] or [""]
    stem = os.path.splitext(parts[-1])[0] if is_file_name(parts[-1]) else parts[-1]
    return stem, *parts[-2::-1]


def match(frames: Frames, entries: Sequence[tuple[str, T]], source: Path) -> Labels[T]:
    """By file stem. Where several share one, the folders and then the suffix decide."""
    if not entries:
        raise InputError(f"{source} holds no labels.", "Check --labels and --task.")
    ours = [key(str(name)) for name in [path.absolute() for path in frames.paths] or frames.names]
    theirs = [key(name) for name, _ in entries]
    if not {parts[0] for parts in ours} & {parts[0] for parts in theirs}:
        ours, theirs = _without_tag(ours), _without_tag(theirs)
    by_ending: defaultdict[Key, list[int]] = defaultdict(list)
    for position, parts in enumerate(theirs):
        for ending in _endings(parts):
            by_ending[ending].append(position)
    sharing = Counter(ending for parts in ours for ending in _endings(parts))
    by_frame, used = {}, set()
    for index, (name, parts) in enumerate(zip(frames.names, ours, strict=True)):
        ending = next((known for known in _endings(parts) if known in by_ending), ())
        if not ending:
            continue
        found = by_ending[ending]
        if sharing[ending] > 1:  # leave out the labels that fit a namesake better
            found = [k for k in found if theirs[k] == ending or theirs[k][: len(ending) + 1] not in sharing]
        same_suffix = [k for k in found if plain(entries[k][0]).endswith(plain(Path(name).name))]
        if not (found := same_suffix or found):
            continue
        if rival := next((k for k in found[1:] if entries[k][1] != entries[found[0]][1]), None):
            raise InputError(
                f"{source} has two labels for {name}: {entries[found[0]][0]} and {entries[rival][0]}.",
                "Keep one, or name each with its folder.",
            )
        if found[0] in used:
            raise InputError(
                f"The label for {entries[found[0]][0]} in {source} fits several frames, such as {name}.",
                "Name each frame with its folder and suffix.",
            )
        by_frame[index] = entries[found[0]][1]
        used.update(found)
    if not by_frame:
        raise InputError(
            f"No label in {source} belongs to a frame: it names {entries[0][0]}, and the first frame is "
            f"{frames.names[0]}.",
            "Check --labels and --data. Labels are matched by file name.",
        )
    unlabelled = [name for index, name in enumerate(frames.names) if index not in by_frame]
    return Labels(by_frame, unlabelled, [name for k, (name, _) in enumerate(entries) if k not in used])


def _endings(parts: Key) -> Iterable[Key]:
    """The longest first."""
    return (parts[:length] for length in range(len(parts), 0, -1))


def _without_tag(keys: list[Key]) -> list[Key]:
    """Without an ending that all stems share, such as _mask or _leftImg8bit."""
    tags = (found[1] for found in re.finditer(r"(?=([_.-][a-z].*))", keys[0][0]))
    tag = next((tag for tag in tags if all(parts[0].endswith(tag) for parts in keys)), "")
    return [(parts[0].removesuffix(tag), *parts[1:]) for parts in keys]


def array_in_order(path: Path, frames: Frames) -> arrays.StoredArray:
    """The array of a file that has a label for each frame. In an .npz, the frames may lie beside it."""
    stored = arrays.open_arrays(path)
    if frames.paths:
        raise InputError(
            f"{path} gives labels in order, and images have no order that edgekit could be sure of.",
            "Label the images by name, or save the frames as an array too.",
        )
    rows = {name: array for name, array in stored.items() if array.shape[:1] == (len(frames),)}
    named = [array for name, array in rows.items() if _LABEL_NAME.search(name)]
    size = sum(values.size for values in frames[0].values())
    found = named or [a for a in rows.values() if len(stored) == 1 or math.prod(a.shape[1:]) != size]
    if len(found) != 1 or found[0].dtype.kind not in "biufUS":
        shapes = ", ".join(
            f"{name} {array.dtype} {list(array.shape)}".strip() for name, array in stored.items()
        )
        raise InputError(
            f"{path} holds {shapes}, and not one array of labels for the {len(frames)} frames.",
            "Save one with a row for each frame; in an .npz, call it `labels`.",
        )
    return found[0]
