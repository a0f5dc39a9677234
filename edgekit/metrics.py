"""How far results lie from a reference, summed in float64 as they stream by."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

_NOTHING = 1e-9  # a layer whose weights are all 0 keeps less than this, for TIDL to take a scale from
_PART = 1 << 16


def in_parts(values: ArrayLike) -> Iterator[NDArray[np.float64]]:
    """A large output in float64 would take several times its own memory."""
    flat = np.ravel(values)
    return (flat[start : start + _PART].astype(np.float64) for start in range(0, flat.size, _PART))


@dataclass(frozen=True)
class Difference:
    """Sums that add up across frames and outputs. A NaN or infinity spoils every figure."""

    count: int = 0
    absolute: float = 0.0
    noise: float = 0.0
    signal: float = 0.0
    max_abs: float = 0.0

    @classmethod
    def between(cls, reference: ArrayLike, result: ArrayLike) -> "Difference":
        expected, actual = np.asarray(reference), np.asarray(result)
        if expected.shape != actual.shape:
            raise ValueError(f"cannot compare shape {actual.shape} with {expected.shape}")
        return sum(map(cls._of_part, in_parts(expected), in_parts(actual)), cls())

    @classmethod
    def _of_part(cls, expected: NDArray[np.float64], actual: NDArray[np.float64]) -> "Difference":
        with np.errstate(invalid="ignore", over="ignore"):
            # The same infinity on both sides, as in a mask, is no difference.
            error = np.where(actual == expected, 0.0, np.abs(actual - expected))
            signal = np.square(expected).sum(where=np.isfinite(expected))
            sums = error.sum(), np.square(error).sum(), signal, error.max(initial=0.0)
        return cls(error.size, *map(float, sums))

    def __add__(self, other: "Difference") -> "Difference":
        return Difference(
            self.count + other.count,
            self.absolute + other.absolute,
            self.noise + other.noise,
            self.signal + other.signal,
            float(np.maximum(self.max_abs, other.max_abs)),  # unlike max(), it keeps a NaN
        )

    @property
    def finite(self) -> bool:
        return math.isfinite(self.absolute)

    @property
    def mad(self) -> float:
        return self.absolute / self.count if self.count else math.nan

    @property
    def sqnr_db(self) -> float:
        """Infinite for equal values."""
        if self.noise == 0 or (self.signal == 0 and self.noise < self.count * _NOTHING**2):
            return math.inf if self.count else math.nan
        ratio = self.signal / self.noise
        return -math.inf if ratio == 0 else 10 * math.log10(ratio)
