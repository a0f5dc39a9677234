"""True fp16 rounding on a CPU.

onnxruntime's CPU provider runs most fp16 nodes in float32 and drops the casts that it put between
them, so a square of 300, which is infinite in fp16, passes unharmed. It keeps a model's own casts.
"""

from functools import cache

import numpy as np
import onnx_ir as ir

from edgekit.errors import EnvironmentFault
from edgekit.graph.nodes import data, name_of, op_of
from edgekit.graph.session import Session
from edgekit.optimize.fp16.editing import Names, cast, replace_output
from edgekit.optimize.fp16.operands import FLOAT, HALF, Operands, annotate, is_lookup, retype, switchable
from edgekit.optimize.running import session_of

_OVERFLOWS = """<ir_version: 8, opset_import: ["": 17]>
    g (float16[1] x) => (float16[1] y) { square = Mul(x, x)  y = Sqrt(square) }"""


def rounding_session(model: ir.Model) -> Session:
    """Computes each fp16 node in float32, then rounds its results to fp16, as most GPUs do."""
    _require_rounding()
    return session_of(twin(model))


def twin(model: ir.Model) -> ir.Model:
    model = model.clone()
    annotate(model.graph, model.opset_imports)
    names = Names(model)
    for graph in list(model.graphs()):
        for node in list(graph):
            operands = switchable(node, model.opset_imports, HALF)
            if operands is not None and op_of(node) != "Cast" and not is_lookup(node):
                _widen(graph, node, operands, names)
    return model


def _widen(graph: ir.Graph, node: ir.Node, operands: Operands, names: Names) -> None:
    for index in sorted(operands.inputs):
        up = cast(data(node, index), FLOAT, names.fresh(f"{name_of(node)}_in{index}"))
        graph.insert_before(node, up)
        node.replace_input_with(index, up.outputs[0])
    for value in (node.outputs[index] for index in sorted(operands.outputs)):
        if not (name := value.name):
            continue
        readers = list(value.uses())
        value.name = names.fresh(f"{name}_unrounded")
        retype(value, FLOAT)
        down = cast(value, HALF, names.fresh(f"{name}_rounded"))
        down.outputs[0].name = name
        graph.insert_after(node, down)
        for reader, index in readers:
            reader.replace_input_with(index, down.outputs[0])
        replace_output(graph, value, down.outputs[0])


@cache
def _require_rounding() -> None:
    found = session_of(twin(ir.from_onnx_text(_OVERFLOWS))).run({"x": np.array([300], np.float16)})
    if np.isfinite(found["y"]).any():
        raise EnvironmentFault(
            "This onnxruntime drops casts to fp16, so it cannot show what fp16 does to a model.",
            "Install another version: pip install --upgrade onnxruntime",
        )
