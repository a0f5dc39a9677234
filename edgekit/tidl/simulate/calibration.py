"""TIDL's own calibration: its passes over the frames, and what they adjust. Constants are its defaults."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from edgekit.errors import InputError
from edgekit.graph.draft import Draft, pruned
from edgekit.graph.session import Session, in_parallel
from edgekit.progress import tracked
from edgekit.tensors import Array, Feed
from edgekit.tidl.layers import Kind, Layer, Network
from edgekit.tidl.simulate.arithmetic import Extremes, FixedLayer, power_above
from edgekit.tidl.simulate.writer import integers_of, write_layer

_BINS, _TRIMMED_SHARE = 1024, 1e-4
_WEIGHT_RATIO = 16
_BIAS_RATE, _WARM_UP = 0.05, 10
T = TypeVar("T")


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


@dataclass(frozen=True)
class Passes:
    network: Network
    frames: Sequence[Feed]
    calibration: Calibration

    def in_float(self, layers: list[Layer]) -> dict[Layer, Extremes]:
        names = {layer: layer.output if layer.nodes else layer.inputs[0] for layer in layers}
        return self._extremes(self._float_draft(), names) if layers else {}

    def float_means(self, layers: list[Layer]) -> dict[Layer, Array]:
        names = [layer.output for layer in layers]
        seen = self._run(self._float_draft(), names, lambda found: [channel_means(found[n]) for n in names])
        return _mean_of_frames(layers, seen)

    def as_stored(
        self, draft: Draft, fixed: Mapping[Layer, FixedLayer], ranged: list[Layer], averaged: list[Layer]
    ) -> tuple[dict[Layer, Extremes], dict[Layer, Array]]:
        """Ranges and channel means of the stored integers. What saturates counts as the limit."""
        names = self._write_fixed(draft, fixed)
        stored = {layer: integers_of(draft, names[layer.output]) for layer in (*ranged, *averaged)}

        def figures(found: Feed) -> tuple[list[Array], list[Array]]:
            ends = [
                np.divide(self.calibration.extremes(found[stored[k]]), fixed[k].output.scale) for k in ranged
            ]
            return ends, [channel_means(found[stored[k]]) / fixed[k].output.scale for k in averaged]

        seen = self._run(draft, list(stored.values()), figures)
        ranges = self._combined(ranged, np.array([ends for ends, _ in seen]))
        return ranges, _mean_of_frames(averaged, [means for _, means in seen])

    def _float_draft(self) -> Draft:
        draft = Draft(self.network.model.opset_imports, self.network.names)
        for node in self.network.model.graph:
            draft.copy(node)
        return draft

    def _write_fixed(self, draft: Draft, fixed: Mapping[Layer, FixedLayer]) -> dict[str, str]:
        """Fixed-point layers beside the float graph: while TIDL compiles, every subgraph is fed in float.

        Returns the names of the tensors' fixed-point twins.
        """
        for node in self.network.model.graph:
            draft.copy(node)
        names = {name: draft.fresh(f"{name}/fixed") for layer in fixed for name in layer.outputs}
        for layer in (layer for layer in fixed if layer.kind is not Kind.INDEX):
            inputs = layer.inputs if layer.kind is Kind.INPUT else tuple(names[n] for n in layer.inputs)
            renamed = replace(layer, inputs=inputs, outputs=tuple(names[n] for n in layer.outputs))
            write_layer(draft, replace(fixed[layer], layer=renamed))
        return names

    def _extremes(self, draft: Draft, names: dict[Layer, str]) -> dict[Layer, Extremes]:
        probes = [draft.then(op, n, keepdims=0) for n in names.values() for op in ("ReduceMin", "ReduceMax")]
        seen = self._run(draft, probes, lambda found: list(found.values()))
        return self._combined(list(names), np.array(seen, np.float64).reshape(len(seen), -1, 2))

    def _combined(self, layers: list[Layer], seen: Array) -> dict[Layer, Extremes]:
        """From each frame's extremes of each layer."""
        ranges = {}
        for index, layer in enumerate(layers):
            if not np.isfinite(seen[:, index]).all():
                raise not_finite(self.network.origin(layer.output))
            lows, highs = seen[:, index].T.tolist()
            if self.calibration.keeps_extremes:
                lows, highs = [min(lows)], [max(highs)]
            ranges[layer] = extremes_of(layer, lows, highs)
        return ranges

    def _run(self, draft: Draft, outputs: list[str], reduce: Callable[[Feed], T]) -> list[T]:
        if not outputs:
            return []
        model = pruned(draft.finish(map(self.network.tensors.__getitem__, self.network.inputs), outputs))
        for node in model.graph.node:
            node.ClearField("name")  # a node may be there twice, in float and in fixed point
        session, count = Session(model, fast=True), len(self.frames)
        runs = in_parallel(lambda index: reduce(session.run(self.frames[index])), range(count))
        return list(tracked(runs, "Predicting TIDL's import", count))


def not_finite(tensor: str) -> InputError:
    return InputError(
        f"Tensor {tensor!r} is NaN or infinite on a calibration frame.",
        "Check the frames' units and the preprocessing against the model's training.",
    )


def extremes_of(layer: Layer, lows: Sequence[float], highs: Sequence[float]) -> Extremes:
    """A subgraph's input keeps its true extremes. Any other tensor gets the mean of each frame's."""
    if layer.kind is Kind.INPUT:
        return min(lows), max(highs)
    return float(np.clip(lows, *layer.bounds).mean()), float(np.clip(highs, *layer.bounds).mean())


def _mean_of_frames(layers: list[Layer], seen: list[list[Array]]) -> dict[Layer, Array]:
    return {layer: np.mean([frame[index] for frame in seen], 0) for index, layer in enumerate(layers)}
