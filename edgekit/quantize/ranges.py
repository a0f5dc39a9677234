"""Choosing the power-of-two range at which a tensor is pinned."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from edgekit.bundle import Array
from edgekit.graph.session import in_parallel
from edgekit.quantize.channels import by_channel
from edgekit.tidl.arithmetic import FAINTEST, power_above

_CLIP_PENALTY = 2  # unseen frames clip more than seen ones, and peaks often carry the answer
_CANDIDATES = 6


@dataclass(frozen=True)
class Importance:
    """How much an error in a tensor shows at the model's outputs."""

    noise: Array  # per channel, for a small error
    # For a large one: the activation that reads the tensor, by value and channel, and the weights after it.
    response: Callable[[Array, Array], Array] | None = None
    after: Array | None = None

    def of_clipping(self, values: Array, channels: Array, limit: float) -> float:
        clipped = values.clip(-limit, limit)
        if self.response is None or self.after is None:
            return float(np.square(values - clipped) @ self.noise[channels])
        return float(
            np.square(self.response(values, channels) - self.response(clipped, channels))
            @ self.after[channels]
        )


def choose_pin(frames: Sequence[Array], importance: Importance, levels: int) -> tuple[float, float]:
    """The range with the least weighted error of rounding and clipping, and that error."""
    rows = [by_channel(frame) for frame in frames]
    peaks = list(in_parallel(lambda row: np.maximum(row.max(1), -row.min(1)), rows))
    # A Relu's zeros are exact.
    active = np.mean([(row[:, :: 1 + row.shape[1] // 64] != 0).mean(1) for row in rows], axis=0)
    per_step = float(importance.noise @ np.maximum(active, 0.02)) / 12

    def clipping(limit: float) -> float:
        def in_frame(index: int) -> float:
            channels = np.flatnonzero(peaks[index] > limit)
            part = rows[index][channels].ravel()
            found = np.flatnonzero(abs(part) > limit)
            return importance.of_clipping(part[found], channels[found // rows[index].shape[1]], limit)

        return float(np.mean(list(in_parallel(in_frame, range(len(rows))))) / rows[0].shape[1])

    best = power_above(max(float(np.max(peaks)), FAINTEST))
    error = per_step * (best / levels) ** 2
    for _ in range(_CANDIDATES):
        trial = per_step * (best / 2 / levels) ** 2 + _CLIP_PENALTY * clipping(best / 2)
        if trial >= error:
            break
        best, error = best / 2, trial
    return best, error
