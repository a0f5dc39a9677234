"""From a prepared float model to one that TIDL's own quantizer leaves unchanged."""

from collections.abc import Mapping
from dataclasses import dataclass

import onnx_ir as ir

from edgekit.data.frames import Frames
from edgekit.errors import CheckFailed
from edgekit.graph.session import in_parallel, largest_change
from edgekit.quantize import statistics
from edgekit.quantize.equalise import arrange, fit_to_powers_of_two, minimise, snap_multipliers, ties_of
from edgekit.quantize.equalise.multipliers import choose_gates, free_clips, insert_gates, untie_sums
from edgekit.quantize.fit import Fitter, Loss
from edgekit.quantize.frames import Selection, frames_that_fit, steer
from edgekit.quantize.handoff import rescale
from edgekit.quantize.noise import NoiseModel
from edgekit.quantize.precision import NEGLIGIBLE, Widening, WideRequest, by_name, handles, spend, wide_share
from edgekit.quantize.propagation import Propagation
from edgekit.quantize.sensitivity import Profile, profile
from edgekit.rewrite.boundaries import align_branches, mend_ends
from edgekit.targets import SDKS, Sdk
from edgekit.tensors import Array, Feed
from edgekit.tidl.layers import Kind, Network
from edgekit.tidl.lowering import lower
from edgekit.tidl.offload.plan import plan_offload
from edgekit.tidl.simulate.arithmetic import Mode
from edgekit.tidl.simulate.precision import needs_input_conversion
from edgekit.tidl.simulate.ranges import Ranges, range_name, takes_ranges

_MOST_MEASURED, _MOST_FITTED, _MOST_HANDED = 160, 32, 12  # frames
_MOST_FOR_TIDL = 64  # its own calibration takes seconds per frame and iteration
_MOST_CHANGE = 0.1  # a channel that was scaled may pass a Relu6 that it used to stay below
_BUDGET_ROUNDS = (0.5, 1.0)  # equalising in between moves noise into the layers already widened


@dataclass(frozen=True)
class Equalised:
    network: Network
    profiles: dict[str, Profile]
    scales: dict[str, Array]
    widening: Widening
    exits: Feed  # of the model as it was, on a frame that was held back


@dataclass(frozen=True)
class Quantized:
    handed: list[int]  # the frames that TIDL gets
    ranges: Ranges | None  # of the layers that no Clip pins; None where TIDL calibrates them
    converts_inputs: bool
    widening: Widening
    losses: list[Loss]
    scales: dict[str, Array]  # what each tensor has been divided by, per channel; absent where that is 1
    added_layers: int
    wide_layers: int
    wide_share: float


def quantize(
    model: ir.Model, sdk: Sdk, denied: dict[str, str], frames: Frames, selection: Selection, wide: WideRequest
) -> Quantized:
    """Edit `model` in place."""
    network = _lowered(model, sdk, denied)
    wide = wide.checked(network)
    layers_before, accepted = len(network.layers), set(by_name(network))
    fitted = selection.spaced(frames_that_fit(network, _MOST_FITTED))
    measured = [*fitted, *(index for index in selection.spaced(_MOST_MEASURED) if index not in fitted)]
    unseen = frames[selection.held[0]] if selection.held else None
    plan = equalise_model(model, sdk, denied, frames.picked(measured), wide, unseen)

    is_pinned = takes_ranges(sdk)
    peaks = [measured.index(index) for index in selection.peaks]
    steered = [] if is_pinned else steer(plan.network, plan.profiles, peaks, _MOST_HANDED)
    handed = [measured[position] for position in steered]
    carried = list(dict.fromkeys([*fitted, *handed, *selection.held[:1]]))
    loaded = list(in_parallel(frames.__getitem__, carried))
    network, widening, losses = plan.network, plan.widening, list[Loss]()
    while True:  # a layer that fitting adds can move the ends of subgraphs, and new ends need fitting too
        precisions = wide.precisions(network, widening)
        mode = Mode(converts_inputs=needs_input_conversion(network, precisions))
        flow = Propagation(network, loaded, mode, [carried.index(index) for index in handed])
        fitter = Fitter(flow, len(fitted), plan.profiles, precisions)
        ends, found = _entries(network), fitter.run(handles(network, accepted))
        if not losses:
            _require_same_results(plan.exits, flow.last_exits)
        losses = losses or found
        widening += Widening(() if wide.whole_model else tuple(fitter.added_wide))
        mend_ends(model, sdk, denied)
        if _entries(network := _lowered(model, sdk, denied)) == ends:
            break
    return Quantized(
        handed or selection.peaks[:1],
        fitter.ranges if is_pinned else None,
        mode.converts_inputs,
        widening.spelt_out(network),
        losses,
        plan.scales,
        len(network.layers) - layers_before,
        len(precisions),
        wide_share(flow.network, precisions),
    )


def hand_over(
    model: ir.Model, sdk: Sdk, denied: dict[str, str], frames: Frames, selection: Selection, wide: WideRequest
) -> Quantized:
    """`--method tidl`: the model stays in float, for TIDL to calibrate."""
    align_branches(model, sdk, denied)
    network = _lowered(model, sdk, denied)
    widening = wide.checked(network).named(network)
    precisions = wide.precisions(network, widening)
    return Quantized(
        selection.handed(_MOST_FOR_TIDL),
        None,
        needs_input_conversion(network, precisions),
        widening.spelt_out(network),
        [],
        {},
        0,
        len(precisions),
        wide_share(network, precisions),
    )


def equalise_model(
    model: ir.Model,
    sdk: Sdk,
    denied: dict[str, str],
    frames: Frames,
    wide: WideRequest,
    unseen: Feed | None = None,
) -> Equalised:
    """Give `model` its final layers and scales.

    Its float results stay the same, except past a pinning Clip, which moves with its channel's scale.
    """

    def lowered() -> Network:
        return _lowered(model, sdk, denied)

    arrange.spell_out_scales(lowered())
    arranged = (
        arrange.fold_pixel_gain(lowered) + arrange.centre_pixels(lowered) + arrange.align_clips(lowered)
    )
    align_branches(model, sdk, denied)  # before measuring too, since it changes the tensors that enter
    # The newest release sees SiLU as one layer, which is how it is best measured.
    network = lower(model, plan_offload(model, sdk, denied), SDKS[-1])
    measured = statistics.collect(network, frames, unseen)
    profiles = profile(network, measured)
    insert_gates(network, choose_gates(network, profiles))
    untie_sums(network, profiles)
    if not wide.whole_model:
        free_clips(network, profiles)
    arrange.add_pins(lowered(), sdk)
    align_branches(model, sdk, denied)

    network = lowered()
    scales, widening = _choose_scales(network, profiles, wide, sdk)
    rescale(network, scales)
    profiles = {name: found.rescaled(scales[name]) for name, found in profiles.items() if name in scales}
    network = lowered()
    gated = arrange.gate_wide_tables(network, wide.precisions(network, widening))
    network, widening = lowered(), widening + Widening(() if wide.whole_model else gated)
    for earlier in arranged:
        scales = {name: values * earlier.get(name, 1) for name, values in scales.items()}
    changed = {
        name: values
        for name, values in scales.items()
        if (values != 1).any() and network.origin(name) == name
    }
    return Equalised(network, profiles, changed, widening, measured.exits)


def _require_same_results(before: Feed, after: Feed) -> None:
    shared = {name: values for name, values in before.items() if name in after}
    change, name = largest_change([shared], [after]) if shared else (0.0, "")
    if change > _MOST_CHANGE:
        raise CheckFailed(
            f"Rescaling the channels changed {name!r} by {change:.2g} of its size in float, on a frame "
            "that was held back.",
            "If the frames differ much, give more of each kind. Otherwise report this as a fault of edgekit.",
        )


def _choose_scales(
    network: Network, profiles: Mapping[str, Profile], wide: WideRequest, sdk: Sdk
) -> tuple[dict[str, Array], Widening]:
    ties, widening = ties_of(network, profiles), wide.named(network)
    for layer in network.layers if wide.whole_model else ():  # 16 bits gain nothing by moving a Relu6
        if layer.pin is not None:
            ties.hold(layer.output, 1.0)
    noise = NoiseModel(network, profiles, ties, widening.precisions(network))
    logs = minimise(noise, ties)
    goal = noise.total(logs) / 10 ** (wide.gain_db / 10) if wide.gain_db else NEGLIGIBLE
    for part in _BUDGET_ROUNDS if wide.budget else ():
        widening = spend(network, noise, logs, part * (wide.budget or 0), widening, goal)
        noise = NoiseModel(network, profiles, ties, widening.precisions(network))
        logs = minimise(noise, ties, logs)
    scales = fit_to_powers_of_two(noise, ties, logs, profiles, network, sdk)
    return ties.scales(snap_multipliers(network, ties, scales)), widening


def _entries(network: Network) -> list[str]:
    return sorted(range_name(layer) for layer in network.layers if layer.kind is Kind.INPUT)


def _lowered(model: ir.Model, sdk: Sdk, denied: Mapping[str, str]) -> Network:
    return lower(model, plan_offload(model, sdk, denied), sdk)
