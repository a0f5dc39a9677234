"""From the user's graph to a plain one: static shapes, no folded work left, an opset the SDK reads."""

from contextlib import suppress

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass, NameFixPass

from edgekit.errors import InputError
from edgekit.frontend.opset import lower_opset, raise_opset
from edgekit.graph.editor import Editor
from edgekit.graph.folding import fold_affine, fold_constants
from edgekit.graph.nodes import (
    attribute,
    constant,
    data,
    is_static,
    listable,
    name_of,
    op_of,
    operand,
    parameter,
    shape_of,
)
from edgekit.targets import Sdk
from edgekit.tensors import Array

WINDOWED = ("Conv", "ConvTranspose", "MaxPool", "AveragePool")
_WEIGHTED = ("Conv", "ConvTranspose", "Gemm", "MatMul", "BatchNormalization", "PRelu")
_NORMALISING = ("LayerNormalization", "InstanceNormalization", "Sqrt")
_OPSET_FOR_NORMS = 17  # TIDL reads the axes of their means only as an attribute
_DECAYED = 1e-18
_PREFERRED_OPSET = 18  # at 19, onnxruntime 1.15 cannot load the QuantizeLinear nodes of sim.onnx


def clean(model: ir.Model, sdk: Sdk) -> ir.Model:
    """A cleaned copy. It shares the original's weights."""
    model = model.clone()
    if model.functions:
        InlinePass()(model)
    _name_nodes(model)
    model = raise_opset(model)
    NameFixPass()(model)
    _name_nodes(model)
    _compute_stored_outputs(model)
    fold_constants(model)
    _refuse_broken_weights(model)
    spell_out_operands(model)
    lower_opset(model, sdk.max_opset)
    with suppress(InputError):
        lower_opset(model, _PREFERRED_OPSET)
    if any(op_of(node) in _NORMALISING for node in model.graph):
        with suppress(InputError):
            lower_opset(model, _OPSET_FOR_NORMS)
    _make_room_for_hard_swish(model, sdk)
    fold_affine(model)
    _flush_decayed_weights(model)
    for node in model.graph:
        if op_of(node) in WINDOWED and is_static(data(node)) and is_static(node.outputs[0]):
            _spell_out_window(node)
    used = {node.domain for node in model.graph.all_nodes()} | {""}
    for domain in model.opset_imports.keys() - used:
        del model.opset_imports[domain]
    model.ir_version = sdk.max_ir_version
    return model


def _make_room_for_hard_swish(model: ir.Model, sdk: Sdk) -> None:
    """Opset 14 adds it, and changes the meaning of nothing but a BatchNormalization in training."""
    ops = {op_of(node) for node in model.graph}
    is_training = any(
        op_of(n) == "BatchNormalization" and len(n.outputs) > 1 for n in model.graph.all_nodes()
    )
    may_spell_it = "Mul" in ops and not ops.isdisjoint(("Clip", "HardSigmoid"))
    if may_spell_it and not is_training and model.opset_imports[""] == 13 < sdk.max_opset:
        model.opset_imports[""] = 14


def _name_nodes(model: ir.Model) -> None:
    """TIDL's deny list needs a name for each node."""
    editor, seen = Editor(model), set()
    for node in model.graph:
        wanted = listable(node.name or f"{node.op_type}_{name_of(node.outputs[0])}")
        if wanted != node.name or wanted in seen:
            node.name = editor.fresh(wanted)
        seen.add(name_of(node))


def _compute_stored_outputs(model: ir.Model) -> None:
    """Later passes expect a node behind each output that is not an input."""
    editor = Editor(model)
    for index, value in enumerate(model.graph.outputs):
        if (values := constant(value)) is not None:
            name, copy = name_of(value), editor.add("Identity", values)
            model.graph.outputs[index] = copy
            value.name = editor.fresh(f"{name}/stored")
            copy.name = name


def _refuse_broken_weights(model: ir.Model) -> None:
    for node in model.graph:
        if op_of(node) in _WEIGHTED:
            for values in map(constant, node.inputs):
                if values is not None and not np.isfinite(values).all():
                    raise InputError(
                        f"The weights of {node.op_type} {node.name!r} hold NaN or infinity.",
                        "Export the model from a checkpoint whose training had not diverged.",
                    )


def _flush_decayed_weights(model: ir.Model) -> None:
    """Weight decay leaves unused weights near 1e-40, where float arithmetic is many times slower."""
    for value in model.graph.initializers.values():
        values = constant(value)
        is_weight = all(op_of(node) in (*_WEIGHTED, "Mul") for node in value.consumers())
        if values is not None and values.dtype == np.float32 and is_weight:
            decayed = abs(values) < _DECAYED
            if values[decayed].any():
                value.const_value = ir.tensor(np.where(decayed, np.float32(0), values), name=value.name)


def _spell_out_window(node: ir.Node) -> None:
    """State kernel, strides and pads outright, so that no later pass has to work them out."""
    before, after = shape_of(data(node))[2:], shape_of(node.outputs[0])[2:]
    rank = len(before)
    kernel = attribute(node, "kernel_shape") or shape_of(data(node, 1))[2:]
    strides, dilations = (attribute(node, name, [1] * rank) for name in ("strides", "dilations"))
    pads, mode = attribute(node, "pads", [0] * 2 * rank), attribute(node, "auto_pad", "NOTSET")
    if mode.startswith("SAME") or "output_shape" in node.attributes:
        spans = (np.array(kernel) - 1) * dilations + 1 + attribute(node, "output_padding", 0)
        dense, sparse = (after, before) if op_of(node) == "ConvTranspose" else (before, after)
        total = (np.array(sparse) - 1) * strides + spans - dense
        if (total < 0).any() and op_of(node) == "ConvTranspose":
            return
        total = total.clip(0)
        first = total // 2 if mode == "SAME_UPPER" else total - total // 2
        pads = [*first.tolist(), *(total - first).tolist()]
    for name in ("auto_pad", "output_shape"):
        node.attributes.pop(name, None)
    for name, values in (("kernel_shape", kernel), ("strides", strides), ("pads", pads)):
        node.attributes.add(ir.AttrInt64s(name, values))


def spell_out_operands(model: ir.Model) -> None:
    editor = Editor(model)
    for node in model.graph:
        if (spell := _SPELLERS.get(op_of(node))) and is_static(data(node)):
            for index, values in spell(node).items():
                node.resize_inputs(max(len(node.inputs), index + 1))
                node.replace_input_with(index, editor.constant(values, f"{name_of(node)}/{index}"))
    editor.sweep()


def _resize(node: ir.Node) -> dict[int, Array]:
    axes, shape = attribute(node, "axes"), shape_of(data(node))
    if axes is None or attribute(node, "keep_aspect_ratio_policy", "stretch") != "stretch":
        return {}
    for index, whole in ((2, np.ones(len(shape), np.float32)), (3, np.array(shape, np.int64))):
        if len(stated := parameter(node, index, ())) and not np.size(parameter(node, 1, ())):
            whole[axes] = stated
            del node.attributes["axes"]
            return {index: whole}
    return {}


def _pad(node: ir.Node) -> dict[int, Array]:
    pads, axes = parameter(node, 1), parameter(node, 3)
    if pads is None or axes is None:
        return {}
    whole = np.zeros((2, len(shape_of(data(node)))), np.int64)
    whole[:, axes] = pads.reshape(2, -1)
    node.resize_inputs(3 if operand(node, 2) else 2)
    return {1: whole.reshape(-1)}


def _layer_norm(node: ir.Node) -> dict[int, Array]:
    """Without a bias, onnxruntime 1.15 aborts while it loads sim.onnx."""
    gain = parameter(node, 1)
    return {2: np.zeros_like(gain)} if gain is not None and operand(node, 2) is None else {}


_SPELLERS = {"Resize": _resize, "Pad": _pad, "LayerNormalization": _layer_norm}
