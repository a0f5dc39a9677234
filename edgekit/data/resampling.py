"""Scaling an image as the library of a training pipeline does."""

import numpy as np
from PIL import Image

from edgekit.bundle import Array
from edgekit.recipe import Interpolation

Size = tuple[int, int]  # width, height
Window = tuple[int, int, int, int]  # left, top, right, bottom

_ANTIALIASED = {
    "bilinear": Image.Resampling.BILINEAR,
    "bicubic": Image.Resampling.BICUBIC,
    "lanczos": Image.Resampling.LANCZOS,
}


def resampled(image: Image.Image, scaled: Size, window: Window, interpolation: Interpolation) -> Array:
    """A window of the scaled image, as rows, columns and channels.

    Only the window is computed, so a thin strip of an image does not grow huge first.
    """
    left, top, right, bottom = window
    if interpolation in _ANTIALIASED:
        x0, x1 = (edge * image.width / scaled[0] for edge in (left, right))
        y0, y1 = (edge * image.height / scaled[1] for edge in (top, bottom))
        part = image.resize((right - left, bottom - top), _ANTIALIASED[interpolation], (x0, y0, x1, y1))
        return np.atleast_3d(np.asarray(part))
    values = np.atleast_3d(np.asarray(image))
    enlarges = scaled[0] > image.width or scaled[1] > image.height
    for kept, length in ((np.arange(top, bottom), scaled[1]), (np.arange(left, right), scaled[0])):
        taps, weights = _taps(interpolation, kept, len(values), length, enlarges)
        total = np.zeros((len(kept), *values.shape[1:]))
        for tap, weight in zip(taps, weights, strict=True):
            total += values[tap.astype(int).clip(0, len(values) - 1)] * weight[:, None, None]
        values = total.swapaxes(0, 1)
    return np.asarray(values + 0.5, np.uint8)


def _taps(
    interpolation: Interpolation, kept: Array, source: int, scaled: int, enlarges: bool
) -> tuple[Array, Array]:
    """The source pixels that make up each kept pixel, and their weights."""
    step, zoom = source / scaled, scaled / source
    if interpolation == "area" and enlarges:  # if either side grows, OpenCV blends two pixels on both
        taps = np.floor(kept * (1 / zoom)) + np.arange(2)[:, None]
        share = (kept + 1 - taps[1] * zoom).astype(np.float32).clip(0) % 1
        return taps, np.array([1 - share, share], float)
    if interpolation == "area":
        taps = np.floor(kept * step) + np.arange(int(step) + 2)[:, None]
        overlaps = np.minimum(taps + 1, (kept + 1) * step) - np.maximum(taps, kept * step)
        return taps, overlaps.clip(0) / step
    if interpolation == "opencv-linear":
        centres = (kept + 0.5) * step - 0.5
        taps = np.floor(centres) + np.arange(2)[:, None]
        return taps, 1 - abs(taps - centres)
    # Each library's own order of operations decides the positions that fall between two pixels.
    if interpolation == "opencv-nearest":
        positions = kept * (1 / zoom)
    else:
        positions = np.cumsum(np.r_[step / 2, np.full(kept[-1], step)])[kept]
    return np.floor(positions)[None], np.ones((1, len(kept)))
