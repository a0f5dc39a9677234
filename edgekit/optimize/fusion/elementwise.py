"""Gelu and LayerNorm, through onnxruntime's fusions."""

import copy
from collections.abc import Callable

import onnx
import onnx_ir as ir

from edgekit.errors import InputError
from edgekit.graph.nodes import name_of
from edgekit.optimize import files

LAYER_NORM_OPSET = 17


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
