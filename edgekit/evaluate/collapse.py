"""Finds outputs that ignore the frame, and flat parts such as scores beside boxes. SQNR hides both."""

from collections.abc import Iterator

import numpy as np

from edgekit.tensors import Array, TensorSpec

_LONGEST_AXIS = 512
_FEWEST_VALUES = 8
_LOST_SCORE = 0.1  # a class that never gets this far may well round to 0
_LOST_SPREAD = 0.05  # of the output's peak: over 6 steps of 8 bits, so rounding cannot explain it


class _Slices:
    """Running figures for each index of one axis."""

    def __init__(self, axis: int, size: int) -> None:
        self.axis, self.count = axis, 0
        self.low, self.high = np.full(size, np.inf), np.full(size, -np.inf)
        self.nonzero, self.sum, self.squares = np.zeros((3, size))

    def fits(self, values: Array) -> bool:
        return values.shape[self.axis : self.axis + 1] == self.low.shape

    def add(self, values: Array) -> None:
        if values.size:
            rows = np.moveaxis(values, self.axis, 0).reshape(len(self.low), -1)
            rows = np.nan_to_num(rows, posinf=0, neginf=0)
            self.count += rows.shape[1]
            self.low, self.high = np.minimum(self.low, rows.min(1)), np.maximum(self.high, rows.max(1))
            self.nonzero += np.count_nonzero(rows, 1)
            self.sum += rows.sum(1, np.float64)
            self.squares += np.einsum("ij,ij->i", rows, rows, dtype=np.float64)

    @property
    def deviation(self) -> Array:
        return np.asarray(np.sqrt((self.squares / self.count - (self.sum / self.count) ** 2).clip(0)))


class Collapse:
    def __init__(self, spec: TensorSpec) -> None:
        self._spec = spec
        self._axes = [
            (_Slices(axis, size), _Slices(axis, size))
            for axis, size in enumerate(spec.shape)
            if 1 < size <= _LONGEST_AXIS and spec.dtype.startswith("float")
        ]

    def add(self, expected: Array, actual: Array) -> None:
        """The two may differ in length, as lists of detections do."""
        for wanted, got in list(self._axes):
            if not (wanted.fits(expected) and got.fits(actual)):
                continue
            got.add(actual)
            if (got.low < got.high).all():  # no slice can be flat any more
                self._axes.remove((wanted, got))
            else:
                wanted.add(expected)

    def faults(self) -> Iterator[str]:
        """At most one, along the shortest axis that shows it."""
        for wanted, got in sorted(self._axes, key=lambda pair: len(pair[0].low)):
            if min(wanted.count, got.count) >= _FEWEST_VALUES and len(lost := _lost(wanted, got)):
                shown = ", ".join(map(str, lost[:6])) + (
                    f" and {len(lost) - 6} more" if len(lost) > 6 else ""
                )
                state = "constant" if got.high[lost].any() else "0"
                yield (
                    f"Output {self._spec.name} is {state} on every frame at index {shown} of axis "
                    f"{wanted.axis}, where float runs from {wanted.low[lost].min():.3g} to "
                    f"{wanted.high[lost].max():.3g}. If scores share its 8-bit scale with boxes, keep their "
                    "Concat on the Arm with --keep-on-arm, or end before it with --cut."
                )
                return


class Stuck:
    """Follows float for as long as the output is the same on every frame."""

    def __init__(self) -> None:
        self._frames = 0
        self._kept: tuple[Array, Array, Array] | None = None  # the output, and float's lowest and highest

    def add(self, expected: Array, actual: Array) -> None:
        if not self._frames and expected.dtype.kind == "f":
            self._kept = actual, expected, expected
        self._frames += 1
        if self._kept:
            first, low, high = self._kept
            is_stuck = np.array_equal(first, actual)
            self._kept = (first, np.minimum(low, expected), np.maximum(high, expected)) if is_stuck else None

    @property
    def missed(self) -> float:
        """How far float moves while the output does not."""
        if self._kept is None or self._frames < _FEWEST_VALUES or not np.isfinite(self._kept).all():
            return 0.0
        return float(np.max(self._kept[2] - self._kept[1], initial=0))

    @property
    def is_fault(self) -> bool:
        return bool(self._kept and self.missed > _LOST_SPREAD * np.abs(self._kept[1:]).max(initial=0))


def _lost(wanted: _Slices, got: _Slices) -> Array:
    flat = got.low == got.high
    peak = max(wanted.high.max(), -wanted.low.min())
    large = flat & (wanted.deviation > _LOST_SPREAD * peak) & (wanted.nonzero >= _FEWEST_VALUES)
    # Scores lie in 0..1 and are seldom exactly 0, unlike a Relu channel that is nearly dead.
    scores = (wanted.low >= 0) & (wanted.high <= 1) & (2 * wanted.nonzero > wanted.nonzero.max())
    missed = scores & flat & (np.maximum(wanted.high - got.low, got.low - wanted.low) >= _LOST_SCORE)
    alive = scores & ~flat & (wanted.high - wanted.low >= _LOST_SCORE)
    # A scale that is too coarse takes the scores together.
    return np.flatnonzero(large | (missed & (missed.sum() > alive.sum())))
