"""The largest magnitude of every float32 value, also in If and Loop bodies, reduced inside the graph."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import onnx_ir as ir

from edgekit.bundle import Feed
from edgekit.graph.nodes import name_of, op_of, subgraphs_of
from edgekit.optimize.fp16.editing import Names, define, values_of
from edgekit.optimize.fp16.operands import FLOAT, is_float
from edgekit.optimize.running import session_of


def peaks(model: ir.Model, frames: Iterable[Feed]) -> dict[ir.Value, float]:
    """Constants are left out, and a body that never runs gives 0."""
    probed = model.clone()
    originals = dict(zip(_values(probed), _values(model), strict=True))
    probes = _Probes(probed).of(probed.graph)
    if not probes:
        return {}
    probed.graph.outputs[:] = list(probes.values())
    session, found = session_of(probed), np.zeros(len(probes))
    for frame in frames:
        results = session.run(frame)
        found = np.fmax(found, [results[name_of(probe)].max(initial=0) for probe in probes.values()])
    return {originals[value]: float(peak) for value, peak in zip(probes, found, strict=True)}


def _values(model: ir.Model) -> list[ir.Value]:
    return [value for graph in model.graphs() for value in values_of(graph)]


class _Probes:
    def __init__(self, model: ir.Model) -> None:
        self._names = Names(model)

    def of(self, graph: ir.Graph) -> dict[ir.Value, ir.Value]:
        """For each value in or below `graph`, a scalar in `graph` that holds its peak."""
        sources = {v: v for v in values_of(graph) if is_float(v) and v.const_value is None}
        for node in list(graph):
            if op_of(node) in ("If", "Loop"):
                sources |= self._lifted(node)
        return {value: self._peak(graph, source) for value, source in sources.items()}

    def _lifted(self, node: ir.Node) -> dict[ir.Value, ir.Value]:
        """Pass the bodies' probes out as further results. Both branches of an If must give each."""
        bodies, lifted = list(subgraphs_of(node)), {}
        for body, probes in [(body, self.of(body)) for body in bodies]:
            for value, probe in probes.items():
                for other in bodies:
                    other.outputs.append(probe if other is body else self._zero(other))
                node.resize_outputs(len(node.outputs) + 1)
                lifted[value] = node.outputs[-1]
                lifted[value].name = self._names.fresh(f"{value.name}_lifted")
        return lifted

    def _peak(self, graph: ir.Graph, value: ir.Value) -> ir.Value:
        size = self._node("Abs", [value], f"{value.name}_size")
        peak = self._node("ReduceMax", list(size.outputs), f"{value.name}_peak", keepdims=0)
        peak.outputs[0].shape = ir.Shape([])
        define(graph, value, [size, peak])
        return peak.outputs[0]

    def _zero(self, graph: ir.Graph) -> ir.Value:
        node = self._node("Constant", [], "zero", value=ir.tensor(np.zeros((), np.float32)))
        graph.append(node)
        return node.outputs[0]

    def _node(self, op: str, inputs: list[ir.Value], stem: str, **attributes: Any) -> ir.Node:
        result = ir.Value(name=self._names.fresh(stem), type=ir.TensorType(FLOAT))
        return ir.node(op, inputs, attributes, outputs=[result], name=result.name)
