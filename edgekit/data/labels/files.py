"""Finding and reading the files that hold labels."""

from collections.abc import Collection
from pathlib import Path

from edgekit.data.frames import walk
from edgekit.errors import InputError


def read_text(path: Path) -> str:
    try:
        raw = path.read_bytes()
        text = raw.decode("utf-16" if raw[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.", "Check the path.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text.", "Save it as UTF-8.") from error
    return text.replace("\r\n", "\n").replace("\r", "\n")


def files_in(folder: Path, suffixes: Collection[str]) -> dict[str, Path]:
    found = (path for path in walk(folder) if path.suffix.lower() in suffixes)
    return {path.relative_to(folder).as_posix(): path for path in found}
