"""Computing once what a graph computes twice.

onnxruntime merges such nodes when an application leaves its optimizations on, and TIDL's artifacts would
then index the wrong ones.
"""

from collections.abc import Collection, Hashable

import onnx_ir as ir

from edgekit.graph.editor import Editor
from edgekit.graph.nodes import attributes, constant, op_of

_PURE = frozenset(
    (
        "Add",
        "Cast",
        "Concat",
        "Div",
        "Exp",
        "Gather",
        "Mul",
        "Reshape",
        "Sigmoid",
        "Slice",
        "Sub",
        "Transpose",
    )
)
_SMALL = 64  # elements of a constant that is compared by value


def merge_repeats(model: ir.Model, spared: Collection[str]) -> None:
    first: dict[Hashable, ir.Node] = {}
    for node in model.graph:
        if op_of(node) in _PURE and node.name not in spared and not node.outputs[0].is_graph_output():
            key = (op_of(node), repr(attributes(node)), *map(_identity, node.inputs))
            if (earlier := first.setdefault(key, node)) is not node:
                node.outputs[0].replace_all_uses_with(earlier.outputs[0])
    Editor(model).sweep()


def _identity(value: ir.Value | None) -> Hashable:
    values = constant(value)
    if values is None or values.size > _SMALL:
        return value
    return values.dtype.str, values.shape, values.tobytes()
