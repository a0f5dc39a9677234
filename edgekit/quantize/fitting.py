"""Fitting a network layer by layer, each on the quantized outputs of those before it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from edgekit.bundle import Array, Feed
from edgekit.graph.editor import Editor
from edgekit.graph.nodes import op_of
from edgekit.progress import tracked
from edgekit.quantize.channels import channel_count, has_weights
from edgekit.quantize.handoff import store
from edgekit.quantize.propagation import Propagation
from edgekit.quantize.ranges import choose_pin
from edgekit.quantize.sensitivity import Profile, plain_profile
from edgekit.quantize.weights import Goal, WeightFitter, round_multipliers
from edgekit.shell import quoted
from edgekit.tidl.arithmetic import Format, Precision, is_signed
from edgekit.tidl.layers import Kind, Layer, Network
from edgekit.tidl.precision import NARROW, WIDE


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
    """The first `fitted` frames decide weights and pins. Those in `handed` decide what TIDL calibrates."""

    def __init__(
        self,
        network: Network,
        frames: Sequence[Feed],
        fitted: int,
        handed: Sequence[int],
        profiles: Mapping[str, Profile],
        precisions: Mapping[Layer, Precision],
    ) -> None:
        self._network, self._fitted, self._profiles, self._precisions = network, fitted, profiles, precisions
        self._editor, self._flow = Editor(network.model), Propagation(network, frames, handed)
        self._weights = WeightFitter(self._flow, self._editor, fitted)

    @property
    def inserted(self) -> int:
        return self._weights.inserted

    def run(self, handles: Mapping[Layer, str]) -> list[Loss]:
        """`handles` are the names by which the user can ask for layers in 16 bits."""
        layers, losses = self._network.layers, []
        for layer in tracked(layers, "Fitting layers", len(layers)):
            if layer.kind is not Kind.ARM:
                name, remedy = self._network.origin(layer.output), self._remedy(layer, handles.get(layer))
                losses.append(Loss(name, *self._fit(layer), remedy))
            elif self._flow.is_read(layer):
                self._flow.run_on_arm(layer)
            self._flow.release(layer)
        self._editor.sweep()
        return losses

    def _fit(self, layer: Layer) -> tuple[float, float]:
        """Returns the noise from the layer's weights, and that from its output."""
        precision, is_fitted = self._precisions.get(layer, NARROW), self._is_fitted(layer)
        samples = self._flow.run_in_float(layer, partial(self._weights.sample, layer) if is_fitted else None)
        of_weights = of_output = 0.0
        if layer.nodes and op_of(layer.nodes[-1]) == "Clip" and layer.pin is None:
            layer, of_output = self._pin(layer, precision)
        if is_fitted:
            goal = Goal(samples[: self._fitted], self._sensitivity(layer.output, coherent=True), precision)
            layer, of_weights = self._weights.fit(layer, goal)
        elif has_weights(layer):
            layer = round_multipliers(layer, precision.inner)
        elif layer.kind is Kind.PRELU:
            layer = round_multipliers(layer, precision.inner, finest=256.0)  # TIDL cuts slopes to 256ths
        store(self._editor, layer)
        form = self._flow.run_fixed(layer, precision).output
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
        if layer.output in self._profiles:
            return True
        rounded = round_multipliers(layer, 8).weights
        assert rounded is not None
        return not np.allclose(rounded, layer.weights, rtol=1e-3, atol=0)

    def _sensitivity(self, tensor: str, *, coherent: bool = False) -> Array:
        found = self._profiles.get(self._network.origin(tensor))
        if found is None:
            return np.zeros(channel_count(self._network, tensor))
        return found.coherent_sensitivity if coherent else found.sensitivity

    def _pin(self, layer: Layer, precision: Precision) -> tuple[Layer, float]:
        signed = is_signed(layer, [self._flow.formats[name].signed for name in layer.inputs])
        levels = Format(1.0, signed, precision.output).levels
        frames = self._flow.reference[layer.output][: self._fitted]
        top, error = choose_pin(frames, self._profiles.get(layer.output) or plain_profile(frames), levels)
        if precision.output > 8:
            top *= 2  # 16 bits can afford room for larger values than were seen
        return replace(layer, bounds=(-top if signed else 0.0, top)), error
