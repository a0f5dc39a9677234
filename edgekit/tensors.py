"""Arrays, frames, and the descriptions of a model's inputs and outputs."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Feed = dict[str, Array]


@dataclass(frozen=True)
class TensorSpec:
    name: str
    shape: tuple[int, ...]  # -1 where an output's size depends on the data
    dtype: str = "float32"


def are_large(specs: Iterable[TensorSpec]) -> bool:
    """Whether a few frames' worth of them would fill a small machine's memory."""
    return sum(abs(math.prod(spec.shape)) for spec in specs) > 1 << 23


@dataclass(frozen=True)
class PixelAdapter:
    """Turns an input in the model's units into the uint8 pixels that the board takes."""

    mean: tuple[float, ...]
    std: tuple[float, ...]
    channel_axis: int

    def normalised(self, pixels: Array) -> Array:
        mean, std = self._shaped(pixels, np.float64)
        return np.asarray((pixels - mean) / std, pixels.dtype)

    def unrounded(self, values: Array) -> Array:
        mean, std = self._shaped(values, np.float32)
        return np.asarray(values * std + mean)

    def pixels(self, values: Array) -> Array:
        return np.asarray(np.rint(self.unrounded(values)).clip(0, 255), np.uint8)

    def _shaped(self, values: Array, dtype: type) -> list[Array]:
        shape = (-1,) + (1,) * (values.ndim - 1 - self.channel_axis)
        return [np.array(part, dtype).reshape(shape) for part in (self.mean, self.std)]


def as_pixels(frame: Feed, adapters: Mapping[str, PixelAdapter]) -> Feed:
    """Inputs that have no adapter stay as they are."""
    return {name: adapters[name].pixels(v) if name in adapters else v for name, v in frame.items()}
