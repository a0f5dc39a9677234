"""Which frames are fitted on, which are held back, and which TIDL calibrates on."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from edgekit.data.frames import spaced
from edgekit.data.preprocess import channel_axis
from edgekit.errors import EnvironmentFault, InputError
from edgekit.graph.session import in_parallel
from edgekit.progress import tracked
from edgekit.quantize.sensitivity import Profile
from edgekit.tensors import Array, Feed
from edgekit.tidl.layers import Kind, Network
from edgekit.tidl.simulate.arithmetic import FAINTEST, is_calibrated

ENOUGH = 8
_MOST_HELD, _MOST_SCORED, _FITTING = 8, 400, 32
_OUTLIER, _UNEVEN = 8.0, 4.0  # ratios of the frames' peak values
_BUDGET = 800e6  # bytes for the tensors of all frames being fitted
_FEWEST, _VARIED = 4, 16  # frames
_POSITIONS = 4096
_ENOUGH = 0.7  # of the largest peak; TIDL rounds the range up to a power of two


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


def select(
    frames: Sequence[Feed], names: Sequence[str], *, are_images: bool, scores: bool = False
) -> Selection:
    """A task's score needs many frames, so with `scores` all that fitting can spare are held back."""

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
    first, *later = sample = [frames[index] for index in spaced(kept.tolist(), 8)]
    if all(_is_flat(values) for frame in sample for values in frame.values()):
        raise InputError(
            "The calibration frames are constant or of one colour, so they show nothing of real input.",
            "Give about 32 real frames.",
        )
    if later and all(np.array_equal(frame[name], first[name]) for frame in later for name in first):
        warnings.append("The frames are all alike, so they count as one. Give 32 or more typical ones.")
    tops = sorted({int(kept[index]) for index in peaks[kept].argmax(0)})
    others = [int(index) for index in kept if index not in tops]
    spare = min(len(kept) - _FITTING, _MOST_SCORED) if scores else 0
    held = spaced(others, max(min(round(len(kept) / 7), _MOST_HELD), spare))
    return Selection([int(index) for index in kept if index not in held], held, tops, warnings)


def _is_flat(values: Array) -> bool:
    if (axis := channel_axis(values.shape)) is not None and values.size > 4 * values.shape[axis]:
        return not np.ptp(np.moveaxis(values, axis, 0).reshape(values.shape[axis], -1).astype(float), 1).any()
    return bool(values.size > 1 and values.min() == values.max())


def frames_that_fit(network: Network, most: int) -> int:
    """Beside the one that is held back as a check."""
    each = _bytes_per_frame(network)
    count = min(max(int(_BUDGET / each), _FEWEST) - 1, _frames_needed(network), most)
    if (installed := _installed_memory()) is not None and 2 * count * each > installed:
        raise EnvironmentFault(
            f"Fitting this model needs about {2 * count * each / 1e9:.1f} GB, and this machine has "
            f"{installed / 1e9:.1f} GB.",
            "Use a smaller input size, or a machine with more memory.",
        )
    return count


def _frames_needed(network: Network) -> int:
    """Where even the smallest images have many positions, more frames would only cost time."""
    sizes = [math.prod(network.shape(k.output)[2:]) for k in network.layers if k.kind is Kind.CONV]
    return max(_POSITIONS // min((size for size in sizes if size > 1), default=1), _VARIED)


def _bytes_per_frame(network: Network) -> int:
    """The most that is alive at once, in float and in integers."""
    last_use = {name: index for index, layer in enumerate(network.layers) for name in layer.inputs}
    alive, most = set(network.inputs), 1
    for index, layer in enumerate(network.layers):
        alive.update(layer.outputs)
        most = max(most, sum(5 * abs(math.prod(network.shape(name))) for name in alive))
        alive = {name for name in alive if last_use.get(name, 0) > index}
    return most


def _installed_memory() -> int | None:
    try:
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    except (AttributeError, ValueError):  # Windows
        return None


def steer(network: Network, profiles: Mapping[str, Profile], first: list[int], count: int) -> list[int]:
    """Positions among the measured frames, some of them repeated.

    TIDL takes the mean of the frames' peaks, and so would cut off whatever is rare.
    """
    names = [k.output for k in network.layers if is_calibrated(k) and k.kind is not Kind.INPUT]
    tops = [profiles[name].peaks.max(1) for name in names if name in profiles]
    if not tops:
        return first
    shares = np.transpose(tops).clip(FAINTEST)
    shares /= shares.max(0)
    chosen = list(first)
    while len(chosen) < count:
        means = (shares[chosen].sum(0) + shares) / (len(chosen) + 1)
        shortfall = np.square(np.log(means / _ENOUGH).clip(max=0)).sum(1)
        repeats = np.bincount(chosen, minlength=len(shares))
        chosen.append(int(np.lexsort((repeats, shortfall))[0]))
    return chosen
