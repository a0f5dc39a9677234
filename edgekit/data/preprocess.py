"""From an image to a model's input: size, channel order, mean and std."""

import numpy as np
from PIL import Image

from edgekit.bundle import Array, PixelAdapter, TensorSpec
from edgekit.errors import InputError
from edgekit.recipe import Preprocess, Resize

LETTERBOX_GREY = 114
_BILINEAR = Image.Resampling.BILINEAR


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
        self._size = (width, height)
        mean, std = self._per_channel("mean", preprocess.mean), self._per_channel("std", preprocess.std)
        if min(std) <= 0:
            raise InputError(
                f"std is {_listed(preprocess.std)}, and pixels are divided by it.",
                "Make each value greater than 0; 1 leaves the pixels unscaled.",
            )
        self.adapter = PixelAdapter(mean, std, axis) if dtype.kind == "f" else None

    def tensor(self, image: Image.Image) -> Array:
        image = image.convert("L") if self._channels == 1 else image
        values = np.atleast_3d(np.asarray(resized(image, self._size, self._preprocess.resize)))
        if self._preprocess.bgr:
            values = values[..., ::-1]
        if self.adapter:
            values = (values - np.array(self.adapter.mean)) / np.array(self.adapter.std)
        if not self._channels_last:
            values = values.transpose(2, 0, 1)
        return np.array(np.broadcast_to(values, self._spec.shape), self._spec.dtype, order="C")

    def warnings(self) -> list[str]:
        mean, std = self._preprocess.mean, self._preprocess.std
        if not self.adapter:
            unused = any(mean) or set(std) != {1}
            return [f"`{self._spec.name}` takes whole pixels, so mean and std were not applied."] * unused
        if 0 < max(map(abs, mean)) <= 1 or max(std) < 1:
            mean_255, std_255 = ([value * 255 for value in part] for part in (mean, std))
            return [
                f"mean {_listed(mean)} and std {_listed(std)} look meant for pixels from 0 to 1, but pixels "
                f"run from 0 to 255 here. If so, use --mean {_listed(tuple(mean_255))} --std "
                f"{_listed(tuple(std_255))}. This mistake harms float and int8 alike, so eval cannot show it."
            ]
        return []

    def _per_channel(self, key: str, values: tuple[float, ...]) -> tuple[float, ...]:
        if len(values) not in (1, self._channels):
            raise InputError(
                f"{key} has {len(values)} values, but `{self._spec.name}` has {self._channels} channel(s).",
                "Give one value, or one for each channel.",
            )
        return tuple(values) * (self._channels // len(values))


def resized(image: Image.Image, size: tuple[int, int], how: Resize) -> Image.Image:
    if how == "stretch" or image.size == size:
        return image.resize(size, _BILINEAR)
    return _cropped(image, size) if how == "crop" else _letterboxed(image, size)


def _cropped(image: Image.Image, size: tuple[int, int]) -> Image.Image:
    """Scale to cover 8/7 of the size (256 for 224), and take the centre."""
    wanted, side = max(zip(size, image.size, strict=True), key=lambda pair: pair[0] / pair[1])
    width, height = (length * (wanted * 8 // 7) // side for length in image.size)
    left, top = (width - size[0]) // 2, (height - size[1]) // 2
    # Only the kept part is scaled, so a thin strip of an image does not grow huge first.
    box = (
        left * image.width / width,
        top * image.height / height,
        (left + size[0]) * image.width / width,
        (top + size[1]) * image.height / height,
    )
    return image.resize(size, _BILINEAR, box)


def _letterboxed(image: Image.Image, size: tuple[int, int]) -> Image.Image:
    scale = min(size[0] / image.width, size[1] / image.height)
    width, height = (max(1, round(length * scale)) for length in image.size)
    canvas = Image.new(image.mode, size, (LETTERBOX_GREY,) * len(image.getbands()))
    canvas.paste(image.resize((width, height), _BILINEAR), ((size[0] - width) // 2, (size[1] - height) // 2))
    return canvas


def _listed(values: tuple[float, ...]) -> str:
    return ",".join(f"{value:g}" for value in values)
