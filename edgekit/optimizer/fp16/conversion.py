"""Writing a float32 model with a chosen set of its nodes in fp16."""

from collections.abc import Collection

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common as passes

from edgekit.graph.editor import Editor, cast, define, replace_output, values_of
from edgekit.graph.nodes import name_of
from edgekit.optimizer.fp16.operands import FLOAT, HALF, TAKE_EITHER, annotate, is_float, retype, switchable

_SMALL = 1024  # elements of a constant that is worth storing in both types


def prepared(model: ir.Model) -> ir.Model:
    """A copy whose nodes have unique names, whose values have types, and whose constants are stored."""
    model = model.clone()
    model.ir_version = max(model.ir_version, 4)  # before that, every weight had to be an input
    passes.InlinePass()(model)
    passes.RemoveInitializersFromInputsPass()(model)
    passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    passes.TopologicalSortPass()(model)
    editor, seen = Editor(model), set()
    for node in model.graph.all_nodes():
        if not node.name or node.name in seen:
            node.name = editor.fresh(node.name or node.op_type)
        seen.add(node.name)
    annotate(model.graph, model.opset_imports)
    return model


class Converter:
    """Converts one prepared model any number of times, and rounds each weight only once."""

    def __init__(self, model: ir.Model, *, half_io: bool = False) -> None:
        self.model, self._half_io = model, half_io
        found = {name_of(node): switchable(node, model.opset_imports) for node in model.graph.all_nodes()}
        self.operands = {name: operands for name, operands in found.items() if operands is not None}
        self._rounded: dict[int, ir.TensorProtocol] = {}

    def convert(self, halved: Collection[str]) -> ir.Model:
        """A copy with the named nodes in fp16. Values enter and leave If and Loop bodies as float32."""
        model = self.model.clone()
        floats = [(graph, value) for graph in model.graphs() for value in values_of(graph) if is_float(value)]
        wanted: set[tuple[ir.Node, int]] = set()
        for node in model.graph.all_nodes():
            if name_of(node) in halved:
                operands = self.operands[name_of(node)]
                wanted.update((node, index) for index in operands.inputs)
                for index in operands.outputs:
                    retype(node.outputs[index], HALF)
                if node.op_type == "Cast" and operands.outputs:
                    node.attributes["to"] = ir.AttrInt64("to", HALF)
        if self._half_io:
            for value in filter(is_float, model.graph.inputs):
                retype(value, HALF)
        editor = Editor(model)
        for graph, value in floats:
            self._serve(graph, value, wanted, editor, half_output=self._half_io and graph is model.graph)
        return model

    def _serve(
        self,
        graph: ir.Graph,
        value: ir.Value,
        wanted: set[tuple[ir.Node, int]],
        editor: Editor,
        *,
        half_output: bool,
    ) -> None:
        """Give each reader of a value the type that it now needs."""
        is_half, name = value.dtype == HALF, name_of(value)
        uses = [use for use in value.uses() if use.node.op_type not in TAKE_EITHER]
        readers = [use for use in uses if (use in wanted) != is_half]
        leaves = value.is_graph_output() and half_output != is_half
        if not readers and not leaves:
            return
        stored = None if value.is_graph_output() else value.const_value
        if stored is not None and len(readers) == len(uses):
            value.const_value = self._round(stored)
            retype(value, HALF)
            return
        other_name = editor.fresh(f"{name}_{'fp32' if is_half else 'fp16'}")
        if stored is not None and stored.size <= _SMALL:
            other = ir.Value(name=other_name, const_value=ir.tensor(self._round(stored).numpy()))
            other.type, other.shape = ir.TensorType(HALF), value.shape
            graph.register_initializer(other)
        else:
            node = cast(value, FLOAT if is_half else HALF, other_name)
            define(graph, value, [node])
            other = node.outputs[0]
        for reader, index in readers:
            reader.replace_input_with(index, other)
        if leaves:
            value.name, other.name = editor.fresh(f"{name}_{'fp16' if is_half else 'fp32'}"), name
            replace_output(graph, value, other)

    def _round(self, tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        if id(tensor) not in self._rounded:
            with np.errstate(over="ignore"):
                values = tensor.numpy().astype(np.float16)
            self._rounded[id(tensor)] = ir.Tensor(values, name=tensor.name)
        return self._rounded[id(tensor)]
