"""What to build and where to run it: `edgekit.toml`, overridden by flags."""

import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from edgekit.errors import InputError
from edgekit.options import NOT_NEGATIVE, POSITIVE, SHARE, PathLike, T, Table, option, parse, too_deep
from edgekit.targets import DEFAULT_SDK
from edgekit.text_files import read_text

FILE_NAME = "edgekit.toml"
FORMAT = 1
_MOST_MB = 1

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


@dataclass(frozen=True, kw_only=True)
class Preprocess(Table):
    """An image becomes `(pixel - mean) / std`, with pixels from 0 to 255. Set it as in training."""

    PLACE = "under [preprocess]"

    mean: tuple[float, ...] = option(
        (0.0,),
        "One value, or one per channel in the model's order. ImageNet's is 123.675, 116.28, 103.53.",
        "R,G,B",
        example=(0,),
    )
    std: tuple[float, ...] = option(
        (1.0,), "255 gives pixels from 0 to 1. ImageNet's is 58.395, 57.12, 57.375.", "R,G,B", example=(1,)
    )
    bgr: bool = option(
        False, "The model takes blue first, as OpenCV reads images.", flag="--bgr/--rgb", example=False
    )
    resize: Resize = option("stretch", "How an image gets the input's size.", example="stretch")
    interpolation: Interpolation = option(
        "bilinear", "Pillow's filter, or OpenCV's: opencv-* and area.", example="bilinear"
    )
    pad_color: tuple[int, ...] = option(
        (114,),
        "Of a letterbox: one value, or one per channel.",
        "R,G,B",
        limit=(lambda value: 0 <= value <= 255, "a pixel value from 0 to 255"),
        example=(0,),
    )
    pad_position: PadPosition = option("centre", "Where a letterbox has the image.", example="top-left")
    crop_share: float = option(
        0.875,
        "What a crop keeps of the tighter side; timm's crop_pct.",
        "SHARE",
        limit=(lambda value: 0.1 <= value <= 1, "a share from 0.1 to 1, such as 0.875 for 224 of 256"),
        example=0.95,
    )
    bit_depth: int | None = option(
        None,
        "The bits that 16-bit files use; else found from their values.",
        "N",
        limit=(lambda value: 8 <= value <= 16, "from 8 to 16"),
    )


@dataclass(frozen=True, kw_only=True)
class CompileSettings(Table):
    """How a model becomes a bundle."""

    PLACE = "under [compile]"

    method: Method = option(
        "static", "Who quantizes: edgekit (static), or TIDL's calibration.", example="static"
    )
    sdk: str = option(
        DEFAULT_SDK, "The board's SDK, or a patch tag of TI's tools.", "RELEASE", example=DEFAULT_SDK
    )
    shape: dict[str, tuple[int, ...]] = option({}, "Fix an input's free sizes.", "NAME=1,3,H,W")
    bits: Literal[8, 16] = option(8, "The width of the whole model.")
    max_16bit: float | None = option(
        None,
        "Let this share of the work run in 16 bits; 0 forbids it. By default, only where int8 is poor.",
        "SHARE",
        limit=SHARE,
        example=0.15,
    )
    min_sqnr: float | None = option(
        None,
        "Widen as few layers as bring every output to this SQNR, or fail.",
        "DB",
        limit=POSITIVE,
        example=25,
    )
    max_drop: dict[str, float] = option(
        {}, "The same for a task's score, which may fall by this, such as top1=0.01.", "METRIC=SHARE"
    )
    layer_16bit: tuple[str, ...] = option((), "Give 16 bits to a layer, named by its node or output.", "NAME")
    skip_rewrite: tuple[str, ...] = option((), "Leave out a rewrite, or all of them.", "RULE|all")
    approximate: tuple[str, ...] = option((), "Allow an inexact rewrite, and show its error.", "RULE")
    keep_on_arm: tuple[str, ...] = option(
        (), "Keep a node or an operator type in float on the Arm.", "NODE|OP"
    )
    cut: tuple[str, ...] = option((), "End the model at this tensor.", "TENSOR", has_commas=False)
    argmax: bool = option(False, "End a segmenter in uint8 masks.", flag="--argmax/--no-argmax", example=True)
    meta_arch_type: int | None = option(None, "Let TIDL decode a detector's heads of this type.", "N")
    prototxt: Path | None = option(None, "TI's description of those heads.", "FILE")
    min_offload: float = option(
        0.0, "Fail below this share of the multiply-accumulates.", "SHARE", limit=SHARE
    )
    tidl_options: dict[str, Any] = option(
        {}, "Pass an option to TIDL.", "KEY=VALUE", flag="--tidl-option", adds=True
    )
    toolchain: str = option(
        "auto",
        "TI's tools: auto, none, a folder, docker, docker://IMAGE or ssh://HOST.",
        "WHERE",
        example="auto",
    )
    toolchain_python: str | None = option(None, "The Python there that has TI's onnxruntime.", "PYTHON")
    timeout: float = option(7200.0, "The time that TI's compiler may take.", "SECONDS", limit=POSITIVE)


@dataclass(frozen=True, kw_only=True)
class EvalSettings(Table):
    """What a bundle is measured on, and the limits that it must meet."""

    PLACE = "under [eval]"

    data: Path | None = option(
        None, "Frames that calibration has not seen; else the check frames.", "DATA", example="test"
    )
    max_mad: float | None = option(
        None, "Fail above this mean absolute difference from float.", "X", limit=NOT_NEGATIVE, example=0.1
    )
    max_latency: float | None = option(
        None, "Fail above this median latency on the board.", "MS", limit=POSITIVE
    )
    task: TaskName | None = option(None, "Score the model at this job.")
    labels: Path | None = option(
        None, "Class folders, a CSV, masks, an array, or COCO, VOC or YOLO boxes.", "PATH"
    )
    classes: Path | None = option(None, "The model's class names in its order, one a line.", "FILE")
    task_output: tuple[str, ...] = option((), "The outputs to score; else all.", "NAME")
    min: dict[str, float] = option({}, "Fail below this score, such as top1=0.9.", "METRIC=SHARE")
    max_drop: dict[str, float] = option(
        {}, "Fail if float scores more than this higher, such as miou=0.01.", "METRIC=SHARE"
    )
    ignore_index: tuple[int, ...] = option((), "Mask values to leave out; else 255.", "N,N")
    layout: Layout | None = option(None, "A detector's outputs; else found from their shapes.")
    box_format: BoxFormat | None = option(None, "A detector's boxes; else found from their values.")
    confidence: float | None = option(
        None,
        "Without labels, float's boxes from this score are the truth; else 0.4.",
        "SCORE",
        limit=(lambda value: 0 < value < 1, "a score between 0 and 1"),
    )


@dataclass(frozen=True, kw_only=True)
class ProfileSettings(Table):
    """How models are timed."""

    PLACE = "under [profile]"

    runs: int = option(50, "Timed runs.", "N", limit=(lambda value: value > 0, "1 or more"))
    warmup: int = option(5, "Runs before those, which are left out.", "N", limit=NOT_NEGATIVE)
    threads: int | None = option(
        None,
        "Threads for each node; else one a core.",
        "N",
        limit=(lambda value: 0 < value <= 1024, "a number from 1 to 1024"),
    )
    provider: tuple[str, ...] = option(("cpu",), "Such as cpu, cuda, or any installed provider.", "NAME")
    provider_options: dict[str, Any] = option(
        {}, "For every provider, or the one named.", "[NAME:]KEY=VALUE", flag="--provider-option"
    )
    custom_ops: tuple[Path, ...] = option(
        (), "Load a library of custom operators.", "LIBRARY", has_commas=False
    )
    optimization: Optimization = option("all", "onnxruntime's own fusions in an ONNX file.")


@dataclass(frozen=True, kw_only=True)
class BoardSettings(Table):
    """A board that `--board NAME` finds."""

    PLACE = "under [boards.NAME]"

    host: str | None = option(
        None, "An address, or an alias in ~/.ssh/config; else the table's name.", example="192.168.1.20"
    )
    user: str | None = option(None, "The login; else that of ~/.ssh/config, or root.", example="root")
    port: int | None = option(
        None,
        "The SSH port; else that of ~/.ssh/config, or 22.",
        limit=(lambda value: 0 < value < 65536, "a number from 1 to 65535"),
        example=22,
    )
    python: str = option("python3", "The interpreter that has TI's onnxruntime.", example="python3")
    dir: str = option(
        "edgekit", "Where bundles go: absolute, or relative to the login's home.", example="edgekit"
    )
    sudo: bool = option(
        False, "Run the model as root; copy as root only where the login cannot write.", example=False
    )
    chip: Literal["j721e"] | None = option(None, "Set it to j721e for a TDA4VM that does not tell its chip.")
    sdk: str | None = option(None, "The SDK of a board that does not tell, or the tag of its firmware patch.")
    timeout: float = option(300.0, "Seconds to load a model, or to answer one frame.", limit=POSITIVE)


@dataclass(frozen=True, kw_only=True)
class Recipe(Table):
    """What the commands work on, so that they need no arguments."""

    PLACE = "above the first table"

    format: int = option(FORMAT, "The version of this file's format.")
    model: Path | None = option(None, "An .onnx or .pt2 file, or package.module:factory.")
    weights: Path | None = option(None, "The weights of a factory.")
    calib: Path | None = option(None, "The calibration frames.")
    bundle: Path | None = option(None, "The folder that `edgekit compile` writes.")
    preprocess: Preprocess = field(default_factory=Preprocess)
    compile: CompileSettings = field(default_factory=CompileSettings)
    eval: EvalSettings = field(default_factory=EvalSettings)
    profile: ProfileSettings = field(default_factory=ProfileSettings)
    boards: dict[str, BoardSettings] = field(default_factory=dict)


def load_recipe(config: PathLike | None) -> Recipe:
    """Read `config`, or the current folder's file if there is one. Paths are relative to the file."""
    path = Path(FILE_NAME if config is None else config)
    if config is None and not path.exists():
        return Recipe()
    try:
        table = tomllib.loads(read_text(path, _MOST_MB))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.", "Check the path of --config.") from error
    except RecursionError as error:
        raise too_deep(str(path)) from error
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"{path} is not valid TOML: {error}.",
            "Mend that line. Paths with backslashes need 'single quotes'.",
        ) from error
    if isinstance(table.get("format"), int) and table["format"] > FORMAT:
        raise InputError(f"{path} has format {table['format']}, from a newer edgekit.", "Upgrade edgekit.")
    return parse(Recipe, table, str(path), path.parent)


def required(value: T | None, what: str, flag: str, key: str) -> T:
    if value is None:
        raise InputError(f"No {what} was given.", f"Pass {flag}, or set `{key}` in {FILE_NAME}.")
    return value
