"""Writing layers back into the model that TIDL will get."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from edgekit.graph.editor import Editor
from edgekit.graph.nodes import attribute, name_of, op_of, shape_of
from edgekit.quantize.channels import has_weights
from edgekit.tensors import Array
from edgekit.tidl.layers import Kind, Layer, Network


def matrix_of(layer: Layer) -> Array:
    """A layer's weights as [groups, outputs, inputs, taps]."""
    weights = layer.weights
    assert weights is not None
    if layer.kind is Kind.SCALE:
        return weights.reshape(-1, 1, 1, 1)
    if weights.ndim == 2:
        return (weights if attribute(layer.node, "transB") else weights.T)[None, :, :, None]
    groups = attribute(layer.node, "group", 1)
    grouped = weights.reshape(groups, len(weights) // groups, weights.shape[1], -1)
    return grouped.swapaxes(1, 2) if layer.op == "ConvTranspose" else grouped


def with_matrix(layer: Layer, matrix: Array, bias: Array | None) -> Layer:
    assert layer.weights is not None
    is_turned = layer.op in ("ConvTranspose", "Gemm", "MatMul") and not attribute(layer.node, "transB")
    stored = (matrix.swapaxes(1, 2) if is_turned else matrix).reshape(layer.weights.shape)
    return replace(
        layer,
        weights=np.ascontiguousarray(stored, np.float32),
        bias=None if bias is None else bias.reshape(-1).astype(np.float32),
    )


def store(editor: Editor, layer: Layer) -> None:
    """Put a layer's parameters and bounds into its nodes."""

    def put(node: ir.Node, index: int, values: Array | float, label: str) -> None:
        node.resize_inputs(max(len(node.inputs), index + 1))
        node.replace_input_with(
            index, editor.constant(np.asarray(values, np.float32), f"{name_of(node)}/{label}")
        )

    if layer.weights is not None and has_weights(layer):
        put(layer.node, 1, layer.weights, "weights")
        if layer.bias is not None:
            put(layer.node, 2, layer.bias, "bias")
        if layer.kind is Kind.SCALE:
            put(layer.node, 3, np.zeros_like(layer.weights), "mean")
            put(layer.node, 4, np.ones_like(layer.weights), "variance")
            layer.node.attributes.add(ir.AttrFloat32("epsilon", 0.0))
    elif layer.weights is not None and layer.has_stored_operand:
        put(layer.node, 1, layer.weights, "operand")
    elif layer.weights is not None and layer.op == "PRelu":
        put(
            layer.node,
            1,
            layer.weights.reshape(-1, *[1] * (len(shape_of(layer.node.outputs[0])) - 2)),
            "slope",
        )
    elif layer.weights is not None and layer.op == "LeakyRelu":
        layer.node.attributes.add(ir.AttrFloat32("alpha", layer.weights.item()))
    for node in layer.nodes:
        if op_of(node) == "Clip" and math.isfinite(layer.bounds[1]):
            put(node, 1, layer.bounds[0], "min")
            put(node, 2, layer.bounds[1], "max")


def rescale(network: Network, scales: Mapping[str, Array]) -> None:
    """Edit the model so that each tensor is divided by its scales."""
    editor = Editor(network.model)
    for layer in filter(has_weights, network.layers):
        before, after = scales[layer.inputs[0]], scales[layer.output]
        if (before != 1).any() or (after != 1).any():
            matrix = matrix_of(layer)
            factor = before.reshape(len(matrix), 1, -1, 1) / after.reshape(len(matrix), -1, 1, 1)
            bias = None if layer.bias is None else layer.bias / after
            store(editor, with_matrix(layer, matrix * factor.astype(np.float32), bias))
    editor.sweep()
