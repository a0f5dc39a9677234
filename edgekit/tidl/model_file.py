"""What onnxruntime does to a graph before a provider sees it, unless its optimizations are off.

TIDL's artifacts name nodes by their place in the file. After any change, however small, onnxruntime sorts
the nodes anew, and no order of a branching graph survives that. So the file must leave it nothing to do.
"""

import tempfile
from collections import Counter
from copy import deepcopy
from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir
import onnxruntime as ort

from edgekit.graph.editor import Editor
from edgekit.graph.nodes import constant, name_of, only_consumer, variables
from edgekit.tidl.offload.fusion import fusion_of

FUNCTIONS = ("HardSwish", "Mish")
_MOST_POOLED = 8  # values in a constant that 1.15 always replaces by a pooled one


def steadied(model: ir.Model, *, is_whole: bool) -> ir.Model:
    """A plain chain that is offloaded whole has only one order, so needs nothing unless it would change."""
    graph = model.graph
    is_chain = all(only_consumer(value) for value in (*graph.inputs, *(n.outputs[0] for n in graph[:-1])))
    is_plain = len(graph.inputs) == 1 and is_chain and all(node.op_type != "Transpose" for node in graph)
    is_steady = is_whole and is_plain and not simplified_nodes(ir.to_proto(model))
    return model if is_steady else _with_open_constants(model)


def _with_open_constants(model: ir.Model) -> ir.Model:
    """A copy whose small constants are also optional inputs, which onnxruntime may not touch or fold."""
    model, pool, twins = model.clone(), dict[object, ir.Value](), Counter[object]()
    editor, fused = Editor(model), set(filter(fusion_of, model.graph))
    for node in model.graph:
        twins[work := (node.op_type, *variables(node))] += 1
        is_fused = node in fused  # TIDL's patterns would take an input for a node
        for index, value in enumerate(node.inputs):
            if value and (values := constant(value)) is not None and values.size <= _MOST_POOLED:
                # It warns of each such input, so equal ones become one, unless that would make nodes equal.
                key = (values.dtype, values.shape, values.tobytes(), twins[work], is_fused)
                if key not in pool:
                    pool[key] = editor.constant(values, name_of(value)) if value in pool.values() else value
                node.replace_input_with(index, pool[key])
    editor.sweep()
    model.graph.inputs.extend(value for value in pool.values() if not fused.issuperset(value.consumers()))
    return model


def unsteady_nodes(model: ir.Model) -> list[str]:
    """Those that the board's onnxruntime would change. It always pools the constants of Gelu and norms."""
    return [*map(name_of, filter(fusion_of, model.graph))] or simplified_nodes(ir.to_proto(model))


def simplified_nodes(model: onnx.ModelProto) -> list[str]:
    """The names of the nodes that it removes, adds or rewires, going by this machine's onnxruntime."""
    options = ort.SessionOptions()
    options.log_severity_level = 4
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    with tempfile.TemporaryDirectory() as scratch:
        options.optimized_model_filepath = str(Path(scratch, "model.onnx"))
        ort.InferenceSession(_with_stand_ins(model).SerializeToString(), options, ["CPUExecutionProvider"])
        changed = _wiring(model) ^ _wiring(onnx.load(options.optimized_model_filepath))
    return sorted({name for name, *_ in changed})


def _with_stand_ins(model: onnx.ModelProto) -> onnx.ModelProto:
    """Here it would spell out the functions that it has no kernel for. On the board TIDL takes them first."""
    copy = deepcopy(model)
    for node in (node for node in copy.graph.node if node.op_type in FUNCTIONS):
        node.op_type = "Softsign"
    return copy


def _wiring(model: onnx.ModelProto) -> set[tuple[str, ...]]:
    stored = {tensor.name for tensor in model.graph.initializer}
    return {
        (node.name or node.output[0], *node.output, *(name for name in node.input if name not in stored))
        for node in model.graph.node
        if node.op_type != "Constant"
    }


def save_for_tidl(model: ir.Model, path: Path) -> None:
    """With every tensor's shape, and without the exporter's notes, which old readers do not know."""
    proto = ir.to_proto(model)
    graph = proto.graph
    graph.name = "subgraph"  # TIDL names its files after the graph
    items: tuple[Any, ...] = (
        proto,
        graph,
        *graph.node,
        *graph.input,
        *graph.output,
        *graph.value_info,
        *graph.initializer,
    )
    for item in items:
        item.ClearField("doc_string")
        item.ClearField("metadata_props")
    stored = {tensor.name for tensor in graph.initializer}
    computed = [value for value in graph.value_info if value.name not in stored]
    del graph.value_info[:]
    graph.value_info.extend(computed)
    save(proto, path)


def save(model: onnx.ModelProto, path: Path) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(model.SerializeToString(deterministic=True))
