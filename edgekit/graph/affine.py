"""Folding BatchNorm, and any other per-channel scale and offset, into the layer before it."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from edgekit.bundle import Array
from edgekit.graph.editor import Editor
from edgekit.graph.nodes import (
    attribute,
    attributes,
    data,
    is_static,
    only_consumer,
    op_of,
    parameter,
    per_channel,
    shape_of,
    variables,
)

Affine = tuple[Array, Array]  # gain and offset, per channel


def affine_of(node: ir.Node) -> Affine | None:
    """The node as `gain * x + offset` along axis 1, if that is all it does."""
    op, operands = op_of(node), variables(node)
    if len(operands) != 1 or not is_static(operands[0]) or operands[0].dtype != ir.DataType.FLOAT:
        return None
    x_first = operands[0] is node.inputs[0]
    if op == "BatchNormalization" and x_first and len(node.outputs) == 1:
        gamma, beta, mean, variance = (parameter(node, k).astype(np.float64) for k in range(1, 5))
        gain = gamma / np.sqrt(variance + attribute(node, "epsilon", 1e-5))
        return gain, beta - mean * gain
    if op not in ("Add", "Sub", "Mul", "Div") or (other := parameter(node, int(x_first))) is None:
        return None
    values = per_channel(other.astype(np.float64), shape_of(operands[0]))
    if values is None or not np.isfinite(values).all():
        return None
    ones, zeros = np.ones_like(values), np.zeros_like(values)
    if op == "Div":
        return (1 / values, zeros) if x_first and (abs(values) > 1e-30).all() else None
    if op == "Sub":
        return (ones, -values) if x_first else (-ones, values)
    return (ones, values) if op == "Add" else (values, zeros)


def batch_norm(
    editor: Editor, value: ir.Value, gain: Array, offset: Array, bounds: Sequence[float] = ()
) -> ir.Value:
    """With a Clip to any `bounds`. Rows become images for it, since TIDL finds no channels in them."""
    if len(shape := shape_of(value)) == 2:
        image = editor.add("Reshape", value, (*shape, 1, 1))
        return editor.add("Reshape", batch_norm(editor, image, gain, offset, bounds), shape)
    parts = (np.asarray(part, np.float32) for part in (gain, offset, 0 * gain, 0 * gain + 1))
    scaled = editor.add("BatchNormalization", value, *parts, epsilon=0.0)
    return editor.add("Clip", scaled, *(np.array(edge, np.float32) for edge in bounds)) if bounds else scaled


def fold_affine(model: ir.Model) -> None:
    editor = Editor(model)
    for node in list(model.graph):
        if (affine := affine_of(node)) is None:
            continue
        source = variables(node)[0]
        producer = source.producer()
        if producer is None or only_consumer(source) is not node:
            continue
        if (folded := _absorb(editor.at(node), producer, *affine)) is not None:
            _take_over(folded, producer)
            editor.replace(node.outputs[0], folded)
    editor.sweep()


def _absorb(editor: Editor, producer: ir.Node, gain: Array, offset: Array) -> ir.Value | None:
    op = op_of(producer)
    if (earlier := affine_of(producer)) is not None and len(shape_of(producer.outputs[0])) == 4:
        return batch_norm(editor, variables(producer)[0], earlier[0] * gain, earlier[1] * gain + offset)
    if op not in ("Conv", "ConvTranspose", "Gemm") or variables(producer) != [producer.inputs[0]]:
        return None
    weights, settings = parameter(producer, 1), attributes(producer)
    bias = per_channel(parameter(producer, 2, np.zeros(1)), (1, len(gain)))
    if bias is None:
        return None
    if op == "ConvTranspose":
        groups = settings.get("group", 1)
        grouped = weights.reshape(groups, len(weights) // groups, weights.shape[1], -1)
        weights = (grouped * gain.astype(np.float32).reshape(groups, 1, -1, 1)).reshape(weights.shape)
    elif op == "Gemm" and not settings.get("transB"):
        weights = weights * gain.astype(np.float32)
    else:
        weights = weights * gain.astype(np.float32).reshape(-1, *[1] * (weights.ndim - 1))
    bias = bias * settings.pop("beta", 1.0) * gain + offset
    return editor.add(op, data(producer), weights, bias.astype(np.float32), **settings)


def _take_over(folded: ir.Value, producer: ir.Node) -> None:
    """The folded layer is still the one that the user knows by name."""
    node = folded.producer()
    assert node is not None
    node.name, producer.name = producer.name, node.name
