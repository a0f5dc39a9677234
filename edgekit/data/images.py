"""Image files as upright 8-bit RGB."""

import re
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError
from PIL.ImageFile import ImageFile

from edgekit.errors import InputError
from edgekit.tensors import Array

SUFFIXES = frozenset({".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".tif", ".tiff", ".webp"})
UNREAD_SUFFIXES = frozenset({".gif", ".heic", ".heif", ".avif", ".jxl", ".dng", ".exr", ".pgm", ".ppm"})
MAX_PIXELS = 150_000_000
_MOST_MASK_COLOURS = 40
_DEEP = re.compile(";16[BLN]")
_FORMATS = ("PNG", "JPEG", "BMP", "TIFF", "WEBP")
_DAMAGE = (OSError, ValueError, SyntaxError, EOFError, TypeError, LookupError, struct.error)
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

# MAX_PIXELS refuses, where Pillow's lower limit only warns.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
# Odd metadata do no harm, and Pillow's warnings about them name no file.
warnings.filterwarnings("ignore", category=UserWarning, module="PIL.TiffImagePlugin")


def read_image(path: Path, *, upright: bool = True, bit_depth: int | None = None) -> Image.Image:
    """The first page. Unless `upright`, it is as stored, whatever its EXIF data say."""
    with opened(path) as image:
        shallow = _narrowed(path, bit_depth) if bit_depth and bit_depth < 16 and is_deep(image) else image
        rgb, turn = _rgb(shallow, path), turn_of(image)
        return rgb.transpose(turn) if upright and turn is not None else rgb


def upright_size(path: Path) -> tuple[int, int]:
    with opened(path) as image:
        return (image.height, image.width) if _orientation(image) in (5, 6, 7, 8) else image.size


def turn_of(image: Image.Image) -> Image.Transpose | None:
    return _TURNS.get(_orientation(image))


def is_turned(image: Image.Image) -> bool:
    return _orientation(image) in _TURNS


def check_image(path: Path) -> bool:
    """Refuse a damaged file, at a fraction of the cost of reading it. True if it has further pages."""
    with opened(path) as image:
        # A phone's JPEG may carry a preview or a depth map, which is no page.
        has_pages = image.format != "MPO" and getattr(image, "is_animated", False)
        if image.format == "PNG":
            image.verify()
        else:
            image.draft(None, (1, 1))
            _rgb(image, path)
        return has_pages


def is_deep(image: ImageFile) -> bool:
    """Pillow opens 16-bit colour as RGB, and only the decoder's raw mode tells, until the file is read."""
    return image.mode.startswith("I") or any(_DEEP.search(str(tile.args)) for tile in image.tile)


def stored_values(path: Path) -> Array:
    """With all 16 bits, if it has them."""
    with opened(path) as image:
        is_split = is_deep(image) and not image.mode.startswith("I")
        values = np.asarray(image)
    if not is_split:
        return values
    with opened(path) as image:  # read in the other byte order, it gives the low bytes
        image.tile = [tile._replace(args=_other_order(tile.args)) for tile in image.tile]
        return np.asarray(values.astype(np.uint16) << 8 | np.asarray(image))


def deep_peak(path: Path) -> int | None:
    """The largest value, if it is a 16-bit file."""
    with opened(path) as image:
        if not is_deep(image):
            return None
    return int(np.atleast_3d(stored_values(path))[..., :3].max())


def _other_order(arguments: Any) -> Any:
    if isinstance(arguments, tuple):
        return _other_order(arguments[0]), *arguments[1:]
    return _DEEP.sub(lambda found: ";16L" if found[0] == ";16B" else ";16B", arguments)


def _narrowed(path: Path, bit_depth: int) -> Image.Image:
    values = stored_values(path)
    values = values[..., :3] if values.ndim == 3 else values
    if values.max() >> bit_depth:
        raise InputError(
            f"{path} has values up to {values.max()}, beyond the {bit_depth} bits of `bit_depth`.",
            "Give all frames one depth, and compile with that as --bit-depth.",
        )
    return Image.fromarray((values >> bit_depth - 8).astype(np.uint8))


def is_mask(path: Path) -> bool:
    """A few flat colours, as in a label image or a blank one. No camera's picture is so plain."""
    with opened(path) as image:
        if image.format in ("JPEG", "MPO"):
            image.draft(None, (256, 256))
        if (image.convert("I") if image.mode.startswith("I") else image).getcolors(
            _MOST_MASK_COLOURS
        ) is None:
            return False
        values = np.atleast_3d(np.asarray(image))
    return bool(values.shape[1] > 1 and (values[:, 1:] == values[:, :-1]).all(2).mean() > 0.8)


@contextmanager
def opened(path: Path) -> Iterator[ImageFile]:
    try:
        if not path.is_file():
            raise ValueError("there is no such file")
        with Image.open(path, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError as error:
        raise InputError(f"{path} has more than {MAX_PIXELS:,} pixels.", "Scale it down.") from error
    except _DAMAGE as error:
        reason = getattr(error, "strerror", None)
        if isinstance(error, UnidentifiedImageError):
            reason = "it is no PNG, JPEG, BMP, TIFF or WebP" if path.stat().st_size else "it is empty"
        raise InputError(
            f"Cannot read the image {path}: {reason or error}.", "Replace it, or take it out of the folder."
        ) from error


def _orientation(image: Image.Image) -> int:
    """Pillow turns a TIFF by itself. Its `exif_transpose` rewrites all tags, and fails on odd ones."""
    try:
        return 1 if image.format == "TIFF" else int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except _DAMAGE:
        return 1


def _rgb(image: Image.Image, path: Path) -> Image.Image:
    if image.mode == "F" or image.mode.startswith("I"):
        values = np.asarray(image)
        if image.mode == "F" or values.min() < 0 or values.max() > 0xFFFF:
            raise InputError(
                f"{path} holds neither 8-bit nor unsigned 16-bit pixels.",
                "Save such frames as an .npy, in the model's own units.",
            )
        # Pillow would clip 16-bit grey at 255, although it takes the high byte of 16-bit colour.
        image = Image.fromarray((values >> 8).astype(np.uint8))
    image.info.pop("transparency", None)
    return image.convert("RGB")
