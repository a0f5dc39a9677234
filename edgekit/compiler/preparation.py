"""From the user's model to the float graph that is planned and quantized."""

import difflib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from edgekit.bundle import CpuNode, Offload, Split
from edgekit.errors import CheckFailed, InputError
from edgekit.frontend.clean import clean
from edgekit.frontend.ends import cut, end_in_masks, mask_nodes, take_pixels, with_outputs, without_outputs
from edgekit.frontend.exports import as_float32, drop_zip_maps, frame_by_frame
from edgekit.frontend.onnx_file import fix_shapes
from edgekit.frontend.quantized import describe, recover
from edgekit.frontend.quantized.integer_ops import as_qdq, is_quantized
from edgekit.frontend.source import ModelSource
from edgekit.graph.folding import merge_repeats
from edgekit.graph.nodes import ancestors, data, multiply_accumulates, name_of, op_of, spec_of
from edgekit.graph.session import TOLERANCE, largest_change, results
from edgekit.progress import log
from edgekit.recipe import CompileSettings
from edgekit.rewrite import Declines, Rewrite, choose_rules, rewrite, rewrite_warnings
from edgekit.rewrite.boundaries import (
    fence,
    shield_patterns,
    spell_out_ceilings,
    spell_out_functions,
    split_long_subgraphs,
)
from edgekit.rewrite.detours import copy_padded_products, sign_norm_inputs, turn_lone_planes
from edgekit.rewrite.logits import split_far_logits
from edgekit.targets import Sdk, find_sdk
from edgekit.tensors import Feed, PixelAdapter, TensorSpec, as_pixels
from edgekit.tidl.offload.meta_arch import MetaArch, candidate_heads, decoding_warnings, read_meta_arch
from edgekit.tidl.offload.operators import refusal
from edgekit.tidl.offload.placement import DECODES, place, require_resolved_reshapes
from edgekit.tidl.offload.plan import Plan, leaving, plan_offload
from edgekit.tidl.offload.splits import splits_of


class NothingOffloaded(CheckFailed):
    """No node of the model can run on the accelerator."""


@dataclass(frozen=True)
class UserModel:
    """The user's own model, at fixed input sizes."""

    name: str
    file_name: str
    model: ir.Model
    notes: list[str]
    meta: MetaArch | None = None
    batch: int = 1  # as it was exported

    @property
    def inputs(self) -> tuple[TensorSpec, ...]:
        return tuple(map(spec_of, self.model.graph.inputs))


@dataclass(frozen=True)
class Prepared:
    model: ir.Model
    denied: dict[str, str]
    rewrites: list[Rewrite]
    declined: Declines
    untouched: Plan  # what TIDL would make of the cleaned model by itself
    meta: MetaArch | None = None
    notes: Sequence[str] = ()

    def plan(self, sdk: Sdk) -> Plan:
        plan = plan_offload(self.model, sdk, self.denied)
        return self.meta.offload(self.model, sdk, plan) if self.meta else plan

    def offload(self, plan: Plan) -> Offload:
        left = tuple(
            CpuNode(name_of(node), node.op_type, reason, tuple(self.declined.get(name_of(node), ())))
            for node, reason in plan.on_arm.items()
        )
        splits = tuple(
            Split(tuple(map(name_of, nodes)), cause, copied) for nodes, cause, copied in splits_of(plan)
        )
        offloaded = sum(map(len, plan.subgraphs))
        return Offload(len(plan.subgraphs), plan.share, plan.crossing_bytes, offloaded, left, splits)

    def notes_on(self, source: UserModel, plan: Plan) -> tuple[str, ...]:
        return (*source.notes, *self.notes, *_head_notes(source.model, self.model, self.meta, plan))

    def warnings_on(self, plan: Plan) -> tuple[str, ...]:
        return (*rewrite_warnings(self.rewrites), *_head_warnings(self.model, self.meta, plan))


def read_model(origin: ModelSource, settings: CompileSettings) -> UserModel:
    model, notes = origin.load(settings.shape)
    notes = notes + drop_zip_maps(model) + as_float32(model)
    _check_outputs(model)
    notes = notes + fix_shapes(model, settings.shape)
    if is_quantized(model):
        model = as_qdq(model)
    if settings.cut:
        cut(model, settings.cut, find_sdk(settings.sdk))
    model, batch = frame_by_frame(model)
    if batch > 1:
        notes.append(f"The model has a fixed batch of {batch}, and will run frame by frame.")
    if settings.argmax:
        notes += end_in_masks(model, find_sdk(settings.sdk))
    meta = read_meta_arch(settings.meta_arch_type, settings.prototxt, model)
    return UserModel(origin.stem, origin.name, model, notes, meta, batch)


def _check_outputs(model: ir.Model) -> None:
    for value in model.graph.outputs:
        if not isinstance(value.type, ir.TensorType | None) or value.dtype == ir.DataType.STRING:
            raise InputError(
                f"Output {value.name!r} is not a tensor of numbers.",
                "Export the model with such outputs.",
            )


def prepare(
    source: UserModel,
    settings: CompileSettings,
    frames: Sequence[Feed],
    adapters: Mapping[str, PixelAdapter],
    typical: Sequence[Feed] = (),
) -> Prepared:
    """Clean and rewrite the graph, checking on `frames` that it still gives the original's results.

    A model that is already quantized first loses its rounding; `typical` frames show where it saturates.
    """
    sdk, rules = find_sdk(settings.sdk), choose_rules(settings.skip_rewrite, settings.approximate)
    heads = source.meta.heads if source.meta else ()
    model, notes = with_outputs(source.model, heads), []
    if is_quantized(model):
        recovered = recover(model, typical)
        model, notes = recovered.model, describe(recovered)
    original, model = model, clean(model, sdk)  # first, since it refuses tensors that are too large to run
    wanted = results(without_outputs(original, heads), frames)
    require_resolved_reshapes(model)
    _check_names(model, settings.keep_on_arm)
    untouched = plan_offload(without_outputs(model, heads), sdk, {})
    merge_repeats(model, settings.keep_on_arm)
    take_pixels(model, adapters)
    pixels = [as_pixels(frame, adapters) for frame in frames]
    change, output = largest_change(wanted, results(model, pixels))
    if change > TOLERANCE:
        raise CheckFailed(
            f"Cleaning the graph changed output {output!r} by {change:.2g} of its size.",
            "If the model draws random numbers, export it in eval mode. Otherwise report this as a "
            "fault of edgekit.",
        )
    model, rewrites, declined = rewrite(model, sdk, rules, pixels, settings.keep_on_arm)
    merge_repeats(model, settings.keep_on_arm)
    model = without_outputs(model, heads)
    kept = [node for node in model.graph if {node.name, node.op_type} & {*settings.keep_on_arm}]
    placer = source.meta.place if source.meta else place
    usual = [as_pixels(frame, adapters) for frame in typical[::2]]
    joins = {} if source.meta else split_far_logits(model, sdk, usual, kept)
    denied = placer(model, sdk, dict.fromkeys(kept, "kept there by --keep-on-arm") | joins)
    spell_out_functions(model, denied)
    spell_out_ceilings(model, denied)
    shield_patterns(model, sdk, denied)
    sign_norm_inputs(model, sdk, denied)
    copy_padded_products(model, denied)
    if may_widen := settings.max_16bit != 0 or bool(settings.layer_16bit):
        turn_lone_planes(model, sdk, denied)
    fence(model, denied, may_widen=may_widen)
    split_long_subgraphs(model, sdk, denied)
    return Prepared(model, denied, rewrites, declined, untouched, source.meta, notes)


def _check_names(model: ir.Model, kept: Sequence[str]) -> None:
    known = list(dict.fromkeys(name for node in model.graph for name in (node.op_type, name_of(node))))
    for name in (name for name in kept if name not in known):
        raise InputError(
            f"--keep-on-arm names {name!r}, which is no node or operator of the model once BatchNorm "
            "and constants are folded.",
            f"The closest are: {', '.join(difflib.get_close_matches(name, known, 5, 0))}.",
        )


def announce_refused_layers(model: ir.Model, sdk: Sdk) -> None:
    """A convolution on the Arm is slow enough that the user may want to stop here."""
    refused = [
        (node, why) for node in model.graph if multiply_accumulates(node) and (why := refusal(node, sdk))
    ]
    for node, why in sorted(refused, key=lambda pair: -multiply_accumulates(pair[0]))[:3]:
        log.warning(f"{node.op_type} {node.name!r} will run on the Arm: {why}.")


def require_listable_ends(plan: Plan) -> None:
    for value in (value for nodes in plan.subgraphs for value in leaving(nodes) if "," in name_of(value)):
        raise InputError(
            f"Tensor {value.name!r} leaves the accelerator, and TIDL separates such names by commas.",
            "Rename that tensor in the model.",
        )


def require_share(plan: Plan, least: float) -> None:
    """Fail if the accelerator would do nothing, or less than `least` of the work."""
    if plan.subgraphs and plan.share >= least:
        return
    heaviest = sorted(plan.on_arm, key=multiply_accumulates, reverse=True)[:3]
    reasons = "; ".join(f"{node.op_type} {node.name}: {plan.on_arm[node]}" for node in heaviest)
    amount = (
        f"Only {plan.share:.1%} of the work, below the minimum of {least:.1%},"
        if plan.subgraphs
        else "No part of the model"
    )
    raise (CheckFailed if plan.subgraphs else NothingOffloaded)(
        f"{amount} can run on the accelerator ({reasons}).",
        "`edgekit inspect` gives the reason for each node. TIDL needs float32 tensors and its own "
        "set of operators.",
    )


def _head_notes(source: ir.Model, model: ir.Model, meta: MetaArch | None, plan: Plan) -> Iterator[str]:
    if meta is not None:
        yield (
            f"TIDL's detection layer (meta architecture {meta.type}) replaces the {len(meta.tail(model))} "
            f"node(s) after {', '.join(meta.heads)}."
        )
        return
    has_nms = any(op_of(node) == "NonMaxSuppression" for node in plan.on_arm)
    if has_nms or (DECODES in plan.on_arm.values() and candidate_heads(source)[1:]):
        earlier = ancestors(node.outputs[0] for nodes in plan.subgraphs for node in nodes)
        tail = [node for node in plan.on_arm if node not in earlier] or list(plan.on_arm)
        ops = ", ".join(f"{count} {op}" for op, count in Counter(n.op_type for n in tail).most_common())
        heads = candidate_heads(source)
        yield (
            f"{'Decoding and NMS stay' if has_nms else 'Decoding stays'} in float on the Arm ({ops}). "
            "To offload that for an SSD, RetinaNet or YOLO, pass --meta-arch-type N and --prototxt FILE. "
            f"Candidate heads: {', '.join(heads[:6]) or 'none found'}{', ...' if heads[6:] else '.'}"
        )


def _head_warnings(model: ir.Model, meta: MetaArch | None, plan: Plan) -> Iterator[str]:
    if meta is not None:
        yield from decoding_warnings(meta, model)
    for name, node in mask_nodes(model):
        if node in plan.on_arm:
            source = data(node).producer()
            cause = source if source is not None and source in plan.on_arm else node
            yield (
                f"The ArgMax of output {name!r} cannot be offloaded, so the scores still leave the "
                f"accelerator. {cause.op_type} {name_of(cause)} is on the Arm: {plan.on_arm[cause]}."
            )
