"""Image files as upright 8-bit RGB."""

import re
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError
from PIL.ImageFile import ImageFile

from edgekit.errors import InputError

SUFFIXES = frozenset({".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".tif", ".tiff", ".webp"})
UNREAD_SUFFIXES = frozenset({".gif", ".heic", ".heif", ".avif", ".jxl", ".dng", ".exr", ".pgm", ".ppm"})
MAX_PIXELS = 150_000_000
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


def read_image(path: Path, *, upright: bool = True) -> Image.Image:
    """The first page. Unless `upright`, it is as stored, whatever its EXIF data say."""
    with opened(path) as image:
        rgb, turn = _rgb(image, path), _TURNS.get(_orientation(image))
        return rgb.transpose(turn) if upright and turn is not None else rgb


def upright_size(path: Path) -> tuple[int, int]:
    with opened(path) as image:
        return (image.height, image.width) if _orientation(image) in (5, 6, 7, 8) else image.size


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


def underfills_16_bits(path: Path) -> bool:
    """Whether it is a 16-bit file that leaves the top two bits unused, as a 12-bit sensor does."""
    with opened(path) as image:
        # Pillow opens 16-bit colour as RGB, and only the decoder's raw mode tells.
        is_deep = image.mode.startswith("I") or any(re.search(";16[BLN]", str(t.args)) for t in image.tile)
        return is_deep and bool(np.asarray(_rgb(image, path)).max() < 1 << 6)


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
