"""A model of TIDL's import: from the file, options and frames that TIDL gets, to what the chip computes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from edgekit.graph.draft import Draft
from edgekit.graph.nodes import name_of
from edgekit.targets import Sdk
from edgekit.tensors import Feed
from edgekit.tidl import options as keys
from edgekit.tidl.layers import Kind, Layer, Network
from edgekit.tidl.lowering import lower
from edgekit.tidl.offload.plan import Plan, plan_offload
from edgekit.tidl.simulate.arithmetic import (
    Extremes,
    FixedLayer,
    Format,
    bias_multiplier,
    bias_multiplier_limit,
    fix,
    is_calibrated,
)
from edgekit.tidl.simulate.calibration import Calibration, Passes, has_movable_bias, with_clipped_weights
from edgekit.tidl.simulate.precision import NARROW, everywhere, spread
from edgekit.tidl.simulate.ranges import Ranges, range_name, ranges_of
from edgekit.tidl.simulate.writer import WIDE_OPSET, write_layer


@dataclass(frozen=True)
class Imported:
    sdk: Sdk
    network: Network
    plan: Plan
    fixed: dict[Layer, FixedLayer]
    ranges: dict[Layer, Extremes]
    is_pinned: bool  # TIDL is given those ranges, and does not calibrate

    @property
    def pins(self) -> Ranges | None:
        """Of all layers: TIDL leaves one that it takes for dead out of the scale of a sum."""
        if not self.is_pinned:
            return None
        return {name: ends for fixed in self.fixed.values() for name, ends in ranges_of(fixed).items()}

    @property
    def is_wide(self) -> bool:
        return any(fixed.precision != NARROW for fixed in self.fixed.values())

    def write(self, draft: Draft) -> None:
        for layer in self.network.layers:
            if layer.kind is Kind.ARM:
                for node in layer.nodes:
                    draft.copy(node)
            else:
                write_layer(draft, self.fixed[layer])

    def draft(self) -> Draft:
        opsets = dict(self.network.model.opset_imports)
        if self.is_wide:
            opsets[""] = WIDE_OPSET
        return Draft(opsets, self.network.names)


def import_model(
    model: ir.Model, options: Mapping[str, str], frames: Sequence[Feed], sdk: Sdk, given: Ranges | None = None
) -> Imported:
    """With the ranges that TIDL is `given`, or else calibrated as TIDL does it.

    That is one pass in float, then passes in fixed point with the scales so far.
    """
    types = keys.names_in(options, keys.DENIED_TYPES)
    denied = [
        *keys.names_in(options, keys.DENY_LIST),
        *(name_of(n) for n in model.graph if n.op_type in types),
    ]
    plan = plan_offload(model, sdk, dict.fromkeys(denied, "denied"))
    network = lower(model, plan, sdk)
    if options.get("tensor_bits") == "16":
        precisions = everywhere(network)
    else:
        precisions = spread(
            network, *(keys.names_in(options, k) for k in (keys.WIDE_OUTPUTS, keys.WIDE_WEIGHTS))
        )
    mode, calibration = keys.mode_of(options), Calibration.of(options)
    adjusted = {
        layer: with_clipped_weights(layer, precisions.get(layer, NARROW).inner)
        if calibration.clips_weights
        else layer
        for layer in network.layers
        if layer.kind is not Kind.ARM
    }

    def fix_all(ranges: dict[Layer, Extremes]) -> Imported:
        formats: dict[str, Format] = {}
        fixed = {}
        for layer, stand_in in adjusted.items():
            inputs = () if layer.kind is Kind.INPUT else tuple(formats[name] for name in layer.inputs)
            extremes = ranges.get(layer, (0.0, 0.0))
            found = fix(stand_in, inputs, extremes, precisions.get(layer, NARROW), mode)
            fixed[layer] = replace(found, layer=layer)
            if mode.caps_weights:
                fixed[layer] = _leave_room_for_biases(fixed[layer], network)
            formats.update(dict.fromkeys(layer.outputs, fixed[layer].output))
        return Imported(sdk, network, plan, fixed, ranges, is_pinned=given is not None)

    calibrated = [layer for layer in network.layers if is_calibrated(layer)]
    if given is not None:
        return fix_all({layer: given[range_name(layer)] for layer in calibrated})
    passes = Passes(network, frames, calibration)
    ranges = passes.in_float(calibrated)
    if not calibration.adjusts_parameters:
        imported = fix_all(ranges)
        return fix_all(passes.as_stored(imported.draft(), imported.fixed, calibrated, [])[0])

    wanted = passes.float_means(list(filter(has_movable_bias, adjusted)) if calibration.moves_biases else [])
    for index in range(calibration.passes):
        imported = fix_all(ranges)
        ranges, means = passes.as_stored(imported.draft(), imported.fixed, calibrated, list(wanted))
        for layer, found in means.items():
            moved = adjusted[layer].bias + calibration.bias_rate(index) * (wanted[layer] - found)
            adjusted[layer] = replace(adjusted[layer], bias=moved.astype(np.float32))
    return fix_all(ranges)


def _leave_room_for_biases(fixed: FixedLayer, network: Network) -> FixedLayer:
    """With bias_clipping off, a calibrated tensor gives up half the bits that a reader's bias lacks."""
    layer = fixed.layer
    if not is_calibrated(layer) or layer.kind is Kind.AVERAGE or fixed.shift <= 0:
        return fixed
    halvings = 0
    for reader in network.consumers[layer.output]:
        if reader.op in ("Conv", "ConvTranspose") and reader.bias is not None and reader.bias.any():
            factor = bias_multiplier(
                fix(
                    reader,
                    (fixed.output,),
                    precision=fixed.precision,
                    mode=replace(fixed.mode, caps_weights=False),
                )
            )
            room = bias_multiplier_limit(fixed.output, fixed.precision.inner) + 1
            halvings = max(halvings, math.ceil(math.log2(factor / room)))
    return replace(
        fixed, output=replace(fixed.output, scale=fixed.output.scale / 2 ** math.ceil(halvings / 2))
    )
