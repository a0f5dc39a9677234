"""Removing work that need not run: constants, BatchNorm after a layer, and what is computed twice.

onnxruntime merges such nodes when an application leaves its optimizations on, and TIDL's artifacts would
then index the wrong ones.
"""

from collections.abc import Collection, Hashable, Sequence

import numpy as np
import onnx_ir as ir

from edgekit.errors import InputError
from edgekit.graph.editor import Editor
from edgekit.graph.inference import evaluate, infer_types
from edgekit.graph.nodes import (
    RESHAPES,
    attribute,
    attributes,
    constant,
    data,
    is_static,
    name_of,
    only_consumer,
    op_of,
    parameter,
    per_channel,
    reads,
    shape_of,
    size_of,
    subgraphs_of,
    variables,
)
from edgekit.tensors import Array

MAX_VALUES = 1 << 28  # in one tensor
_RANDOM = ("Random", "Bernoulli", "Multinomial")
Affine = tuple[Array, Array]  # gain and offset, per channel
_IMPURE = ("Random", "Multinomial", "Bernoulli", "Dropout")
_OPAQUE = (ir.AttributeType.GRAPH, ir.AttributeType.TENSOR)
_SMALL = 64  # elements of a constant that is compared by value


def fold_constants(model: ir.Model) -> None:
    editor = Editor(model)
    for node in list(model.graph):
        infer_types(node, model.opset_imports)
        _check_size(node)
        if (results := _results(node, model.opset_imports)) is not None:
            for value, result in zip(node.outputs, results, strict=True):
                editor.replace(value, editor.constant(result, f"{name_of(value)}/value"))
        elif _changes_nothing(node):
            editor.replace(node.outputs[0], data(node))
    editor.sweep()


def _check_size(node: ir.Node) -> None:
    for value in (value for value in node.outputs if is_static(value) and size_of(value) > MAX_VALUES):
        raise InputError(
            f"Tensor {value.name!r} of shape {list(shape_of(value))} holds more than {MAX_VALUES:,} values.",
            "Give a smaller input size with --shape, or export the model at one.",
        )


def _results(node: ir.Node, opsets: dict[str, int]) -> list[Array] | None:
    op = op_of(node)
    if op == "Constant" and "value" in node.attributes:
        return [attribute(node, "value").numpy()]
    if op in ("Shape", "Size") and is_static(data(node)):
        sizes = np.array(shape_of(data(node)), np.int64)[attribute(node, "start") : attribute(node, "end")]
        return [sizes if op == "Shape" else np.array(sizes.prod())]
    if op == "Identity" and (values := constant(data(node))) is not None:
        return [values]
    foldable = (
        all(value.const_value is not None for value in reads(node))
        and all(value.name and isinstance(value.type, ir.TensorType) for value in node.outputs)
        and not op.startswith(_RANDOM)
        and not any(subgraphs_of(node))
    )
    return evaluate(node, opsets) if foldable else None


def _changes_nothing(node: ir.Node) -> bool:
    op = op_of(node)
    if op == "Dropout":
        return not parameter(node, 2, False) and not any(mask.uses() for mask in node.outputs[1:])
    if op == "Cast":
        return data(node).dtype == node.outputs[0].dtype is not None
    if op in RESHAPES or op == "Expand":
        return is_static(data(node)) and shape_of(data(node)) == shape_of(node.outputs[0])
    if op == "Pad":
        return not np.any(parameter(node, 1, 1))
    return op == "Identity" or (op == "Concat" and len(node.inputs) == 1)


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
        if (folded := absorb(editor.at(node), producer, *affine)) is not None:
            _take_over(folded, producer)
            editor.replace(node.outputs[0], folded)
    editor.sweep()


def absorb(editor: Editor, producer: ir.Node, gain: Array, offset: Array) -> ir.Value | None:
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


def merge_repeats(model: ir.Model, spared: Collection[str]) -> None:
    first: dict[Hashable, ir.Node] = {}
    for node in [node for node in model.graph if _is_pure(node) and node.name not in spared]:
        settings = repr(sorted(attributes(node).items()))
        key = (op_of(node), settings, len(node.outputs), *map(_identity, node.inputs))
        if (earlier := first.setdefault(key, node)) is node:
            continue
        if not _gives_an_output(node):
            _redirect(earlier, node)
        elif not _gives_an_output(earlier):  # the output's twin moves up, and the graph is read anew
            model.graph.insert_before(earlier, node)
            _redirect(node, earlier)
            model.graph.remove(earlier, safe=True)
            merge_repeats(model, spared)
            break
    Editor(model).sweep()


def _gives_an_output(node: ir.Node) -> bool:
    return any(value.is_graph_output() for value in node.outputs)


def _redirect(kept: ir.Node, repeat: ir.Node) -> None:
    for old, new in zip(repeat.outputs, kept.outputs, strict=True):
        old.replace_all_uses_with(new)


def _is_pure(node: ir.Node) -> bool:
    is_plain = all(item.type not in _OPAQUE for item in node.attributes.values())
    return is_plain and not node.domain and not node.op_type.startswith(_IMPURE)


def _identity(value: ir.Value | None) -> Hashable:
    values = constant(value)
    if values is None or values.size > _SMALL:
        return value
    return values.dtype.str, values.shape, values.tobytes()
