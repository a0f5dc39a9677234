"""Results as files: JSON, spreadsheets and pages. A file's `kind` is both its flag and its suffix."""

import json
import math
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path, PurePath
from typing import Any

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


def require_writable(path: Path, kind: str = "html") -> None:
    """For use before a long run."""
    with _draft(path, kind) as draft:
        if path.is_dir():
            raise InputError(f"Cannot write {path}: it is a folder.", _elsewhere(kind))
        # `--html model.onnx` is a slip.
        suffix = path.suffix.lower()
        if path.exists() and ({".htm": ".html"}.get(suffix, suffix) != f".{kind}" or not path.is_file()):
            article = "a" if kind == "csv" else "an"
            raise InputError(f"{path} exists, and is not {article} .{kind} file.", _elsewhere(kind))
        if path.exists() and not os.access(path, os.W_OK):
            raise InputError(f"Cannot write {path}: it is read-only.", _elsewhere(kind))
        draft.touch()


def write_whole(path: Path, content: str | bytes, kind: str = "html") -> None:
    with _draft(path, kind) as draft:
        # A file's name need not be valid Unicode.
        draft.write_bytes(content.encode(errors="backslashreplace") if isinstance(content, str) else content)
        draft.replace(path.resolve())


def _elsewhere(kind: str) -> str:
    return f"Give --{kind} a file in a folder that you can write to, such as report.{kind}."


@contextmanager
def _draft(path: Path, kind: str) -> Iterator[Path]:
    draft = path.resolve().parent / f".edgekit-{secrets.token_hex(4)}.{kind}"
    try:
        yield draft
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.", _elsewhere(kind)) from error
    finally:
        with suppress(OSError):
            draft.unlink()
