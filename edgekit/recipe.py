"""What to build and where to run it: `edgekit.toml`, overridden by flags."""

import difflib
import os
import sys
import tomllib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, is_dataclass, replace
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

from edgekit.errors import InputError
from edgekit.targets import DEFAULT_SDK

FILE_NAME = "edgekit.toml"
FORMAT = 1

PathLike = str | os.PathLike[str]
Method = Literal["static", "tidl"]
Resize = Literal["stretch", "crop", "letterbox"]
Interpolation = Literal[
    "bilinear", "opencv-linear", "bicubic", "lanczos", "area", "nearest", "opencv-nearest"
]
PadPosition = Literal["centre", "top-left"]
TaskName = Literal["classify", "segment", "detect"]
Layout = Literal["boxes-scores", "yolov5", "yolov8", "yolox", "rows"]
BoxFormat = Literal["xyxy", "yxyx", "xywh", "cxcywh"]
Optimization = Literal["all", "extended", "basic", "none"]
T = TypeVar("T")

_RANGES: dict[str, tuple[Callable[[float], bool], str]] = {
    "timeout": (lambda value: value > 0, "greater than 0"),
    "max_latency": (lambda value: value > 0, "greater than 0"),
    "max_mad": (lambda value: value >= 0, "0 or more"),
    "min_offload": (lambda value: 0 <= value <= 1, "a share from 0 to 1"),
    "max_16bit": (lambda value: 0 <= value <= 1, "a share from 0 to 1"),
    "pad_color": (lambda value: 0 <= value <= 255, "a pixel value from 0 to 255"),
    "crop_share": (lambda value: 0.1 <= value <= 1, "a share from 0.1 to 1, such as 0.875 for 224 of 256"),
    "confidence": (lambda value: 0 < value < 1, "a score between 0 and 1"),
    "runs": (lambda value: value > 0, "1 or more"),
    "warmup": (lambda value: value >= 0, "0 or more"),
    "threads": (lambda value: 0 < value <= 1024, "a number from 1 to 1024"),
    "port": (lambda value: 0 < value < 65536, "a number from 1 to 65535"),
}


@dataclass(frozen=True, kw_only=True)
class Preprocess:
    """An image becomes `(pixel - mean) / std`, with mean and std in the model's channel order."""

    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    bgr: bool = False
    resize: Resize = "stretch"
    interpolation: Interpolation = "bilinear"
    pad_color: tuple[int, ...] = (114,)  # of a letterbox, in the model's channel order
    pad_position: PadPosition = "centre"  # where a letterbox has the image
    crop_share: float = 0.875  # how much of the scaled image's tighter side a crop keeps


@dataclass(frozen=True, kw_only=True)
class CompileSettings:
    method: Method = "static"
    sdk: str = DEFAULT_SDK
    shape: dict[str, tuple[int, ...]] = field(default_factory=dict)
    bits: Literal[8, 16] = 8
    max_16bit: float | None = None
    layer_16bit: tuple[str, ...] = ()
    skip_rewrite: tuple[str, ...] = ()
    approximate: tuple[str, ...] = ()
    keep_on_arm: tuple[str, ...] = ()
    cut: tuple[str, ...] = ()
    argmax: bool = False
    meta_arch_type: int | None = None
    prototxt: Path | None = None
    min_offload: float = 0.0
    tidl_options: dict[str, Any] = field(default_factory=dict)
    toolchain: str = "auto"
    toolchain_python: str | None = None
    timeout: float = 7200.0


@dataclass(frozen=True, kw_only=True)
class EvalSettings:
    data: Path | None = None
    max_mad: float | None = None
    max_latency: float | None = None  # ms
    task: TaskName | None = None
    labels: Path | None = None
    classes: Path | None = None  # the names of the model's classes, one a line
    task_output: tuple[str, ...] = ()
    min: dict[str, float] = field(default_factory=dict)  # by metric
    max_drop: dict[str, float] = field(default_factory=dict)
    ignore_index: tuple[int, ...] = ()
    layout: Layout | None = None
    box_format: BoxFormat | None = None
    confidence: float | None = None


@dataclass(frozen=True, kw_only=True)
class ProfileSettings:
    runs: int = 50
    warmup: int = 5
    threads: int | None = None
    provider: tuple[str, ...] = ("cpu",)
    provider_options: dict[str, Any] = field(default_factory=dict)
    custom_ops: tuple[Path, ...] = ()
    optimization: Optimization = "all"


@dataclass(frozen=True, kw_only=True)
class BoardSettings:
    host: str | None = None  # the table's name, if not given
    user: str | None = None
    port: int | None = None
    python: str = "python3"
    dir: str = "edgekit"
    sudo: bool = False
    sdk: str | None = None  # for a board that does not tell
    timeout: float = 300.0  # seconds to load a model, or to answer one frame


@dataclass(frozen=True, kw_only=True)
class Recipe:
    format: int = FORMAT
    model: Path | None = None
    weights: Path | None = None
    calib: Path | None = None
    bundle: Path | None = None
    preprocess: Preprocess = Preprocess()
    compile: CompileSettings = field(default_factory=CompileSettings)
    eval: EvalSettings = EvalSettings()
    profile: ProfileSettings = field(default_factory=ProfileSettings)
    boards: dict[str, BoardSettings] = field(default_factory=dict)


def load_recipe(config: PathLike | None) -> Recipe:
    """Read `config`, or the current folder's file if there is one. Paths are relative to the file."""
    path = Path(FILE_NAME if config is None else config)
    if config is None and not path.exists():
        return Recipe()
    try:
        raw = path.read_bytes()
        table = tomllib.loads(raw.decode("utf-16" if raw[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.", "Check the path of --config.") from error
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(
            f"{path} is not valid TOML: {error}.",
            "Mend that line, and save the file as UTF-8. Paths with backslashes need 'single quotes'.",
        ) from error
    if isinstance(table.get("format"), int) and table["format"] > FORMAT:
        raise InputError(f"{path} has format {table['format']}, from a newer edgekit.", "Upgrade edgekit.")
    return parse(Recipe, table, str(path), path.parent)


def override(settings: T, **flags: object) -> T:
    """`settings` with each flag that was given, checked like a value from the file."""
    hints, reader = get_type_hints(type(settings)), _Reader("the options", Path())
    given = {key: reader.read(hints[key], value, key) for key, value in flags.items() if value is not None}
    return replace(settings, **given)  # type: ignore[type-var]


def required(value: T | None, what: str, flag: str, key: str) -> T:
    if value is None:
        raise InputError(f"No {what} was given.", f"Pass {flag}, or set `{key}` in {FILE_NAME}.")
    return value


def parse(kind: type[T], table: object, source: str, folder: Path = Path()) -> T:
    """Build a dataclass from plain values, refusing unknown keys and wrong types."""
    parsed: T = _Reader(source, folder, portable=True).read(kind, table, "")
    return parsed


@dataclass(frozen=True)
class _Reader:
    source: str
    folder: Path
    portable: bool = False  # a file may come from Windows, with backslashes in its paths

    def read(self, kind: Any, value: Any, key: str) -> Any:
        origin, arguments = get_origin(kind), get_args(kind)
        if kind is Any:
            return value
        if origin in (UnionType, Union):
            if value is None and NoneType in arguments:
                return None
            return self.read(arguments[0], value, key)
        if origin is Literal:
            if value not in arguments:
                raise self._wrong(key, value, f"one of {', '.join(map(str, arguments))}")
            return value
        if origin is tuple:
            items = [value] if isinstance(value, str) or not hasattr(value, "__iter__") else value
            return tuple(self.read(arguments[0], item, key) for item in items)
        if origin is dict or is_dataclass(kind):
            if not isinstance(value, Mapping):
                raise self._wrong(
                    key, value, "a table, such as [boards.NAME]" if kind is BoardSettings else "a table"
                )
            prefix = f"{key}." if key else ""
            if origin is dict:
                return {name: self.read(arguments[1], item, prefix + name) for name, item in value.items()}
            return self._table(kind, value, prefix)
        scalar = self._scalar(kind, value.item() if hasattr(value, "item") else value, key)
        rule = _RANGES.get(key.rpartition(".")[2])
        if rule and kind in (int, float) and not rule[0](scalar):
            raise self._wrong(key, value, rule[1])
        return scalar

    def _table(self, kind: Any, table: Mapping[str, Any], prefix: str) -> Any:
        hints = get_type_hints(kind)
        for name in table:
            if name not in hints:
                raise InputError(f"Unknown key `{prefix}{name}` in {self.source}.", _advice(name, kind))
        try:
            return kind(**{name: self.read(hints[name], item, prefix + name) for name, item in table.items()})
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


def _advice(key: str, table: type) -> str:
    """What to do about a key that `table` does not have."""
    places: dict[type, str] = {Recipe: "above the first table", BoardSettings: "under [boards.NAME]"}
    for name, kind in get_type_hints(Recipe).items():
        if isinstance(kind, type) and is_dataclass(kind):
            places[kind] = f"under [{name}]"
    homes = [place for kind, place in places.items() if key in get_type_hints(kind)]
    if homes and table in places:
        return f"Move it {' or '.join(homes)}."
    keys = list(get_type_hints(table))
    close = difflib.get_close_matches(key, keys, 1)
    return f"Did you mean `{close[0]}`?" if close else f"The keys here are: {', '.join(keys)}."
