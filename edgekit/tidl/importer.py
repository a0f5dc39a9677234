"""A model of TIDL's import: from the file, options and frames that TIDL gets, to what the chip computes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from edgekit.bundle import Feed
from edgekit.errors import InputError
from edgekit.graph.draft import Draft, pruned
from edgekit.graph.session import Session, in_parallel
from edgekit.progress import tracked
from edgekit.targets import Sdk
from edgekit.tidl import options as keys
from edgekit.tidl.arithmetic import (
    Extremes,
    FixedLayer,
    Format,
    bias_multiplier,
    bias_multiplier_limit,
    fix,
    is_calibrated,
)
from edgekit.tidl.layers import Kind, Layer, Network
from edgekit.tidl.lowering import lower
from edgekit.tidl.plan import Plan, plan_offload
from edgekit.tidl.precision import NARROW, everywhere, spread
from edgekit.tidl.simulator import WIDE_OPSET, write_layer


@dataclass(frozen=True)
class Imported:
    network: Network
    plan: Plan
    fixed: dict[Layer, FixedLayer]
    ranges: dict[Layer, Extremes]

    @property
    def is_wide(self) -> bool:
        return any(fixed.precision != NARROW for fixed in self.fixed.values())

    def write(self, draft: Draft) -> dict[Layer, str]:
        """Write every layer, and return the names of the unrounded results."""
        results = {}
        for layer in self.network.layers:
            if layer.kind is Kind.ARM:
                for node in layer.nodes:
                    draft.copy(node)
            else:
                results[layer] = write_layer(draft, self.fixed[layer])
        return results

    def draft(self) -> Draft:
        opsets = dict(self.network.model.opset_imports)
        if self.is_wide:
            opsets[""] = WIDE_OPSET
        return Draft(opsets, [*self.network.tensors, *self.network.model.graph.initializers])


def import_model(model: ir.Model, options: Mapping[str, str], frames: Sequence[Feed], sdk: Sdk) -> Imported:
    """Calibrate as TIDL does: one pass in float, then one in fixed point with the scales from it."""
    plan = plan_offload(model, sdk, dict.fromkeys(keys.names_in(options, keys.DENY_LIST), "denied"))
    network = lower(model, plan, sdk)
    if options.get("tensor_bits") == "16":
        precisions = everywhere(network)
    else:
        precisions = spread(
            network, sdk, *(keys.names_in(options, k) for k in (keys.WIDE_OUTPUTS, keys.WIDE_WEIGHTS))
        )
    caps = keys.caps_weights(options)

    def fix_all(ranges: dict[Layer, Extremes]) -> Imported:
        formats: dict[str, Format] = {}
        fixed = {}
        for layer in (layer for layer in network.layers if layer.kind is not Kind.ARM):
            inputs = () if layer.kind is Kind.INPUT else tuple(formats[name] for name in layer.inputs)
            extremes = ranges.get(layer, (0.0, 0.0))
            fixed[layer] = fix(layer, inputs, extremes, precisions.get(layer, NARROW), caps_weights=caps)
            if caps:
                fixed[layer] = _leave_room_for_biases(fixed[layer], network)
            formats.update(dict.fromkeys(layer.outputs, fixed[layer].output))
        return Imported(network, plan, fixed, ranges)

    calibrated = [layer for layer in network.layers if is_calibrated(layer)]
    ranges = _measure(_float_draft(network, calibrated), network, calibrated, frames)
    if inner := [layer for layer in calibrated if layer.kind is not Kind.INPUT]:
        ranges = ranges | _measure(_calibration_draft(fix_all(ranges)), network, inner, frames)
    return fix_all(ranges)


def _float_draft(network: Network, layers: list[Layer]) -> tuple[Draft, dict[Layer, str]]:
    draft = Draft(network.model.opset_imports, network.tensors)
    for node in network.model.graph:
        draft.copy(node)
    return draft, {layer: layer.inputs[0] if layer.kind is Kind.INPUT else layer.output for layer in layers}


def _calibration_draft(imported: Imported) -> tuple[Draft, dict[Layer, str]]:
    """Fixed-point layers beside the float graph: while TIDL compiles, every subgraph is fed in float."""
    draft, results = imported.draft(), {}
    for node in imported.network.model.graph:
        draft.copy(node)
    names = {name: draft.fresh(f"{name}/fixed") for layer in imported.fixed for name in layer.outputs}
    for layer, fixed in imported.fixed.items():
        if layer.kind is not Kind.INDEX:
            inputs = layer.inputs if layer.kind is Kind.INPUT else tuple(names[n] for n in layer.inputs)
            renamed = replace(layer, inputs=inputs, outputs=tuple(names[n] for n in layer.outputs))
            results[layer] = write_layer(draft, replace(fixed, layer=renamed))
    return draft, results


def _measure(
    written: tuple[Draft, dict[Layer, str]], network: Network, layers: list[Layer], frames: Sequence[Feed]
) -> dict[Layer, Extremes]:
    """A subgraph's input keeps its true extremes. Any other tensor gets the mean of each frame's."""
    if not layers:
        return {}
    draft, results = written
    probes = [
        draft.then(op, results[layer], keepdims=0) for layer in layers for op in ("ReduceMin", "ReduceMax")
    ]
    model = pruned(draft.finish(map(network.tensors.__getitem__, network.inputs), probes))
    for node in model.graph.node:
        node.ClearField("name")  # a node may be there twice, in float and in fixed point
    session = Session(model, fast=True)
    runs = in_parallel(lambda index: list(session.run(frames[index]).values()), range(len(frames)))
    seen = np.array(list(tracked(runs, "Predicting TIDL's import", len(frames))), np.float64)
    ranges = {}
    for layer, lows, highs in zip(layers, seen.T[0::2], seen.T[1::2], strict=True):
        if not np.isfinite([lows, highs]).all():
            raise not_finite(network.origin(layer.output))
        ranges[layer] = extremes_of(layer, lows.tolist(), highs.tolist())
    return ranges


def not_finite(tensor: str) -> InputError:
    return InputError(
        f"Tensor {tensor!r} is NaN or infinite on a calibration frame.",
        "Check the frames' units and the preprocessing against the model's training.",
    )


def extremes_of(layer: Layer, lows: Sequence[float], highs: Sequence[float]) -> Extremes:
    if layer.kind is Kind.INPUT:
        return min(lows), max(highs)
    return float(np.clip(lows, *layer.bounds).mean()), float(np.clip(highs, *layer.bounds).mean())


def _leave_room_for_biases(fixed: FixedLayer, network: Network) -> FixedLayer:
    """With bias_clipping off, a calibrated tensor gives up half the bits that a reader's bias lacks."""
    layer = fixed.layer
    if not is_calibrated(layer) or layer.kind is Kind.AVERAGE or fixed.shift <= 0:
        return fixed
    halvings = 0
    for reader in network.consumers[layer.output]:
        if reader.op in ("Conv", "ConvTranspose") and reader.bias is not None and reader.bias.any():
            factor = bias_multiplier(fix(reader, (fixed.output,), precision=fixed.precision))
            room = bias_multiplier_limit(fixed.output, fixed.precision.inner) + 1
            halvings = max(halvings, math.ceil(math.log2(factor / room)))
    return replace(
        fixed, output=replace(fixed.output, scale=fixed.output.scale / 2 ** math.ceil(halvings / 2))
    )
