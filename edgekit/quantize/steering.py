"""For releases that cannot be given ranges: frames on which TIDL calibrates wide enough ones."""

from collections.abc import Mapping

import numpy as np

from edgekit.quantize.sensitivity import Profile
from edgekit.tidl.arithmetic import FAINTEST, is_calibrated
from edgekit.tidl.layers import Kind, Network

_ENOUGH = 0.7  # of the largest peak; TIDL rounds the range up to a power of two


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
