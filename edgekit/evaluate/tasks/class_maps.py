"""Reading a mask from a segmenter's output."""

import math
from dataclasses import dataclass

import numpy as np

from edgekit.bundle import Array, TensorSpec
from edgekit.data.resampling import Size
from edgekit.evaluate.tasks.setting import Setting

NO_CLASS = -1  # where an output is not a number


@dataclass(frozen=True)
class ClassMap:
    shape: tuple[int, ...]  # with three axes
    axis: int  # of the channels
    threshold: float | None  # for one channel of scores
    size: Size  # of the mask to make

    @property
    def count(self) -> int | None:
        """Unknown for an output that already holds class numbers."""
        channels = self.shape[self.axis]
        return channels if channels > 1 else None if self.threshold is None else 2

    def mask(self, output: Array) -> Array:
        planes = np.moveaxis(output.reshape(self.shape), self.axis, 0)
        if len(planes) > 1:
            mask = planes.argmax(0)
        elif self.threshold is None:
            mask = np.rint(np.nan_to_num(planes[0].astype(float)).clip(NO_CLASS, 0xFFFF))
        else:
            mask = planes[0] > self.threshold
        mask = np.where(np.isnan(planes).any(0), NO_CLASS, mask.astype(np.int32))
        if mask.shape == self.size[::-1]:
            return mask
        sides = zip(mask.shape, self.size[::-1], strict=True)
        return mask[np.ix_(*((2 * np.arange(new) + 1) * old // (2 * new) for old, new in sides))]


def class_map(spec: TensorSpec, setting: Setting, input_size: Size | None) -> ClassMap | None:
    shape = spec.shape[1:] if len(spec.shape) == 4 and spec.shape[0] == 1 else spec.shape
    shape = (1, *shape) if len(shape) == 2 else shape
    if len(shape) != 3 or min(shape) < 1:
        return None
    sizes = {0: (shape[2], shape[1]), 2: (shape[1], shape[0])}
    aspect = input_size[0] / input_size[1] if input_size else 1
    misfits = {axis: abs(math.log(width / height / aspect)) for axis, (width, height) in sizes.items()}
    axis = min(misfits, key=misfits.__getitem__)
    if min(sizes[axis]) < 2:
        return None
    threshold = None
    if shape[axis] == 1 and np.dtype(spec.dtype).kind == "f":
        seen = (outputs[spec.name] for outputs in setting.sampled())
        if any(((values != np.rint(values)) | (values < 0)).any() for values in seen):
            threshold = setting.threshold(spec.name)
    return ClassMap(shape, axis, threshold, input_size or sizes[axis])
