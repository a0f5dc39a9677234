"""True fp16 rounding on a CPU, and how far a converted model then lies from the original.

onnxruntime's CPU provider runs most fp16 nodes in float32 and drops the casts that it put between
them, so a square of 300, which is infinite in fp16, passes unharmed. It keeps a model's own casts.
"""

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cache

import numpy as np
import onnx_ir as ir

from edgekit.errors import EnvironmentFault, InputError
from edgekit.graph.editor import Editor, cast, replace_output
from edgekit.graph.nodes import data, name_of, op_of
from edgekit.graph.session import Session, largest_change
from edgekit.metrics import Difference
from edgekit.optimizer.fp16.operands import FLOAT, HALF, Operands, annotate, is_lookup, retype, switchable
from edgekit.optimizer.running import Reference, session_of
from edgekit.tensors import Feed

_OVERFLOWS = """<ir_version: 8, opset_import: ["": 17]>
    g (float16[1] x) => (float16[1] y) { square = Mul(x, x)  y = Sqrt(square) }"""


def rounding_session(model: ir.Model) -> Session:
    """Computes each fp16 node in float32, then rounds its results to fp16, as most GPUs do."""
    _require_rounding()
    return session_of(with_rounding(model))


def with_rounding(model: ir.Model) -> ir.Model:
    model = model.clone()
    annotate(model.graph, model.opset_imports)
    editor = Editor(model)
    for graph in list(model.graphs()):
        for node in list(graph):
            operands = switchable(node, model.opset_imports, HALF)
            if operands is not None and op_of(node) != "Cast" and not is_lookup(node):
                _widen(graph, node, operands, editor)
    return model


def _widen(graph: ir.Graph, node: ir.Node, operands: Operands, editor: Editor) -> None:
    for index in sorted(operands.inputs):
        up = cast(data(node, index), FLOAT, editor.fresh(f"{name_of(node)}_in{index}"))
        graph.insert_before(node, up)
        node.replace_input_with(index, up.outputs[0])
    for value in (node.outputs[index] for index in sorted(operands.outputs)):
        if not (name := value.name):
            continue
        readers = list(value.uses())
        value.name = editor.fresh(f"{name}_unrounded")
        retype(value, FLOAT)
        down = cast(value, HALF, editor.fresh(f"{name}_rounded"))
        down.outputs[0].name = name
        graph.insert_after(node, down)
        for reader, index in readers:
            reader.replace_input_with(index, down.outputs[0])
        replace_output(graph, value, down.outputs[0])


@cache
def _require_rounding() -> None:
    found = session_of(with_rounding(ir.from_onnx_text(_OVERFLOWS))).run({"x": np.array([300], np.float16)})
    if np.isfinite(found["y"]).any():
        raise EnvironmentFault(
            "This onnxruntime drops casts to fp16, so it cannot show what fp16 does to a model.",
            "Install another version: pip install --upgrade onnxruntime",
        )


@dataclass(frozen=True)
class Errors:
    """Of one frame's worst output. Both are infinite for a new NaN or infinity, or another shape."""

    max_abs: float
    change: float  # RMS, as a share of the output's own


def errors(run: Callable[[Feed], Feed], reference: Reference, frames: Iterable[int]) -> list[Errors]:
    found = []
    for index in frames:
        try:
            found.append(_between(reference.results[index], run(reference.frames[index])))
        except InputError:  # such as an index that rounding pushed out of bounds
            found.append(Errors(math.inf, math.inf))
    return found


def _between(wanted: Feed, got: Feed) -> Errors:
    change, _ = largest_change([wanted], [got])
    if not math.isfinite(change):
        return Errors(math.inf, math.inf)
    finite = {name: np.isfinite(values) for name, values in wanted.items()}
    differences = [Difference.between(wanted[name][at], got[name][at]) for name, at in finite.items()]
    return Errors(max(difference.max_abs for difference in differences), change)


class Switchboard:
    """A float32 model with an input for each node, which makes it round what it reads and writes."""

    def __init__(self, model: ir.Model, operands: Mapping[str, Operands]) -> None:
        """`model` is used up."""
        self._editor, self._switches = Editor(model), {}
        for graph in list(model.graphs()):
            for node in [node for node in graph if node.name in operands]:
                switch = ir.val(self._editor.fresh(f"{node.name}_in_fp16"), ir.DataType.BOOL, [])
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
        fresh = self._editor.fresh
        down = [cast(value, HALF, fresh(f"{value.name}_down")) for value in values]
        up = [cast(node.outputs[0], FLOAT, fresh(f"{node.name}_up")) for node in down]
        same = [cast(value, FLOAT, fresh(f"{value.name}_same")) for value in values]
        branches = {
            name: ir.Graph([], [node.outputs[0] for node in last], nodes=[*first, *last], name=name)
            for name, first, last in (("then_branch", down, up), ("else_branch", [], same))
        }
        results = [ir.val(fresh(f"{value.name}_gated"), FLOAT, value.shape) for value in values]
        return ir.node("If", [switch], branches, outputs=results, name=results[0].name)
