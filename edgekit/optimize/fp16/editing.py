"""Small edits that work in If and Loop bodies too."""

from collections.abc import Iterator

import onnx_ir as ir


class Names:
    """Names that no node or value has, in any scope."""

    def __init__(self, model: ir.Model) -> None:
        self._taken = {item.name for graph in model.graphs() for item in (*graph, *values_of(graph))}

    def fresh(self, stem: str) -> str:
        name, number = stem, 0
        while name in self._taken:
            number += 1
            name = f"{stem}_{number}"
        self._taken.add(name)
        return name


def values_of(graph: ir.Graph) -> Iterator[ir.Value]:
    """Those that the graph itself defines, without its bodies'."""
    yield from graph.inputs
    yield from graph.initializers.values()
    yield from (value for node in graph for value in node.outputs if value.name)


def define(graph: ir.Graph, source: ir.Value, nodes: list[ir.Node]) -> None:
    """Place nodes that read `source` as early as they can stand."""
    if (producer := source.producer()) is not None:
        graph.insert_after(producer, nodes)
    elif len(graph):
        graph.insert_before(graph[0], nodes)
    else:
        graph.extend(nodes)


def cast(value: ir.Value, dtype: ir.DataType, name: str) -> ir.Node:
    result = ir.Value(name=name, type=ir.TensorType(dtype), shape=value.shape)
    return ir.Node("", "Cast", [value], [ir.AttrInt64("to", int(dtype))], outputs=[result], name=name)


def replace_output(graph: ir.Graph, old: ir.Value, new: ir.Value) -> None:
    for index, output in enumerate(graph.outputs):
        if output is old:
            graph.outputs[index] = new
