"""Image files as upright 8-bit RGB."""

import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from edgekit.errors import InputError

SUFFIXES = frozenset({".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".tif", ".tiff", ".webp"})
UNREAD_SUFFIXES = frozenset({".gif", ".heic", ".heif", ".avif", ".jxl", ".dng", ".exr", ".pgm", ".ppm"})
MAX_PIXELS = 150_000_000
_FORMATS = ("PNG", "JPEG", "BMP", "TIFF", "WEBP")

# MAX_PIXELS refuses, where Pillow's lower limit only warns.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def read_image(path: Path) -> Image.Image:
    try:
        with Image.open(path, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            ImageOps.exif_transpose(image, in_place=True)
            return _rgb(image, path)
    except Image.DecompressionBombError as error:
        raise InputError(f"{path} has more than {MAX_PIXELS:,} pixels.", "Scale it down.") from error
    except (OSError, ValueError, SyntaxError, EOFError, TypeError) as error:
        unknown = isinstance(error, UnidentifiedImageError)
        reason = "it is no PNG, JPEG, BMP, TIFF or WebP" if unknown else getattr(error, "strerror", None)
        raise InputError(
            f"Cannot read the image {path}: {reason or error}.", "Replace it, or take it out of the folder."
        ) from error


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
