"""`--method static`, from a prepared float model to the one that TIDL gets."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from edgekit.bundle import Feed
from edgekit.graph.session import in_parallel
from edgekit.quantize import arrange
from edgekit.quantize.channels import channel_count
from edgekit.quantize.fitting import Fitter, Loss
from edgekit.quantize.ranges import Importance
from edgekit.quantize.selection import Selection
from edgekit.rewrite.boundaries import align_branches
from edgekit.targets import Sdk
from edgekit.tidl.layers import Network
from edgekit.tidl.lowering import lower
from edgekit.tidl.plan import plan_offload

_MOST_FITTED, _MOST_HANDED = 48, 12
_MEMORY = 900e6  # bytes for the tensors of all frames being fitted


@dataclass(frozen=True)
class Quantized:
    handed: list[int]  # the frames that TIDL must calibrate on
    losses: list[Loss]


def quantize(
    model: ir.Model, sdk: Sdk, denied: dict[str, str], frames: Sequence[Feed], selection: Selection
) -> Quantized:
    """Edit `model` in place."""

    def lowered() -> Network:
        return lower(model, plan_offload(model, sdk, denied), sdk)

    arrange.spell_out_scales(lowered())
    arrange.fold_pixel_gain(lowered)
    arrange.align_clips(lowered)
    arrange.add_pins(lowered(), sdk)
    align_branches(model, sdk, denied)
    network = lowered()
    importance = {name: Importance(np.ones(channel_count(network, name))) for name in network.producers}
    fitted = selection.spaced(min(max(int(_MEMORY / _bytes_per_frame(network)), 2), _MOST_FITTED))
    handed = selection.handed(fitted, _MOST_HANDED)
    carried = [*fitted, *(index for index in handed if index not in fitted)]
    loaded = list(in_parallel(frames.__getitem__, carried))
    fitter = Fitter(network, loaded, len(fitted), [carried.index(index) for index in handed], importance, {})
    return Quantized(handed, fitter.run())


def _bytes_per_frame(network: Network) -> int:
    """The most that is alive at once, in float and in integers."""
    last_use = {name: index for index, layer in enumerate(network.layers) for name in layer.inputs}
    alive, most = set(network.inputs), 1
    for index, layer in enumerate(network.layers):
        alive.update(layer.outputs)
        most = max(most, sum(5 * abs(math.prod(network.shape(name))) for name in alive))
        alive = {name for name in alive if last_use.get(name, 0) > index}
    return most
