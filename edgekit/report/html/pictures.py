"""Frames, masks and maps as `data:` addresses of a bounded size."""

import base64
import colorsys
import io

import numpy as np
from PIL import Image

from edgekit.bundle import Array

_SIDE = 480
_HEAT = np.array([(16, 20, 40), (40, 80, 160), (70, 170, 190), (250, 220, 110), (255, 255, 255)])
_ALARM, _SLATE = (255, 45, 85), (84, 92, 106)


def colour(number: int) -> tuple[int, int, int]:
    """Of a class. Steps of the golden ratio keep neighbours apart."""
    red, green, blue = colorsys.hsv_to_rgb((0.17 + 0.381966 * number) % 1, 0.62, 1.0)
    return round(255 * red), round(255 * green), round(255 * blue)


def mask_colour(number: int) -> tuple[int, int, int]:
    """Class 0 is usually the background, and must not outshine the others."""
    return colour(number) if number else _SLATE


def blank(height: int, width: int) -> Image.Image:
    return Image.new("RGB", (width, height), _SLATE)


def photo(image: Image.Image) -> str:
    return _address(_fitted(image, Image.Resampling.BICUBIC))


def masked(image: Image.Image, mask: Array) -> str:
    base = _fitted(image.convert("L").convert("RGB"), Image.Resampling.BICUBIC)
    numbers, places = np.unique(mask, return_inverse=True)
    colours = np.array([mask_colour(int(number)) for number in numbers], np.uint8)[places.reshape(mask.shape)]
    tint = Image.fromarray(colours).resize(base.size, Image.Resampling.NEAREST)
    strength = Image.fromarray(np.where(mask == 0, 40, 150).astype(np.uint8))
    return _address(Image.composite(tint, base, strength.resize(base.size, Image.Resampling.NEAREST)))


def marked(image: Image.Image, where: Array) -> str:
    base = _fitted(
        image.convert("L").point(lambda level: level // 2).convert("RGB"), Image.Resampling.BICUBIC
    )
    # Shrinking must not lose a single pixel.
    cover = Image.fromarray(where.astype(np.float32)).resize(base.size, Image.Resampling.BOX)
    base.paste(_ALARM, mask=Image.fromarray(np.asarray(cover) > 0))
    return _address(base)


def heat(values: Array, low: float, high: float) -> str:
    """Dark at `low`, white at `high`, and red where a value is not finite."""
    finite, stops = np.isfinite(values), np.linspace(0, 1, len(_HEAT))
    shares = (np.where(finite, values, low) - low) / (high - low or 1)
    colours = np.stack([np.interp(shares, stops, channel) for channel in _HEAT.T], -1).astype(np.uint8)
    colours[~finite] = _ALARM
    return _address(_fitted(Image.fromarray(colours), Image.Resampling.BOX))


def _fitted(image: Image.Image, resampling: Image.Resampling) -> Image.Image:
    scale = _SIDE / max(image.size)
    return image.resize((max(1, round(image.width * scale)), max(1, round(image.height * scale))), resampling)


def _address(image: Image.Image) -> str:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=78, subsampling=0)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
