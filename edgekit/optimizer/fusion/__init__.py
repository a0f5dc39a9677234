"""Fusing attention, Gelu and LayerNorm. Each kind is kept only if the results stay the same."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import onnx
import onnx_ir as ir
from onnx_ir.passes import common as passes

from edgekit.errors import InputError
from edgekit.graph.nodes import name_of
from edgekit.graph.session import TOLERANCE
from edgekit.optimizer import files
from edgekit.optimizer.fusion.attention import fuse_attention
from edgekit.optimizer.running import Reference, session_of
from edgekit.optimizer.samples import open_samples
from edgekit.recipe import Preprocess
from edgekit.tensors import Feed

LAYER_NORM_OPSET = 17
_ATTENTION = {"Attention", "MultiHeadAttention", "GroupQueryAttention"}
_GELU = {"Gelu", "FastGelu", "BiasGelu"}
_LAYER_NORM = {"LayerNormalization", "SkipLayerNormalization", "EmbedLayerNormalization"}


def fuse_gelu(model: ir.Model) -> ir.Model:
    from onnxruntime.transformers.fusion_fastgelu import FusionFastGelu
    from onnxruntime.transformers.fusion_gelu import FusionGelu

    model.opset_imports.setdefault("com.microsoft", 1)
    return _without_weights(model, lambda proto: _apply(proto, FusionGelu, FusionFastGelu))


def fuse_layer_norm(model: ir.Model) -> ir.Model:
    from onnxruntime.transformers.fusion_layernorm import FusionLayerNormalization

    def fused(proto: onnx.ModelProto) -> onnx.ModelProto:
        if model.opset_imports[""] >= LAYER_NORM_OPSET:
            return _apply(proto, FusionLayerNormalization)
        trial = _apply(copy.deepcopy(proto), FusionLayerNormalization)
        if len(trial.graph.node) == len(proto.graph.node):
            return proto
        raised = onnx.version_converter.convert_version(proto, LAYER_NORM_OPSET)
        raised.ir_version = max(raised.ir_version, 8)
        return _apply(raised, FusionLayerNormalization)

    return _without_weights(model, fused)


def _apply(proto: onnx.ModelProto, *fusions: type) -> onnx.ModelProto:
    from onnxruntime.transformers.onnx_model import OnnxModel

    for fusion in fusions:
        fusion(OnnxModel(proto)).apply()
    return proto


def _without_weights(model: ir.Model, change: Callable[[onnx.ModelProto], onnx.ModelProto]) -> ir.Model:
    """Matrices pose as inputs meanwhile, so that a model of any size fits a protobuf."""
    weights = {}
    for name, value in list(model.graph.initializers.items()):
        tensor = value.const_value
        if tensor is not None and len(tensor.shape) > 1 and tensor.nbytes > files.SMALL_BYTES:
            del model.graph.initializers[name]
            weights[name], value.const_value = tensor, None
            value.type, value.shape = ir.TensorType(tensor.dtype), ir.Shape(tensor.shape.numpy())
            model.graph.inputs.append(value)
    proto = files.whole(model)
    inputs = [copy.deepcopy(value) for value in proto.graph.input]
    try:
        proto = change(proto)
        del proto.graph.input[:]  # the fusions drop the ones that are unused
        proto.graph.input.extend(inputs)
        changed = ir.from_proto(proto)
        changed.graph.sort()
    except MemoryError:
        raise
    except Exception as error:  # the fusions and the converter raise what they like on unusual graphs
        raise InputError(f"ONNX's tools fail on this graph: {error}", "Export it at opset 17.") from error
    for value in [value for value in changed.graph.inputs if value.name in weights]:
        changed.graph.inputs.remove(value)
        value.const_value = weights[name_of(value)]
        changed.graph.register_initializer(value)
    return changed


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
