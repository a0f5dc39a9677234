"""Folding constants and shape arithmetic, in one pass that also infers every shape."""

import numpy as np
import onnx_ir as ir

from edgekit.bundle import Array
from edgekit.graph.editor import Editor
from edgekit.graph.inference import evaluate, infer_types
from edgekit.graph.nodes import (
    RESHAPES,
    attribute,
    constant,
    data,
    is_static,
    name_of,
    op_of,
    parameter,
    reads,
    shape_of,
    subgraphs_of,
)

_RANDOM = ("Random", "Bernoulli", "Multinomial")


def fold_constants(model: ir.Model) -> None:
    editor = Editor(model)
    for node in list(model.graph):
        infer_types(node, model.opset_imports)
        if (results := _results(node, model.opset_imports)) is not None:
            for value, result in zip(node.outputs, results, strict=True):
                editor.replace(value, editor.constant(result, f"{name_of(value)}/value"))
        elif _changes_nothing(node):
            editor.replace(node.outputs[0], data(node))
    editor.sweep()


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
