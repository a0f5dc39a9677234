"""Which frames are fitted on, which are held back, and which TIDL calibrates on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgekit.bundle import Feed
from edgekit.data.sampling import spaced
from edgekit.graph.session import in_parallel
from edgekit.progress import tracked

ENOUGH = 8
_MOST_HELD = 8
_OUTLIER, _UNEVEN = 8.0, 4.0  # ratios of the frames' peak values


@dataclass(frozen=True)
class Selection:
    fitted: list[int]
    held: list[int]
    peaks: list[int]  # the frames with each input's largest value, which set the inputs' ranges
    warnings: list[str]

    def spaced(self, count: int) -> list[int]:
        """At most `count` of the fitted frames, from end to end, with the peaks among them."""
        others = [index for index in self.fitted if index not in self.peaks]
        return sorted([*self.peaks, *spaced(others, max(count - len(self.peaks), 0))])

    def handed(self, count: int) -> list[int]:
        """The frames for TIDL's own calibration: all, if they are few."""
        if len(self.fitted) + len(self.held) <= count:
            return sorted([*self.fitted, *self.held])
        return self.spaced(count)


def select(frames: Sequence[Feed], names: Sequence[str], *, are_images: bool) -> Selection:
    def peaks_of(index: int) -> list[float]:
        return [float(abs(values.astype(np.float32)).max(initial=0)) for values in frames[index].values()]

    count, warnings = len(frames), []
    peaks = np.array(list(tracked(in_parallel(peaks_of, range(count)), "Reading frames", count)))
    usual = np.percentile(peaks, 75, axis=0, method="lower")
    is_outlier = ((peaks > _OUTLIER * usual) & (usual > 0)).any(1) & (count >= 4 and not are_images)
    if is_outlier.any():
        listed = ", ".join(names[int(index)] for index in np.flatnonzero(is_outlier)[:5])
        warnings.append(
            f"Left out {is_outlier.sum()} outlier frame(s) with over {_OUTLIER:g} times the usual "
            f"range: {listed}. "
            "If such frames are real, make them at least a quarter of the set."
        )
    kept = np.flatnonzero(~is_outlier)
    low, high = np.percentile(peaks[kept], [10, 90], axis=0)
    if not are_images and (high > _UNEVEN * low).any():
        worst = int(np.argmax(high - _UNEVEN * low))
        warnings.append(
            "The frames look unlike each other in range: their peaks run from "
            f"{peaks[kept, worst].min():.3g} to "
            f"{peaks[kept, worst].max():.3g}. One scale serves them all, so the faint ones lose most."
        )
    if len(kept) < ENOUGH:
        warnings.append(
            f"Only {len(kept)} calibration frame(s): too few to see the model's ranges. Give 32 or "
            "more typical ones."
        )
    if _are_constant(frames, spaced(kept.tolist(), 8)):
        warnings.append(
            "The frames are constant or all alike, so they show nothing of real input. Give real frames."
        )
    tops = sorted({int(kept[index]) for index in peaks[kept].argmax(0)})
    others = [int(index) for index in kept if index not in tops]
    held = spaced(others, min(round(len(kept) / 7), _MOST_HELD))
    return Selection([int(index) for index in kept if index not in held], held, tops, warnings)


def _are_constant(frames: Sequence[Feed], indices: list[int]) -> bool:
    first, *others = (frames[index] for index in indices)
    alike = bool(others) and all(
        np.array_equal(frame[name], first[name]) for frame in others for name in first
    )
    arrays = [values for frame in (first, *others) for values in frame.values()]
    return alike or all(values.size > 1 and values.min() == values.max() for values in arrays)
