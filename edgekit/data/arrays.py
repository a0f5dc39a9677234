"""Stored arrays, matched to a model's inputs."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from edgekit.bundle import Array, Feed, TensorSpec
from edgekit.data.npy import StoredArray, open_arrays
from edgekit.data.preprocess import channel_axis
from edgekit.errors import InputError

SUFFIXES = frozenset({".npy", ".npz"})
MAX_FRAMES = 2_000_000  # in one file
Shape = tuple[int, ...]


def frame_readers(path: Path, inputs: Sequence[TensorSpec]) -> list[Callable[[], Feed]]:
    """A function for each frame in the file, which reads it."""
    stored = open_arrays(path)
    if len(inputs) == len(stored) == 1:
        stored = {inputs[0].name: next(iter(stored.values()))}
    if missing := [spec.name for spec in inputs if spec.name not in stored]:
        raise InputError(
            f"{path} has no array for the input `{missing[0]}`; it names {', '.join(stored) or 'none'}.",
            f"Save an .npz with an array for each of: {', '.join(spec.name for spec in inputs)}.",
        )
    for split in (True, False):  # a free first axis holds frames, unless the other inputs disagree
        columns = {s.name: _Column(stored[s.name], _sized(s, stored[s.name].shape, split)) for s in inputs}
        if len(counts := {column.count for column in columns.values()}) == 1:
            break
    if len(counts) != 1:
        listed = ", ".join(f"{column.count} for `{name}`" for name, column in columns.items())
        raise InputError(f"{path} has unequal numbers of frames: {listed}.", "Save as many for every input.")
    if max(counts) > MAX_FRAMES:
        raise InputError(f"{path} holds more than {MAX_FRAMES:,} frames.", "Save a sample of them.")

    def read(index: int) -> Feed:
        return {name: column.read(index) for name, column in columns.items()}

    return [partial(read, index) for index in range(counts.pop())]


def _sized(spec: TensorSpec, saved: Shape, split: bool) -> TensorSpec:
    """Free sizes are those of the saved array."""
    rank = len(spec.shape)
    sizes = ((1,) * rank + saved)[len(saved) :]
    if split and len(saved) == rank > 0:
        sizes = (1, *sizes[1:])
    return replace(
        spec, shape=tuple(new if old < 0 else old for old, new in zip(spec.shape, sizes, strict=True))
    )


class _Column:
    """One input's frames in one file."""

    def __init__(self, stored: StoredArray, spec: TensorSpec) -> None:
        self._stored, self._spec = stored, spec
        if stored.dtype.kind not in "biuf":
            raise InputError(
                f"{stored.path} holds {stored.dtype} for `{spec.name}`, not plain numbers.",
                "Join the frames with numpy.stack and save that. edgekit loads no pickled objects.",
            )
        for self._shape, self._axes in _layouts(spec.shape):
            if _core(stored.shape) == _core(self._shape):
                self.count = 1
                return
            if stored.shape and _core(stored.shape[1:]) == _core(self._shape):
                self.count = stored.shape[0]
                return
        raise InputError(
            f"{stored.path} has shape {stored.shape}, but the input `{spec.name}` takes {spec.shape}.",
            "Save one frame of that shape, or a stack of them on a first axis. Arrays are not resized.",
        )

    def read(self, index: int) -> Array:
        saved = self._stored.whole() if self.count == 1 else self._stored.row(index)
        saved = np.broadcast_to(saved.reshape(self._shape).transpose(self._axes), self._spec.shape)
        with np.errstate(all="ignore"):
            values = np.array(saved, self._spec.dtype, order="C")
        frame = f"{self._stored.path}[{index}]" if self.count > 1 else self._stored.path
        if not np.isfinite(saved).all():
            raise InputError(
                f"{frame} has NaN or infinity for `{self._spec.name}`.", "Mend that frame, or leave it out."
            )
        if not (np.isfinite(values).all() if values.dtype.kind == "f" else np.array_equal(values, saved)):
            raise InputError(
                f"{frame} has values that do not fit `{self._spec.name}`, which is {self._spec.dtype}.",
                "Save the frames in the model's own units and type.",
            )
        return values


def _layouts(shape: Shape) -> list[tuple[Shape, Shape]]:
    """How a frame may have been saved, likeliest first, with the transposition that restores it."""
    if len(shape) == 3 and channel_axis(shape) is not None:
        batched = _layouts((1, *shape))
        return [(saved[1:], tuple(axis - 1 for axis in axes[1:])) for saved, axes in batched]
    if len(shape) != 4:
        return [(shape, tuple(range(len(shape))))]
    _, *sample = shape
    layouts: list[tuple[Shape, Shape]] = []
    for batch in (shape[0], 1):  # a lone sample fills a fixed batch
        layouts.append(((batch, *sample), (0, 1, 2, 3)))
        # Channels are the smallest axis; elsewhere a match would be a swap of height and width.
        if sample[0] <= min(sample[1:]):
            layouts.append(((batch, *sample[1:], sample[0]), (0, 3, 1, 2)))
        elif sample[2] <= min(sample[:2]):
            layouts.append(((batch, sample[2], *sample[:2]), (0, 2, 3, 1)))
    return layouts


def _core(shape: Shape) -> Shape:
    """Without the leading axes of size 1, which users keep or drop at will."""
    return _core(shape[1:]) if shape[:1] == (1,) else shape
