"""Fusing attention, Gelu and LayerNorm. Each kind is kept only if the results stay the same."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import onnx_ir as ir
from onnx_ir.passes import common as passes

from edgekit.bundle import Feed
from edgekit.errors import InputError
from edgekit.graph.compare import TOLERANCE
from edgekit.optimize.fusion.attention import fuse_attention
from edgekit.optimize.fusion.elementwise import fuse_gelu, fuse_layer_norm
from edgekit.optimize.running import Reference, session_of
from edgekit.optimize.samples import open_samples
from edgekit.recipe import Preprocess

_ATTENTION = {"Attention", "MultiHeadAttention", "GroupQueryAttention"}
_GELU = {"Gelu", "FastGelu", "BiasGelu"}
_LAYER_NORM = {"LayerNormalization", "SkipLayerNormalization", "EmbedLayerNormalization"}


@dataclass(frozen=True, kw_only=True)
class Count:
    fused: int  # by this run
    already: int  # single nodes in the source
    undone: str | None = None  # why a fusion was taken back


@dataclass(frozen=True, kw_only=True)
class Fused:
    attention: Count
    gelu: Count
    layer_norm: Count


def fuse(model: ir.Model, frames: Sequence[Feed]) -> tuple[ir.Model, Fused]:
    """`model` itself comes back if nothing was fused.

    Random frames join `frames` in the check, which may have only one length and no padding.
    """
    reference = Reference.of(model, [*frames, *_varied(model)], guessed=True)
    plain = model.clone()
    passes.InlinePass()(plain)
    passes.IdentityEliminationPass()(plain)
    ends = [*reference.frames[:4], *reference.frames[4:][-4:]]
    fused, attention = _try(plain, partial(fuse_attention, frames=ends), _ATTENTION, reference)
    fused, gelu = _try(fused, fuse_gelu, _GELU, reference)
    fused, layer_norm = _try(fused, fuse_layer_norm, _LAYER_NORM, reference)
    return model if fused is plain else fused, Fused(attention=attention, gelu=gelu, layer_norm=layer_norm)


def _varied(model: ir.Model) -> Sequence[Feed]:
    try:
        return open_samples(model, None, {}, Preprocess())
    except InputError:  # an input states no shape
        return []


def _try(
    model: ir.Model, change: Callable[[ir.Model], ir.Model], ops: set[str], reference: Reference
) -> tuple[ir.Model, Count]:
    already = _count(model, ops)
    try:
        changed = change(model.clone())
        if not (added := _count(changed, ops) - already):
            return model, Count(fused=0, already=already)
        difference, output = reference.change(session_of(changed))
    except InputError as error:
        return model, Count(fused=0, already=already, undone=error.cause)
    if not difference <= TOLERANCE:
        reason = f"It changed {output!r} by {difference:.2g} of its RMS."
        return model, Count(fused=0, already=already, undone=reason)
    return changed, Count(fused=added, already=already)


def _count(model: ir.Model, ops: set[str]) -> int:
    return sum(node.op_type in ops for node in model.graph.all_nodes())
