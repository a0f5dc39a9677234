"""What a bundle remembers of its calibration frames, to tell how other frames relate to them."""

import hashlib
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from edgekit.bundle import CALIBRATION, CHECK_FRAMES, Bundle
from edgekit.bundle.sources import Sources, located
from edgekit.data.frames import Frames, open_frames, spaced, without_masks
from edgekit.errors import InputError
from edgekit.tensors import Array, Feed, PixelAdapter, TensorSpec

_FEWEST_FRAMES = 4
_SURE = 3.5  # standard errors


@dataclass(frozen=True)
class Colours:
    """The three channels of a model's only input."""

    input: str
    adapter: PixelAdapter

    @classmethod
    def of(cls, inputs: Sequence[TensorSpec], adapters: dict[str, PixelAdapter]) -> "Colours | None":
        name, shape = inputs[0].name, inputs[0].shape
        axis = next((axis for axis in (1, 3) if len(shape) == 4 and shape[axis] == 3), None)
        if len(inputs) != 1 or axis is None:
            return None
        return cls(name, adapters.get(name, PixelAdapter((0.0,), (1.0,), axis)))

    def means(self, frame: Feed) -> list[float]:
        others = tuple(axis for axis in range(4) if axis != self.adapter.channel_axis)
        means = frame[self.input].mean(others, np.float64, keepdims=True)
        return [float(f"{mean:.5g}") for mean in self.adapter.unrounded(means).ravel()]

    def swapped(self, frame: Feed) -> Feed:
        """The pixels change places; each channel keeps its mean and std."""
        values, adapter = frame[self.input], self.adapter
        offset = adapter.unrounded(np.zeros_like(values))
        gain = adapter.unrounded(np.ones_like(values)) - offset
        flipped = np.flip(adapter.unrounded(values), adapter.channel_axis)
        return {self.input: ((flipped - offset) / gain).astype(values.dtype)}


@dataclass
class Fingerprints:
    """Per distinct frame: a short digest, and the mean of each colour channel."""

    colours: Colours | None = None
    frames: dict[str, list[float]] = field(default_factory=dict)

    @classmethod
    def of_calibration(cls, bundle: Bundle) -> "Fingerprints":
        return cls(frames=json.loads((bundle.path / CALIBRATION).read_bytes()))

    def note(self, frame: Feed) -> Feed:
        digest = hashlib.sha256()
        for name in sorted(frame):
            digest.update(np.ascontiguousarray(frame[name]).data)
        self.frames[digest.hexdigest()[:16]] = self.colours.means(frame) if self.colours else []
        return frame

    def write(self, folder: Path) -> None:
        (folder / CALIBRATION).parent.mkdir(exist_ok=True)
        (folder / CALIBRATION).write_bytes(json.dumps(self.frames, sort_keys=True).encode())

    def shared_with(self, other: "Fingerprints") -> int:
        return len(self.frames.keys() & other.frames.keys())

    def mirror(self, other: "Fingerprints") -> bool:
        """Whether the two sets are alike in colour only once red and blue change places."""
        ours, theirs = self._tints(), other._tints()
        if min(len(ours), len(theirs)) < _FEWEST_FRAMES:
            return False
        error = math.sqrt(ours.var(ddof=1) / len(ours) + theirs.var(ddof=1) / len(theirs))
        straight, swapped = abs(ours.mean() - theirs.mean()), abs(ours.mean() + theirs.mean())
        return bool(straight > _SURE * error and swapped < straight / 3)

    def _tints(self) -> Array:
        return np.array([means[0] - means[2] for means in self.frames.values() if means])


def is_calibration(source: Path, bundle: Bundle) -> bool:
    """Whether the frames at `source` start with one that the bundle was calibrated on."""
    first = Fingerprints()
    try:
        frames = open_frames(source, bundle.manifest.inputs, bundle.manifest.preprocess)
        first.note(without_masks(frames, source, needs_pictures=False)[0])
    except InputError:
        return False
    return first.shared_with(Fingerprints.of_calibration(bundle)) > 0


def recorded_calibration(bundle: Bundle) -> Path | None:
    """The calibration set, if it still lies where it was."""
    relative = Sources.read(bundle.path).calib
    path = located(bundle.path, relative) if relative else None
    return path if path and is_calibration(path, bundle) else None


def own_frames(bundle: Bundle) -> tuple[Path, Frames, bool]:
    """A few frames for when the user names none, their source, and whether they are real."""
    manifest = bundle.manifest
    real = recorded_calibration(bundle) if manifest.has_noise_frames else None
    source = real or bundle.path / CHECK_FRAMES
    frames = without_masks(
        open_frames(source, manifest.inputs, manifest.preprocess), source, needs_pictures=False
    )
    return source, frames.picked(spaced(range(len(frames)), 4)), bool(real) or not manifest.has_noise_frames
