"""Fitting a network layer by layer, each on the quantized outputs of those before it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import numpy as np

from edgekit.graph.editor import Editor
from edgekit.graph.nodes import op_of
from edgekit.progress import tracked
from edgekit.quantize.channels import channel_count, has_weights
from edgekit.quantize.fit.ranges import choose_pin, covering, table_range
from edgekit.quantize.fit.weights import Goal, WeightFitter, round_multipliers
from edgekit.quantize.handoff import store
from edgekit.quantize.propagation import PerFrame, Propagation
from edgekit.quantize.sensitivity import Profile, plain_profile
from edgekit.shell import quoted
from edgekit.tensors import Array
from edgekit.tidl.layers import Kind, Layer
from edgekit.tidl.simulate.arithmetic import (
    Extremes,
    Format,
    Precision,
    is_calibrated,
    is_signed,
)
from edgekit.tidl.simulate.precision import NARROW, WIDE
from edgekit.tidl.simulate.ranges import extremes_for, range_name

WIDE_ROOMS = (8, 4, 2)  # 16 bits can afford room for much more than was seen
_ERRATIC = 2.5  # the highest peak over the usual one, from which the next frame may go far higher
_UNNOTICED = 2e-7  # of the outputs' energy, for one layer


@dataclass(frozen=True)
class Loss:
    """A layer's own share of the noise at the outputs, as predicted from its errors."""

    layer: str
    weights: float
    output: float
    remedy: str

    @property
    def total(self) -> float:
        return self.weights + self.output


class Fitter:
    """The first `fitted` frames of `flow` decide weights and ranges."""

    def __init__(
        self,
        flow: Propagation,
        fitted: int,
        profiles: Mapping[str, Profile],
        precisions: Mapping[Layer, Precision],
    ) -> None:
        self._network, self._fitted, self._profiles, self._precisions = (
            flow.network,
            fitted,
            profiles,
            precisions,
        )
        self._editor, self._flow = Editor(flow.network.model), flow
        self._weights = WeightFitter(flow, self._editor, fitted)
        self.added_wide = self._weights.added_wide
        self._clipped = {layer for layer in flow.network.layers if layer.pin and layer.bounds[0] == 0}
        self.ranges: dict[str, Extremes] = {}  # of the layers that take no Clip

    def run(self, handles: Mapping[Layer, str]) -> list[Loss]:
        """`handles` are the names by which the user can ask for layers in 16 bits."""
        layers, losses = self._network.layers, []
        started: dict[Layer, Callable[[], PerFrame]] = {}
        for layer, following in tracked(pairwise([*layers, None]), "Fitting layers", len(layers)):
            assert layer is not None
            if layer.kind is not Kind.ARM:
                samples = (started.pop(layer, None) or self._start_in_float(layer))()
                if following and following.kind is not Kind.ARM:  # fitting keeps only one core busy
                    started[following] = self._start_in_float(following)
                name, remedy = self._network.origin(layer.output), self._remedy(layer, handles.get(layer))
                losses.append(Loss(name, *self._fit(layer, samples), remedy))
            elif self._flow.is_read(layer):
                self._flow.run_on_arm(layer)
            self._flow.release(layer)
        self._editor.sweep()
        return losses

    def _start_in_float(self, layer: Layer) -> Callable[[], PerFrame]:
        sample = partial(self._weights.sample, layer) if self._is_fitted(layer) else None
        return self._flow.start_in_float(layer, sample)

    def _fit(self, layer: Layer, samples: PerFrame) -> tuple[float, float]:
        """Returns the noise from the layer's weights, and that from its output."""
        precision, is_fitted = self._precisions.get(layer, NARROW), self._is_fitted(layer)
        of_weights = of_output = 0.0
        if layer.nodes and op_of(layer.nodes[-1]) == "Clip" and layer.pin is None:
            top, of_output = self._least_error(layer, precision)
            layer = replace(layer, bounds=(-top * self._is_signed(layer) or 0.0, top))
        elif is_calibrated(layer) and not self._flow.handed:
            extremes = extremes_for(self._limit(layer, precision), signed=self._is_signed(layer))
            self.ranges.setdefault(range_name(layer), extremes)  # an input may enter several subgraphs
        if is_fitted:
            importance = self._sensitivity(layer.output, coherent=True)
            goal = Goal(samples[: self._fitted], importance, self._activation(layer), precision)
            layer, of_weights = self._weights.fit(layer, goal)
        elif has_weights(layer) or layer.has_stored_operand:
            layer = round_multipliers(layer, precision.inner)
        elif layer.kind is Kind.PRELU:
            layer = round_multipliers(layer, precision.inner, finest=256.0)  # TIDL cuts slopes to 256ths
        store(self._editor, layer)
        form = self._flow.run_fixed(layer, precision, self.ranges.get(range_name(layer))).output
        is_exact = layer.kind in (Kind.MOVE, Kind.INDEX) or (layer.kind is Kind.INPUT and bool(layer.nodes))
        if not of_output and not is_exact:
            of_output = float(self._sensitivity(layer.output).sum()) / 12 / form.scale**2
        return of_weights, of_output

    def _remedy(self, layer: Layer, handle: str | None) -> str:
        if self._precisions.get(layer) == WIDE:
            return "it is 16-bit already: give more frames, or --keep-on-arm"
        if layer.kind is Kind.INPUT:
            return "it enters the accelerator as int8: --bits 16"
        return f"--layer-16bit {quoted(handle)}" if handle else "give or raise --max-16bit"

    def _is_fitted(self, layer: Layer) -> bool:
        """A gate's multipliers came after the measurements, and mostly lie on their grid already."""
        if layer.weights is None or not has_weights(layer):
            return False
        if self._only_clips(layer):
            return False
        if layer.output in self._profiles:
            return True
        rounded = round_multipliers(layer, 8).weights
        assert rounded is not None
        return not np.allclose(rounded, layer.weights, rtol=1e-3, atol=0)

    def _only_clips(self, layer: Layer) -> bool:
        """A multiplier before a Relu6. Its input saturates, which a fit would take for a lack of gain."""
        source = self._network.producers[layer.inputs[0]]
        is_plain = layer.kind is Kind.SCALE and (layer.bias is None or not layer.bias.any())
        return is_plain and layer in self._clipped and source.op == "Conv" and source.bounds[0] == 0

    def _sensitivity(self, tensor: str, *, coherent: bool = False) -> Array:
        found = self._profiles.get(self._network.origin(tensor))
        if found is None:
            return np.zeros(channel_count(self._network, tensor))
        return found.coherent_sensitivity if coherent else found.sensitivity

    def _activation(self, layer: Layer) -> Callable[[Array], Array] | None:
        if layer.bounds[0] == 0:
            return lambda rows: rows.clip(*layer.bounds)
        found = self._profiles.get(layer.output)
        return found.activated if found and found.activation else None

    def _is_signed(self, layer: Layer) -> bool:
        sources = () if layer.kind is Kind.INPUT else layer.inputs
        return is_signed(layer, [self._flow.formats[name].signed for name in sources])

    def _limit(self, layer: Layer, precision: Precision) -> float:
        if layer.kind is Kind.INPUT and layer.nodes:
            return 256.0
        if layer.kind is Kind.INPUT and layer.inputs[0] in self._network.inputs:
            return covering(self._flow.reference[layer.output])
        whole = table_range(layer, self._flow.formats[layer.inputs[0]]) if layer.kind is Kind.TABLE else None
        return whole or self._least_error(layer, precision)[0]

    def _least_error(self, layer: Layer, precision: Precision) -> tuple[float, float]:
        levels = Format(1.0, self._is_signed(layer), precision.output).levels
        frames = self._flow.reference[layer.output][: self._fitted]
        profile = self._profiles.get(self._network.origin(layer.output)) or plain_profile(frames)
        top, error = choose_pin(frames, profile, levels)
        if precision.output == 8:
            return top, error
        room = next((room for room in WIDE_ROOMS if error * room**2 < _UNNOTICED), WIDE_ROOMS[-1])
        if np.median(profile.peaks.max(0) / (profile.peaks.mean(0) + 1e-30)) > _ERRATIC:
            room = WIDE_ROOMS[0]
        return top * room, error * room**2
