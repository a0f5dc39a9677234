"""Computing once what a graph computes twice.

onnxruntime merges such nodes when an application leaves its optimizations on, and TIDL's artifacts would
then index the wrong ones.
"""

from collections.abc import Collection, Hashable

import onnx_ir as ir

from edgekit.graph.editor import Editor
from edgekit.graph.nodes import attributes, constant, op_of

_RANDOM = ("Random", "Multinomial", "Bernoulli", "Dropout")
_OPAQUE = (ir.AttributeType.GRAPH, ir.AttributeType.TENSOR)
_SMALL = 64  # elements of a constant that is compared by value


def merge_repeats(model: ir.Model, spared: Collection[str]) -> None:
    first: dict[Hashable, ir.Node] = {}
    for node in [node for node in model.graph if _is_pure(node) and node.name not in spared]:
        settings = repr(sorted(attributes(node).items()))
        key = (op_of(node), settings, len(node.outputs), *map(_identity, node.inputs))
        if (earlier := first.setdefault(key, node)) is node:
            continue
        if not _gives_an_output(node):
            _take_over(earlier, node)
        elif not _gives_an_output(earlier):  # the output's twin moves up, and the graph is read anew
            model.graph.insert_before(earlier, node)
            _take_over(node, earlier)
            model.graph.remove(earlier, safe=True)
            merge_repeats(model, spared)
            break
    Editor(model).sweep()


def _gives_an_output(node: ir.Node) -> bool:
    return any(value.is_graph_output() for value in node.outputs)


def _take_over(kept: ir.Node, repeat: ir.Node) -> None:
    for old, new in zip(repeat.outputs, kept.outputs, strict=True):
        old.replace_all_uses_with(new)


def _is_pure(node: ir.Node) -> bool:
    is_plain = all(item.type not in _OPAQUE for item in node.attributes.values())
    return is_plain and not node.domain and not node.op_type.startswith(_RANDOM)


def _identity(value: ir.Value | None) -> Hashable:
    values = constant(value)
    if values is None or values.size > _SMALL:
        return value
    return values.dtype.str, values.shape, values.tobytes()
