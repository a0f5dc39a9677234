"""Images or arrays whose values are class numbers."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from edgekit.data import arrays, images
from edgekit.data.frames import Frames
from edgekit.data.labels import Labels, array_in_order, files_in, match
from edgekit.errors import InputError
from edgekit.tensors import Array

_SUFFIXES = (".png", ".bmp", ".tif", ".tiff", ".webp", ".npy")
_FORM = "Save masks as grey or palette PNG, or as .npy, with each pixel's class number as its value."
_BYTE_AS_16_BITS = 257


@dataclass(frozen=True)
class MaskRow:
    stack: arrays.StoredArray
    index: int

    def __str__(self) -> str:
        return f"{self.stack.path}[{self.index}]"


def find_masks(source: Path, frames: Frames) -> Labels[Path] | Labels[MaskRow]:
    if source.is_file() and source.suffix.lower() in arrays.SUFFIXES:
        stack = array_in_order(source, frames)
        return Labels({index: MaskRow(stack, index) for index in range(len(frames))})
    if not source.is_dir():
        raise InputError(
            f"{source} is not a folder.", "Name a folder with a mask for each frame, or an .npy."
        )
    own = {path.resolve() for path in frames.paths}
    found = [(name, path) for name, path in files_in(source, _SUFFIXES).items() if path.resolve() not in own]
    if not found:
        raise InputError(f"{source} holds no masks apart from the frames. JPEG cannot hold one.", _FORM)
    return match(frames, found, source)


def read_mask(source: Path | MaskRow, classes: int = 256, ignored: tuple[int, ...] = (255,)) -> Array:
    """`classes` is how many the model has."""
    if isinstance(source, MaskRow):
        values = np.squeeze(source.stack.row(source.index))
    elif source.suffix.lower() == ".npy":
        values = np.squeeze(next(iter(arrays.open_arrays(source).values())).whole())
    else:
        values = _from_image(source, [*range(classes), *ignored])
    if values.ndim != 2 or values.dtype.kind not in "biuf":
        raise InputError(f"{source} is {values.dtype} {list(values.shape)}, not one number a pixel.", _FORM)
    if values.dtype.kind == "f" and (values != np.rint(values)).any():
        raise InputError(f"{source} holds fractions, not class numbers.", _FORM)
    return values.astype(np.int32)


def _from_image(path: Path, numbers: list[int]) -> Array:
    values = images.stored_values(path)
    with images.opened(path) as image:
        palette, turn = np.reshape(image.getpalette() or [], (-1, 3)), images.turn_of(image)
    if values.ndim == 3:
        colours = values[..., : 1 if values.shape[2] == 2 else 3]
        if (colours != colours[..., :1]).any():
            raise InputError(f"{path} is a picture in colours, which say nothing of class numbers.", _FORM)
        values = colours[..., 0]
    elif len(palette) > values.max() and (palette == palette[:, :1]).all():
        # An optimiser turns a grey file into a palette in any order. Greys that are no classes are for show.
        greys = palette[:, 0]
        values = greys[values] if np.isin(greys[: values.max() + 1], numbers).all() else values
    if (
        values.dtype == np.uint16
        and len(numbers) <= _BYTE_AS_16_BITS
        and not (values % _BYTE_AS_16_BITS).any()
    ):
        values = values if values.max() in numbers else values // _BYTE_AS_16_BITS
    upright = Image.fromarray(values.astype(np.float32))
    return np.asarray(upright if turn is None else upright.transpose(turn))
