"""Choosing the power-of-two range at which a tensor is pinned."""

from collections.abc import Sequence

import numpy as np

from edgekit.graph.session import in_shares
from edgekit.quantize.channels import by_channel
from edgekit.quantize.sensitivity import Profile
from edgekit.tensors import Array
from edgekit.tidl.layers import STEEP, Layer
from edgekit.tidl.simulate.arithmetic import FAINTEST, Format, power_above
from edgekit.tidl.simulate.tables import activate

_CLIP_PENALTY = 2.0  # unseen frames clip more than seen ones, and peaks often carry the answer


_TIGHTEST = 0.7  # of the reach


def covering(frames: Sequence[Array]) -> float:
    return power_above(max(float(abs(frame).max()) for frame in frames))


def table_range(layer: Layer, source: Format) -> float | None:
    """Room for whatever the table can give, where that costs little.

    A score that was low on every calibration frame may yet be high. And some 16-bit tables wrap round.
    """
    if (source.bits == 8 and not layer.is_squashing) or layer.op in STEEP:
        return None
    top = covering([activate(layer, source.integers / source.scale) * (1 + 2**-15 * (source.bits > 8))])
    return max(top, FAINTEST)


def choose_pin(frames: Sequence[Array], profile: Profile, levels: int) -> tuple[float, float]:
    """The range with the least weighted error of rounding and clipping, and that error.

    `frames` are those that `profile` was measured on, in the same order.
    """
    rows = [by_channel(frame) for frame in frames]
    per_step = float(profile.sensitivity.sum()) / 12

    def clipping(limit: float) -> float:
        def in_frame(index: int) -> float:
            channels = np.flatnonzero(profile.peaks[index] > limit)
            part = rows[index][channels].ravel()
            found = np.flatnonzero(abs(part) > limit)
            return profile.clipping_cost(part[found], channels[found // rows[index].shape[1]], limit)

        return float(np.mean(in_shares(in_frame, range(len(rows)))) / rows[0].shape[1])

    reach = max(float(profile.reach.max()), FAINTEST)
    best = power_above(max(min(float(profile.peaks.max()), 4 * reach), reach))
    error = per_step * (best / levels) ** 2
    while best / 2 >= _TIGHTEST * reach:
        trial = per_step * (best / 2 / levels) ** 2 + _CLIP_PENALTY * clipping(best / 2)
        if trial >= error:
            break
        best, error = best / 2, trial
    return best, error
