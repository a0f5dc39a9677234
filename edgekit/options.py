"""Options, each declared once as a field. Flags, keys, `init`'s template and the reference derive from it."""

import difflib
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from copy import copy
from dataclasses import dataclass, field, fields, is_dataclass, replace
from functools import cache
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, ClassVar, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from edgekit.errors import InputError

PathLike = str | os.PathLike[str]
Limit = tuple[Callable[[float], bool], str]  # a test of each number, and what passes it in words
T = TypeVar("T")
MAX_NESTING = 30

POSITIVE: Limit = (lambda value: value > 0, "greater than 0")
NOT_NEGATIVE: Limit = (lambda value: value >= 0, "0 or more")
SHARE: Limit = (lambda value: 0 <= value <= 1, "a share from 0 to 1")


class Table:
    """A part of edgekit.toml."""

    PLACE: ClassVar[str]


@dataclass(frozen=True)
class Option:
    default: Any
    help: str
    metavar: str = ""
    flag: str = ""  # as click takes it, if not --NAME: "-o --output", or "--bgr/--rgb"
    limit: Limit | None = None
    example: Any = None  # puts it in the file that `init` writes; commented out, unless it is the default
    has_commas: bool = True  # false for a list whose items may hold commas themselves
    adds: bool = False  # the flag adds to the file's table, and does not replace it
    name: str = ""
    kind: Any = None  # without `| None`

    @property
    def flags(self) -> list[str]:
        return (self.flag or "--" + self.name.replace("_", "-")).split()

    @property
    def is_repeated(self) -> bool:
        """A list of numbers is one value with commas."""
        origin = get_origin(self.kind)
        return origin is dict or (origin is tuple and get_args(self.kind)[0] not in (int, float))

    def words(self, value: Any) -> Iterator[str]:
        """The flags that give it this value."""
        flag, _, opposite = self.flags[-1].partition("/")
        if isinstance(value, bool):
            yield flag if value else opposite
        elif isinstance(value, Mapping):
            yield from (f"{flag}={key}={_joined(item)}" for key, item in value.items())
        else:
            yield from (f"{flag}={_joined(item)}" for item in (value if self.is_repeated else [value]))


def option(default: T, help: str, metavar: str = "", **details: Any) -> T:
    """Declare a dataclass's field as an option. `details` are the other fields of `Option`."""
    declared = Option(default, help, metavar, **details)
    if isinstance(default, dict):
        return field(default_factory=lambda: copy(default), metadata={"option": declared})
    return field(default=default, metadata={"option": declared})


def options_of(table: Any) -> dict[str, Option]:
    hints, found = _hints(table), {}
    for name, declared in ((item.name, item.metadata.get("option")) for item in fields(table)):
        if declared:
            is_optional = get_origin(hints[name]) in (UnionType, Union)
            found[name] = replace(
                declared, name=name, kind=get_args(hints[name])[0] if is_optional else hints[name]
            )
    return found


def override(settings: T, **flags: Any) -> T:
    """`settings` with each flag that was given, checked like a value from the file."""
    given = {key: value for key, value in flags.items() if value is not None}
    given = _Reader("the options", Path()).values(type(settings), given, "")
    for name, declared in options_of(type(settings)).items():
        if declared.adds and name in given:
            given[name] = getattr(settings, name) | given[name]
    return replace(settings, **given)  # type: ignore[type-var]


def parse(kind: type[T], table: object, source: str, folder: Path = Path()) -> T:
    """Build a dataclass from plain values, refusing unknown keys and wrong types."""
    level = [table]
    for _ in range(MAX_NESTING):
        parts = (
            part.values() if isinstance(part, dict) else part
            for part in level
            if isinstance(part, dict | list)
        )
        level = [item for part in parts for item in part]
    if level:
        raise too_deep(source)
    parsed: T = _Reader(source, folder, portable=True).read(kind, table, "")
    return parsed


def too_deep(source: str) -> InputError:
    return InputError(f"{source} nests lists or tables more than {MAX_NESTING} deep.", "Write it again.")


@dataclass(frozen=True)
class _Reader:
    source: str
    folder: Path
    portable: bool = False  # a file may come from Windows, with backslashes in its paths

    def read(self, kind: Any, value: Any, key: str, limit: Limit | None = None) -> Any:
        origin, arguments = get_origin(kind), get_args(kind)
        if kind is Any:
            return value
        if origin in (UnionType, Union):
            if value is None and NoneType in arguments:
                return None
            return self.read(arguments[0], value, key, limit)
        if origin is Literal:
            if value not in arguments:
                raise self._wrong(key, value, f"one of {', '.join(map(str, arguments))}")
            return value
        if origin is tuple:
            items = [value] if isinstance(value, str) or not hasattr(value, "__iter__") else value
            return tuple(self.read(arguments[0], item, key, limit) for item in items)
        if origin is dict or is_dataclass(kind):
            if not isinstance(value, Mapping):
                place = f", with its keys {kind.PLACE}" if hasattr(kind, "PLACE") else ""
                raise self._wrong(key, value, f"a table{place}")
            prefix = f"{key}." if key else ""
            if origin is dict:
                return {name: self.read(arguments[1], item, prefix + name) for name, item in value.items()}
            return self._table(kind, value, prefix)
        scalar = self._scalar(kind, value.item() if hasattr(value, "item") else value, key)
        if limit and not limit[0](scalar):
            raise self._wrong(key, value, limit[1])
        return scalar

    def values(self, kind: Any, table: Mapping[str, Any], prefix: str) -> dict[str, Any]:
        hints, limits = _hints(kind), {name: declared.limit for name, declared in options_of(kind).items()}
        for name in (name for name in table if name not in hints):
            raise InputError(f"Unknown key `{prefix}{name}` in {self.source}.", _advice(name, kind))
        return {
            name: self.read(hints[name], item, prefix + name, limits.get(name))
            for name, item in table.items()
        }

    def _table(self, kind: Any, table: Mapping[str, Any], prefix: str) -> Any:
        try:
            return kind(**self.values(kind, table, prefix))
        except TypeError as error:
            raise InputError(f"{self.source} is incomplete: {error}.", "Write the file again.") from error

    def _scalar(self, kind: type, value: Any, key: str) -> Any:
        if kind is Path and isinstance(value, str | os.PathLike) and value != "":
            return self._path(os.fspath(value), key)
        if kind is float and type(value) in (int, float) and abs(value) <= sys.float_info.max:
            return float(value)
        if kind is str and isinstance(value, os.PathLike):
            return os.fspath(value)
        if kind is str and type(value) is float:  # sdk = 11.2
            return str(value)
        if kind is not float and type(value) is kind:
            return value
        names = {bool: "true or false", int: "a whole number", float: "a finite number", Path: "a path"}
        raise self._wrong(key, value, names.get(kind, "text"))

    def _path(self, text: str, key: str) -> Path:
        if self.portable and min(text) < " ":  # "C:\new" holds a line break
            raise self._wrong(key, text, "a path in 'single quotes', which keep backslashes")
        if self.portable and not os.path.exists(self.folder / text):
            text = text.replace("\\", "/")
        return self.folder / os.path.expanduser(text)

    def _wrong(self, key: str, value: object, wanted: str) -> InputError:
        return InputError(f"`{key}` in {self.source} is {value!r}.", f"Make it {wanted}.")


def _advice(key: str, table: Any) -> str:
    """What to do about a key that `table` does not have."""
    homes = [kind.PLACE for kind in Table.__subclasses__() if key in options_of(kind)]
    if homes and issubclass(table, Table):
        return f"Move it {' or '.join(homes)}."
    close = difflib.get_close_matches(key, _hints(table), 1)
    return f"Did you mean `{close[0]}`?" if close else f"The keys here are: {', '.join(_hints(table))}."


@cache
def _hints(table: Any) -> dict[str, Any]:
    hints = get_type_hints(table)
    return {item.name: hints[item.name] for item in fields(table)}


def _joined(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
