"""Editing a graph in place, with every shape kept known and every name unique."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from edgekit.graph.inference import infer_types
from edgekit.graph.nodes import name_of, reads
from edgekit.tensors import Array

Operand = ir.Value | Array | Sequence[int] | None


class Editor:
    def __init__(self, model: ir.Model) -> None:
        self.graph = model.graph
        self.opset = model.opset_imports[""]
        self._opsets = model.opset_imports
        self._taken = {name for g in model.graphs() for name in (*map(name_of, g.inputs), *g.initializers)}
        for node in self.graph.all_nodes():
            self._taken.update([name_of(node), *map(name_of, node.outputs)])
        self._anchor: ir.Node | None = None
        self._stem = ""
        self.added: list[ir.Node] = []

    def at(self, node: ir.Node | None, stem: str = "") -> "Editor":
        """New nodes go before `node` and are named after `stem` or it; with None they go last."""
        self._anchor, self._stem = node, stem if stem or node is None else name_of(node)
        return self

    def fresh(self, wanted: str) -> str:
        name, count = wanted, 1
        while name in self._taken or name in self.graph.initializers:  # another editor may have added it
            count += 1
            name = f"{wanted}_{count}"
        self._taken.add(name)
        return name

    def constant(self, values: Array, name: str) -> ir.Value:
        tensor = ir.tensor(np.asarray(values, order="C"), name=self.fresh(name))
        value = ir.Value(name=tensor.name, shape=ir.Shape(values.shape), type=ir.TensorType(tensor.dtype))
        value.const_value = tensor
        self.graph.register_initializer(value)
        return value

    def add(self, op: str, *operands: Operand, **attributes: Any) -> ir.Value:
        """Add a node. Lists become int64 constants, and arrays keep their type."""
        return self.add_many(op, 1, *operands, **attributes)[0]

    def add_many(self, op: str, count: int, *operands: Operand, **attributes: Any) -> list[ir.Value]:
        """Add a node with `count` outputs."""
        stem = self.fresh(f"{self._stem}/{op}" if self._stem else op)
        inputs = [
            item
            if item is None or isinstance(item, ir.Value)
            else self.constant(
                item if isinstance(item, np.ndarray) else np.array(item, np.int64), f"{stem}/{k}"
            )
            for k, item in enumerate(operands)
        ]
        while inputs and inputs[-1] is None:
            inputs.pop()
        outputs = [ir.Value(name=self.fresh(f"{stem}/out")) for _ in range(count)]
        node = ir.node(op, inputs, attributes, name=stem, outputs=outputs)
        if self._anchor is None:
            self.graph.append(node)
        else:
            self.graph.insert_before(self._anchor, node)
        self.added.append(node)
        infer_types(node, self._opsets)
        return outputs

    def replace(self, old: ir.Value, new: ir.Value) -> None:
        """Let `new` stand for `old`, under the user's name for it wherever that is possible."""
        is_spoken_for = new.producer() is None or new.is_graph_output()
        if is_spoken_for and old.is_graph_output():
            new, is_spoken_for = self.at(old.producer()).add("Identity", new), False
        if not is_spoken_for and (old.is_graph_output() or not new.uses()):
            new.name, old.name = old.name, self.fresh(f"{old.name}/replaced")
        old.replace_all_uses_with(new, replace_graph_outputs=True)

    def feed(self, readers: Iterable[ir.Node], old: ir.Value, new: ir.Value) -> None:
        """Let only these readers take `new` for `old`."""
        for node in readers:
            for index in (index for index, value in enumerate(node.inputs) if value is old):
                node.replace_input_with(index, new)

    def extend(self, value: ir.Value, build: Callable[[ir.Value], ir.Value]) -> None:
        """Put new nodes between a computed value and all its readers. The last one takes its name."""
        producer, uses = value.producer(), tuple(value.uses())
        assert producer is not None
        nodes = list(self.graph)
        after = nodes.index(producer) + 1
        self._anchor, self._stem = nodes[after] if after < len(nodes) else None, name_of(producer)
        new = build(value)
        new.name, value.name = value.name, self.fresh(f"{value.name}/inner")
        for node, index in uses:
            node.replace_input_with(index, new)
        self.graph.outputs[:] = [new if output is value else output for output in self.graph.outputs]

    def sweep(self) -> None:
        """Remove the nodes and constants that no output depends on."""
        needed = set(self.graph.outputs)
        for node in reversed(list(self.graph)):
            if needed.isdisjoint(node.outputs):
                for index in range(len(node.inputs)):
                    node.replace_input_with(index, None)
                self.graph.remove(node)
            else:
                needed.update(reads(node))
        for name, value in list(self.graph.initializers.items()):
            if value not in needed:
                del self.graph.initializers[name]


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
