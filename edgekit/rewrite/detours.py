"""Layers that change no value, placed where TIDL would compute the plain form wrongly."""

from functools import partial

import numpy as np
import onnx_ir as ir

from edgekit.graph.editor import Editor
from edgekit.graph.folding import batch_norm
from edgekit.graph.nodes import (
    RESHAPES,
    attribute,
    data,
    is_image,
    op_of,
    shape_of,
    variables,
)
from edgekit.targets import Sdk
from edgekit.tidl.layers import Kind
from edgekit.tidl.lowering import lower
from edgekit.tidl.offload.fusion import fusion_of
from edgekit.tidl.offload.placement import SEEN_SINCE
from edgekit.tidl.offload.plan import plan_offload
from edgekit.tidl.simulate.arithmetic import signs

_TURN = [0, 1, 3, 2]
_NAMED_FOR_16_BITS = ("Conv", "BatchNormalization", "Add", "Mul", "Relu", "Clip")


def turn_lone_planes(model: ir.Model, sdk: Sdk, denied: dict[str, str]) -> None:
    """TIDL transposes a Softmax's rows itself, and in one channel loses the name that asks for 16 bits."""
    editor = Editor(model)
    for node in [node for node in model.graph if op_of(node) == "Softmax" and node.name not in denied]:
        x, shape = data(node), shape_of(data(node))
        is_plane = len(shape) == 4 and shape[:2] == (1, 1) and attribute(node, "axis", -1) in (-1, 3)
        if is_plane and sdk.release >= SEEN_SINCE and op_of(x.producer()) in _NAMED_FOR_16_BITS:
            columns = editor.add("Softmax", editor.at(node).add("Transpose", x, perm=_TURN), axis=2)
            editor.replace(node.outputs[0], editor.add("Transpose", columns, perm=_TURN))
    editor.sweep()


def copy_padded_products(model: ir.Model, denied: dict[str, str]) -> None:
    """TIDL stores the product of two tensors without the padding that a window after it counts on."""
    editor = Editor(model)
    for node in [node for node in model.graph if op_of(node) == "MatMul" and node.name not in denied]:
        if len(variables(node)) == 2 and is_image(product := node.outputs[0]) and _is_padded(product, denied):
            ones = np.ones(shape_of(product)[1])
            editor.extend(product, partial(batch_norm, editor, gain=ones, offset=0 * ones))


def _is_padded(value: ir.Value, denied: dict[str, str]) -> bool:
    return any(
        _is_padded(reader.outputs[0], denied)
        if op_of(reader) in RESHAPES
        else any(attribute(reader, "pads", ()))
        or op_of(reader) in ("Resize", "ConvTranspose", "Pad", "MaxPool")
        for reader in value.consumers()
        if reader.name not in denied
    )


def sign_norm_inputs(model: ir.Model, sdk: Sdk, denied: dict[str, str]) -> None:
    """TIDL gives a norm's result the type of its input, which must therefore have room for both signs."""
    if not any(map(fusion_of, model.graph)):
        return
    editor, network = Editor(model), lower(model, plan_offload(model, sdk, denied), sdk)
    signed = signs(network)
    for layer in (k for k in network.layers if k.kind is Kind.NORM and not signed[k.inputs[0]]):
        x, ones = data(layer.node), np.ones(network.shape(layer.output)[1])
        editor.feed(layer.nodes, x, batch_norm(editor.at(layer.node), x, ones, 0 * ones))
