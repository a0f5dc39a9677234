"""Stating outright what an operator lets its author leave out, since older readers need it."""

import numpy as np
import onnx_ir as ir

from edgekit.bundle import Array
from edgekit.graph.editor import Editor
from edgekit.graph.nodes import attribute, data, is_static, name_of, op_of, operand, parameter, shape_of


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
