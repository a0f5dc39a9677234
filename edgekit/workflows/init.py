"""Write a commented `edgekit.toml` for the user's own model."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from edgekit.data.preprocess import channel_axis
from edgekit.errors import InputError
from edgekit.frontend.signature import read_inputs
from edgekit.recipe import FILE_NAME, FORMAT, PathLike
from edgekit.targets import DEFAULT_SDK
from edgekit.tensors import TensorSpec

_TEMPLATE = """\
# Settings for edgekit. Paths are relative to this file, and flags override its values.
{inputs}
format = {format}
model = {model}
calib = "calib"  # {calib}
bundle = "bundle"  # the folder that `edgekit compile` writes
{preprocess}
[compile]
sdk = "{sdk}"  # must be the release on the board
method = "static"  # or "tidl", to let TIDL calibrate
# max_16bit = 0.15  # let this share of the work run in 16 bits, for accuracy
# argmax = true  # end a segmentation model in a uint8 mask
toolchain = "auto"  # or "none", the folder of TI's tools, "docker" or "ssh://HOST"
{shapes}
[eval]
# data = "test"  # frames that calibration has not seen
# max_mad = 0.1  # fail above this mean absolute difference from the float model

[boards.tda4vm]  # for `edgekit deploy --board tda4vm`
host = "tda4vm"  # an alias in ~/.ssh/config, or an address
# user = "root"
# port = 22
# python = "python3"
# dir = "edgekit"  # relative to the login's home, or absolute
# sudo = false
"""
_PREPROCESS = """
[preprocess]  # as in training: (pixel - mean) / std, with pixels from 0 to 255
mean = [0]  # one value, or one per channel; ImageNet's is [123.675, 116.28, 103.53]
std = [1]  # [255] gives pixels from 0 to 1; ImageNet's is [58.395, 57.12, 57.375]
bgr = false  # true if the model takes blue first, as OpenCV reads images
resize = "stretch"  # or "crop", or "letterbox"
interpolation = "bilinear"  # Pillow's; "opencv-linear" for cv2.resize; "bicubic", "area" and more
# crop_share = 0.875  # a crop keeps 224 of 256
# pad_color = [114]  # of a letterbox: one value, or one per channel
# pad_position = "centre"  # or "top-left"
# `edgekit match IMAGE TENSOR` finds these settings from a tensor that your own pipeline made.
"""


@dataclass(frozen=True)
class InitResult:
    config: Path
    inputs: tuple[TensorSpec, ...]  # -1 where a size is free
    next_steps: tuple[str, ...]


def init(model: PathLike, *, config: PathLike | None = None) -> InitResult:
    """Write settings for `model` to `config`, by default ./edgekit.toml. It replaces no file."""
    source, destination = Path(model).expanduser(), Path(FILE_NAME if config is None else config)
    inputs = read_inputs(source)
    takes_images = len(inputs) == 1 and channel_axis(inputs[0].shape) is not None
    free = [spec for spec in inputs if any(size <= 0 for size in spec.shape[1:])]
    calib = "a folder of typical images" if takes_images else "an .npz of typical frames, by input name"
    text = _TEMPLATE.format(
        inputs="\n".join(f"# Input {_quoted(spec.name)}: {spec.dtype} {_sizes(spec)}" for spec in inputs),
        format=FORMAT,
        model=_quoted(_seen_from(destination.parent, source)),
        calib=calib,
        preprocess=_PREPROCESS if takes_images else "",
        sdk=DEFAULT_SDK,
        shapes=_shapes(free),
    )
    _write_new(destination, text)
    steps = [f"Point `calib` at {calib}; about 32 are enough."]
    if takes_images:
        steps.append("Set `mean` and `std` to those that the model was trained with.")
    if free:
        steps.append("Fill in the free sizes under [compile.shape].")
    return InitResult(destination, tuple(inputs), tuple(steps))


def _shapes(free: Sequence[TensorSpec]) -> str:
    lines = "".join(f"# {_quoted(spec.name)} = {_sizes(spec)}\n" for spec in free)
    return (
        lines and f"\n[compile.shape]  # TIDL needs fixed sizes: replace each SIZE, and remove the #\n{lines}"
    )


def _sizes(spec: TensorSpec) -> str:
    sizes = (str(size) if size > 0 else "SIZE" if axis else "1" for axis, size in enumerate(spec.shape))
    return f"[{', '.join(sizes)}]"


def _quoted(text: str) -> str:
    """TOML's strings are JSON's, but for the delete character."""
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")


def _seen_from(folder: Path, model: Path) -> str:
    """The model's path, relative if the two share more than the root, so that a project can move."""
    folder, model = folder.resolve(), model.parent.resolve() / model.name
    nearby = folder.parts[:2] == model.parts[:2]
    return (Path(os.path.relpath(model, folder)) if nearby else model).as_posix()


def _write_new(path: Path, text: str) -> None:
    try:
        content = text.encode()
        with path.open("xb") as file:
            file.write(content)
    except UnicodeEncodeError as error:
        raise InputError(
            "The model's path is not valid Unicode.", "Rename the file or its folder."
        ) from error
    except FileExistsError as error:
        raise InputError(f"{path} exists already.", "Edit it, or name a new file with --config.") from error
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror}.", "Name another file with --config."
        ) from error
