"""One session for all of a search's trials, as loading a model takes far longer than running it."""

from collections.abc import Collection, Mapping

import numpy as np
import onnx_ir as ir

from edgekit.bundle import Feed
from edgekit.graph.nodes import data, name_of
from edgekit.optimize.fp16.editing import Names, cast, replace_output
from edgekit.optimize.fp16.operands import FLOAT, HALF, Operands, is_lookup
from edgekit.optimize.running import session_of


class Switchboard:
    """A float32 model with an input for each node, which makes it round what it reads and writes."""

    def __init__(self, model: ir.Model, operands: Mapping[str, Operands]) -> None:
        """`model` is used up."""
        self._names, self._switches = Names(model), {}
        for graph in list(model.graphs()):
            for node in [node for node in graph if node.name in operands]:
                switch = ir.val(self._names.fresh(f"{node.name}_in_fp16"), ir.DataType.BOOL, [])
                model.graph.inputs.append(switch)
                self._switches[name_of(node)] = name_of(switch)
                self._wire(graph, node, operands[name_of(node)], switch)
        self._session = session_of(model)

    def run(self, halved: Collection[str], frame: Feed) -> Feed:
        switches = {switch: np.array(node in halved) for node, switch in self._switches.items()}
        return self._session.run({**frame, **switches})

    def _wire(self, graph: ir.Graph, node: ir.Node, operands: Operands, switch: ir.Value) -> None:
        if operands.inputs and not is_lookup(node):
            positions = sorted(operands.inputs)
            gate = self._gate(switch, [data(node, index) for index in positions])
            graph.insert_before(node, gate)
            for index, value in zip(positions, gate.outputs, strict=True):
                node.replace_input_with(index, value)
        for value in (node.outputs[index] for index in sorted(operands.outputs) if node.outputs[index].name):
            readers, gate = list(value.uses()), self._gate(switch, [value])
            graph.insert_after(node, gate)
            [gated] = gate.outputs
            value.name, gated.name = gated.name, value.name
            for reader, index in readers:
                reader.replace_input_with(index, gated)
            replace_output(graph, value, gated)

    def _gate(self, switch: ir.Value, values: list[ir.Value]) -> ir.Node:
        fresh = self._names.fresh
        down = [cast(value, HALF, fresh(f"{value.name}_down")) for value in values]
        up = [cast(node.outputs[0], FLOAT, fresh(f"{node.name}_up")) for node in down]
        same = [cast(value, FLOAT, fresh(f"{value.name}_same")) for value in values]
        branches = {
            name: ir.Graph([], [node.outputs[0] for node in last], nodes=[*first, *last], name=name)
            for name, first, last in (("then_branch", down, up), ("else_branch", [], same))
        }
        results = [ir.val(fresh(f"{value.name}_gated"), FLOAT, value.shape) for value in values]
        return ir.node("If", [switch], branches, outputs=results, name=results[0].name)
