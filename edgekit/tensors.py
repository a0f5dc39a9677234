"""Arrays, frames, and the descriptions of a model's inputs and outputs."""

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


@dataclass(frozen=True)
class PixelAdapter:
    """Turns an input in the model's units into the uint8 pixels that the board takes."""

    mean: tuple[float, ...]
    std: tuple[float, ...]
    channel_axis: int

    def unrounded(self, values: Array) -> Array:
        shape = (-1,) + (1,) * (values.ndim - 1 - self.channel_axis)
        mean, std = (np.array(part, np.float32).reshape(shape) for part in (self.mean, self.std))
        return np.asarray(values * std + mean)

    def pixels(self, values: Array) -> Array:
        return np.asarray(np.rint(self.unrounded(values)).clip(0, 255), np.uint8)
