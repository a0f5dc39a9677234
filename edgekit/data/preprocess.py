"""From an image to a model's input: size, channel order, mean and std."""

from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from PIL import Image

from edgekit.bundle import Manifest
from edgekit.errors import InputError
from edgekit.recipe import Interpolation, Preprocess
from edgekit.tensors import Array, Feed, PixelAdapter, TensorSpec

Number = TypeVar("Number", int, float)
Size = tuple[int, int]  # width, height
Window = tuple[int, int, int, int]  # left, top, right, bottom
_ANTIALIASED = {
    "bilinear": Image.Resampling.BILINEAR,
    "bicubic": Image.Resampling.BICUBIC,
    "lanczos": Image.Resampling.LANCZOS,
}


@dataclass(frozen=True)
class Placement:
    """Where an image lies in a model's input. Sizes are (width, height)."""

    original: Size
    input: Size
    scaled: Size
    offset: Size  # of the scaled image's corner: positive in a letterbox, negative in a crop

    @property
    def window(self) -> Window:
        """The part of the scaled image that the input shows."""
        (x, y), (width, height) = self.offset, self.input
        return max(-x, 0), max(-y, 0), min(self.scaled[0], width - x), min(self.scaled[1], height - y)

    @property
    def covered(self) -> tuple[slice, slice]:
        """The input's rows and columns that are not padding."""
        (x, y), (left, top, right, bottom) = self.offset, self.window
        return slice(top + y, bottom + y), slice(left + x, right + x)

    def boxes_to_input(self, xyxy: Array) -> Array:
        """Not clipped: a box that a crop cuts reaches beyond the input."""
        return np.asarray(xyxy * np.tile(np.divide(self.scaled, self.original), 2) + np.tile(self.offset, 2))

    def mask_to_input(self, mask: Array, fill: int) -> Array:
        """A mask that spans the image, at any resolution, by its nearest pixels. Padding gets `fill`."""
        left, top, right, bottom = self.window
        rows = (2 * np.arange(top, bottom) + 1) * mask.shape[0] // (2 * self.scaled[1])
        columns = (2 * np.arange(left, right) + 1) * mask.shape[1] // (2 * self.scaled[0])
        placed = np.full(self.input[::-1], fill, np.promote_types(mask.dtype, np.min_scalar_type(fill)))
        placed[self.covered] = mask[np.ix_(rows, columns)]
        return placed


def placement(original_size: Size, input_size: Size, preprocess: Preprocess) -> Placement:
    sides = list(zip(input_size, original_size, strict=True))
    if preprocess.resize == "stretch" or original_size == input_size:
        width, height = input_size
    elif preprocess.resize == "crop":
        wanted, side = max(sides, key=lambda pair: pair[0] / pair[1])
        width, height = (length * before_crop(wanted, preprocess) // side for length in original_size)
    else:
        scale = min(wanted / side for wanted, side in sides)
        width, height = (max(1, round(length * scale)) for length in original_size)
    in_corner = preprocess.resize == "letterbox" and preprocess.pad_position == "top-left"
    x, y = (0 if in_corner else int(spare / 2) for spare in (input_size[0] - width, input_size[1] - height))
    return Placement(original_size, input_size, (width, height), (x, y))


def before_crop(length: int, preprocess: Preprocess) -> int:
    """What a side is scaled to, so that a crop of `length` keeps its share: 256 for 224."""
    return int(length / preprocess.crop_share + 1e-6)


def channel_axis(shape: tuple[int, ...]) -> int | None:
    """Where a shape has an image's channels, with or without a batch axis. First wins over last."""
    if len(shape) not in (3, 4):
        return None
    return next((axis for axis in (len(shape) - 3, len(shape) - 1) if shape[axis] in (1, 3)), None)


class ImageInput:
    """A model input that images can feed."""

    def __init__(self, spec: TensorSpec, preprocess: Preprocess) -> None:
        axis, dtype = channel_axis(spec.shape), np.dtype(spec.dtype)
        if axis is None or not np.can_cast(np.uint8, dtype):
            raise InputError(
                f"Images cannot feed the input `{spec.name}`, which is {spec.dtype} of shape {spec.shape}.",
                "Save the frames as an .npy or .npz. Images need NCHW or NHWC with 1 or 3 channels.",
            )
        self._spec, self._preprocess, self._channels = spec, preprocess, spec.shape[axis]
        self._channels_last = axis == len(spec.shape) - 1
        height, width = spec.shape[-3:-1] if self._channels_last else spec.shape[-2:]
        self.size, self.axis = (width, height), axis
        self._pad_color = self._per_channel("pad_color", preprocess.pad_color)
        mean, std = self._per_channel("mean", preprocess.mean), self._per_channel("std", preprocess.std)
        if min(std) <= 0:
            raise InputError(
                f"std is {listed(preprocess.std)}, and pixels are divided by it.",
                "Make each value greater than 0; 1 leaves the pixels unscaled.",
            )
        self.adapter = PixelAdapter(mean, std, axis) if dtype.kind == "f" else None

    def pixels(self, image: Image.Image, where: Placement) -> Array:
        """Rows, columns, and channels in the model's order."""
        image = image.convert("L") if self._channels == 1 else image
        shown = resampled(image, where.scaled, where.window, self._preprocess.interpolation)
        canvas = np.full((*self.size[::-1], self._channels), self._pad_color, np.uint8)
        canvas[where.covered] = shown[..., ::-1] if self._preprocess.bgr else shown
        return canvas

    def tensor(self, image: Image.Image) -> Array:
        values = self.pixels(image, placement(image.size, self.size, self._preprocess))
        if self.adapter:
            values = (values - np.array(self.adapter.mean)) / np.array(self.adapter.std)
        if not self._channels_last:
            values = values.transpose(2, 0, 1)
        return np.array(np.broadcast_to(values, self._spec.shape), self._spec.dtype, order="C")

    def require_plausible(self) -> None:
        """A wrong mean or std harms float and int8 alike, so no comparison would show it."""
        mean, std = self._preprocess.mean, self._preprocess.std
        if not self.adapter and (any(mean) or set(std) != {1}):
            raise InputError(
                f"`{self._spec.name}` takes whole pixels, so a mean and std cannot be applied.",
                "Leave them out: such a model normalises by itself.",
            )
        if 0 < max(map(abs, mean)) <= 1 or max(std) < 1:
            mean_255, std_255 = (tuple(v * 255 if abs(v) <= 1 else v for v in part) for part in (mean, std))
            raise InputError(
                f"mean {listed(mean)} and std {listed(std)} are for pixels from 0 to 1, but pixels run from "
                "0 to 255 here.",
                f"Compile with --mean {listed(mean_255)} --std {listed(std_255)}.",
            )

    def _per_channel(self, key: str, values: tuple[Number, ...]) -> tuple[Number, ...]:
        if len(values) not in (1, self._channels):
            raise InputError(
                f"{key} has {len(values)} values, but `{self._spec.name}` has {self._channels} channel(s).",
                "Give one value, or one for each channel.",
            )
        return tuple(values) * (self._channels // len(values))


def picture(frame: Feed, manifest: Manifest) -> Image.Image | None:
    """A frame as the model sees it, in RGB, if its first input has the form of an image."""
    spec = manifest.inputs[0]
    if (axis := channel_axis(spec.shape)) is None:
        return None
    values, adapter = frame[spec.name], manifest.adapters.get(spec.name)
    if adapter:
        values = adapter.pixels(values)
    elif values.dtype != np.uint8:  # the units of arrays are unknown, so their range is spread out
        values = values.astype(float)
        values = np.rint((values - values.min()) * 255 / (np.ptp(values) or 1)).astype(np.uint8)
    values = channels_last(values, axis)
    values = values[..., ::-1] if manifest.preprocess.bgr else values
    return Image.fromarray(np.ascontiguousarray(np.broadcast_to(values, (*values.shape[:2], 3))))


def channels_last(values: Array, axis: int) -> Array:
    """The first image of a tensor, as rows, columns and channels."""
    values = np.moveaxis(values, axis, -1)
    return values[0] if values.ndim == 4 else values


def listed(values: tuple[float, ...]) -> str:
    return ",".join(f"{value:g}" for value in values)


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
