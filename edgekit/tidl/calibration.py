"""What TIDL's own calibration adjusts: ranges, weights and biases. The constants are its defaults."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from edgekit.bundle import Array
from edgekit.tidl.arithmetic import Extremes, power_above
from edgekit.tidl.layers import Kind, Layer

_BINS, _TRIMMED_SHARE = 1024, 1e-4
_WEIGHT_RATIO = 16
_BIAS_RATE, _WARM_UP = 0.05, 10


@dataclass(frozen=True)
class Calibration:
    trims_activations: bool
    clips_weights: bool
    moves_biases: bool
    keeps_extremes: bool  # of all frames, in place of their mean
    passes: int

    @classmethod
    def of(cls, options: Mapping[str, str]) -> "Calibration":
        level = options.get("accuracy_level", "1")

        def is_on(key: str, *levels: str) -> bool:
            return options.get(f"advanced_options:{key}", "1") != "0" if level == "9" else level in levels

        return cls(
            is_on("activation_clipping", "1"),
            is_on("weight_clipping", "1"),
            is_on("bias_calibration", "1", "2"),
            level == "2",
            int(options.get("advanced_options:calibration_iterations", "50")),
        )

    @property
    def adjusts_parameters(self) -> bool:
        return self.trims_activations or self.clips_weights or self.moves_biases

    def bias_rate(self, index: int) -> float:
        """The share of a channel's error in the mean that a pass adds to its bias."""
        slow = self.passes // _WARM_UP
        return _BIAS_RATE if slow <= index < self.passes - slow else _BIAS_RATE / _WARM_UP

    def extremes(self, integers: Array) -> Extremes:
        """Of one frame, in steps. Trimming drops one value in 10,000 from each end, by a histogram."""
        low, high = int(integers.min()), int(integers.max())
        dropped = int(_TRIMMED_SHARE * integers.size)
        if not (self.trims_activations and dropped) or low == high:
            return low, high
        below = np.bincount(integers.ravel().astype(np.intp) - low).cumsum()
        ends = np.searchsorted(below, [dropped if low < 0 else 0, integers.size - dropped + 1])
        width = (high - low) / (_BINS - 1)
        centres = low + np.floor(ends / width + 0.5) * width
        first, last = np.trunc(centres.round(6)).tolist()
        return first, last


def with_clipped_weights(layer: Layer, bits: int) -> Layer:
    """Only weights above 15 (in 8 bits) and 16 times the median are taken for outliers."""
    if layer.kind not in (Kind.CONV, Kind.SCALE) or layer.weights is None:
        return layer
    sizes = abs(layer.weights).ravel()
    if sizes.max() <= 2 ** (bits - 4) - 1:
        return layer
    usual = _WEIGHT_RATIO * float(np.partition(sizes, sizes.size // 2)[sizes.size // 2])
    if sizes.max() <= usual:
        return layer
    limit = (usual and power_above(usual)) - 1  # negative for a small median, in TIDL too
    return replace(layer, weights=np.maximum(np.minimum(layer.weights, limit), -limit))


def has_movable_bias(layer: Layer) -> bool:
    return layer.bias is not None and (layer.kind is Kind.SCALE or layer.op in ("Conv", "ConvTranspose"))


def channel_means(values: Array) -> Array:
    return np.asarray(values.mean((0, *range(2, values.ndim)), np.float64))
