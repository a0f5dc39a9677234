"""A bundle that failed a check waits beside its destination, so that neither it nor the last one is lost."""

import itertools
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from edgekit.bundle import MANIFEST
from edgekit.bundle.atomic import is_replaceable, staged

_SUFFIX = ".unconfirmed"
_HELD = re.compile(rf"(.+){re.escape(_SUFFIX)}\d*")


def set_aside(folder: Path, destination: Path, keep: Sequence[Path]) -> Path:
    """Move `folder` beside `destination`. A number is added while the name belongs to something else."""
    base = _named(destination)
    places = (base.with_name(f"{base.name}{_SUFFIX}{number or ''}") for number in itertools.count())
    place = next(place for place in places if is_replaceable(place, keep))
    with staged(place, keep) as empty:
        empty.rmdir()
        shutil.move(folder, empty)
    return place


def waiting(destination: Path) -> list[Path]:
    """The bundles that wait to replace `destination`, newest first."""
    base = _named(destination)
    found = (path for path in base.parent.glob(f"*{_SUFFIX}*") if destination_of(path) == base)
    bundles = [path for path in found if (path / MANIFEST).is_file() and path != base]
    return sorted(bundles, key=lambda path: -(path / MANIFEST).stat().st_mtime_ns)


def destination_of(path: Path) -> Path:
    match = _HELD.fullmatch(path.name)
    return path.with_name(match[1]) if match else path


def drop_waiting(destination: Path, keep: Sequence[Path] = ()) -> None:
    """Once a newer bundle is in place, `accept` must not bring back an older one."""
    for path in waiting(destination):
        if is_replaceable(path, keep):
            shutil.rmtree(path, ignore_errors=True)


def _named(path: Path) -> Path:
    return path.resolve() if path.name in ("", "..") else path
