"""Archives whose bytes depend only on their files' names and contents."""

import gzip
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from itertools import takewhile
from pathlib import Path
from typing import BinaryIO

from edgekit.bundle import MANIFEST
from edgekit.bundle.atomic import staged_file
from edgekit.errors import InputError

Members = Mapping[str, Path]
_MODE = 0o644
_TIME = 315619200  # in January 1980, where zip's time begins


def is_packed(path: Path) -> bool:
    """Whether `write_archive` wrote it, going by its manifest and its fixed time."""
    with suppress(OSError, EOFError, ValueError, zlib.error, tarfile.TarError, zipfile.BadZipFile):
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as zipped:
                names = [entry.filename for entry in zipped.infolist() if entry.date_time[0] == 1980]
        else:
            with tarfile.open(path) as archive:
                names = [entry.name for entry in takewhile(lambda entry: entry.mtime == _TIME, archive)]
        return any(name.endswith(f"/{MANIFEST}") for name in names)
    return False


def write_archive(path: Path, members: Members) -> None:
    """Whole or not at all, in the format that its name asks for."""
    write = next((write for end, write in _WRITERS.items() if path.name.lower().endswith(end)), None)
    if write is None or path.is_dir():
        cause = "is a folder" if path.is_dir() else "names no kind of archive"
        raise InputError(f"{path} {cause}.", f"Give -o a file name that ends in {', '.join(_WRITERS)}.")
    with staged_file(path) as draft, draft.open("wb") as file:
        write(file, dict(sorted(members.items())))


def _tar(file: BinaryIO | gzip.GzipFile, members: Members) -> None:
    with tarfile.open(fileobj=file, mode="w") as archive:
        for name, path in members.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode, entry.mtime = path.stat().st_size, _MODE, _TIME
            with path.open("rb") as source:
                archive.addfile(entry, source)


def _tar_gz(file: BinaryIO, members: Members) -> None:
    with gzip.GzipFile(filename="", fileobj=file, mode="wb", compresslevel=6, mtime=0) as compressed:
        _tar(compressed, members)


def _zip(file: BinaryIO, members: Members) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        for name, path in members.items():
            entry = zipfile.ZipInfo(name)
            entry.compress_type, entry.file_size = zipfile.ZIP_DEFLATED, path.stat().st_size
            entry.create_system, entry.external_attr = 3, (stat.S_IFREG | _MODE) << 16  # Unix, on any host
            with path.open("rb") as source, archive.open(entry, "w") as sink:
                shutil.copyfileobj(source, sink)


_WRITERS: dict[str, Callable[[BinaryIO, Members], None]] = {
    ".tar.gz": _tar_gz,
    ".tgz": _tar_gz,
    ".tar": _tar,
    ".zip": _zip,
}
