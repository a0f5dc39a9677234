"""Results as files: JSON, spreadsheets and pages. A file's `kind` is both its flag and its suffix."""

import json
import math
import os
import zipfile
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path, PurePath
from typing import Any

from edgekit.bundle.atomic import require_own, staged_file
from edgekit.errors import InputError


def to_json(result: Any) -> str:
    """A result's fields, with null for numbers that JSON cannot hold."""
    return json.dumps(_plain(asdict(result)), allow_nan=False)


def _plain(value: object) -> object:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return str(value) if isinstance(value, PurePath) else value


def require_writable(path: Path, kind: str, *, overwrite: bool) -> None:
    """For use before a long run."""
    folder, suffix = path.resolve().parent, {".htm": ".html"}.get(path.suffix.lower(), path.suffix.lower())
    if os.path.isdir(path):
        raise InputError(f"Cannot write {path}: it is a folder.", _elsewhere(kind))
    if not os.path.isdir(folder):
        raise InputError(f"Cannot write {path}: its folder does not exist.", _elsewhere(kind))
    if os.path.exists(path) and (suffix != f".{kind}" or not path.is_file()):  # `--html model.onnx` is a slip
        article = "a" if kind == "csv" else "an"
        raise InputError(f"{path} exists, and is not {article} .{kind} file.", _elsewhere(kind))
    if os.path.exists(path) and not os.access(path, os.W_OK):
        raise InputError(f"Cannot write {path}: it is read-only.", _elsewhere(kind))
    if not overwrite:
        require_own(path, _is_report, "a report")
    write_whole(path, None, kind)


def write_whole(path: Path, content: str | bytes | None, kind: str = "html") -> None:
    """Without content, it only finds out whether it could."""
    try:
        with staged_file(path.resolve()) as draft:
            if content is not None:  # a file's name in it need not be valid Unicode
                draft.write_bytes(
                    content.encode(errors="backslashreplace") if isinstance(content, str) else content
                )
    except (OSError, InputError) as error:
        reason = getattr(error.__cause__ or error, "strerror", error)
        raise InputError(f"Cannot write {path}: {reason}.", _elsewhere(kind)) from error


def _elsewhere(kind: str) -> str:
    return f"Give --{kind} a file in a folder that you can write to, such as report.{kind}."


def _is_report(path: Path) -> bool:
    if zipfile.is_zipfile(path):
        with suppress(KeyError, zipfile.BadZipFile), zipfile.ZipFile(path) as book:
            return b">edgekit</dc:creator>" in book.read("docProps/core.xml")
    with path.open("rb") as file:
        start = file.read(4096)
    return " · edgekit</title>".encode() in start or start.startswith('\ufeff"table",'.encode())
