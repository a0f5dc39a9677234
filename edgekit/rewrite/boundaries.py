"""Nodes that change no value, placed so that TIDL and onnxruntime group and fuse only what was planned."""

from functools import partial

import numpy as np
import onnx_ir as ir

from edgekit.graph.editor import Editor
from edgekit.graph.nodes import (
    attribute,
    data,
    is_static,
    name_of,
    only_consumer,
    op_of,
    reads,
    shape_of,
    size_of,
    variables,
)
from edgekit.targets import Sdk
from edgekit.tidl.model_file import FUNCTIONS
from edgekit.tidl.offload.fusion import whole_layer
from edgekit.tidl.offload.plan import COPY, MAX_LAYERS, entering, layer_count, leaving, plan_offload

# A link of each pattern that TIDL fuses and offloads before it looks at the deny list.
_FUSED_LINKS = {
    ("Erf", "Add"),
    ("Pow", "ReduceMean"),
    ("Div", "Log"),
    ("ScatterElements", "Reshape"),
    ("Mul", "MatMul"),
}
_FILL = 0.8  # the quantizer adds layers
_HOLDS_BACK = "holds a branch back, so that TIDL makes fewer subgraphs"
_ENDS_A_TRANSPOSE = {"Conv", "ConvTranspose", "BatchNormalization", "Reshape", "Flatten"}


def shield_patterns(model: ir.Model, sdk: Sdk, denied: dict[str, str]) -> None:
    """Break up Gelu, LayerNorm and the like where they are to stay on the Arm."""
    editor, on_arm = Editor(model), plan_offload(model, sdk, denied).on_arm
    for node in on_arm:
        links = {(op_of(node), op_of(reader)) for reader in node.outputs[0].consumers()}
        is_shuffle = ("Transpose", "Reshape") in links and op_of(data(node).producer()) == "Reshape"
        if links & _FUSED_LINKS or is_shuffle:
            editor.extend(node.outputs[0], lambda value: _copy(editor, value))
            denied[name_of(editor.added[-1])] = denied.get(name_of(node), on_arm[node])


def spell_out_functions(model: ir.Model, denied: dict[str, str]) -> None:
    """onnxruntime would do so for those on the Arm, and then ask TIDL again about the changed graph."""
    editor = Editor(model)
    for node in [node for node in model.graph if op_of(node) in FUNCTIONS and node.name in denied]:
        x, before = data(node), len(editor.at(node).added)
        if op_of(node) == "Mish":
            gate = editor.add("Tanh", editor.add("Softplus", x))
        else:
            gate = editor.add("HardSigmoid", x, alpha=1 / 6, beta=0.5)
        editor.replace(node.outputs[0], editor.add("Mul", x, gate))
        denied.update(dict.fromkeys(map(name_of, editor.added[before:]), denied[name_of(node)]))
    editor.sweep()


def spell_out_ceilings(model: ir.Model, denied: dict[str, str]) -> None:
    """Releases of onnxruntime differ on a pool's last window under `ceil_mode`, but not on padding."""
    editor = Editor(model)
    pools = [
        node for node in model.graph if op_of(node) in ("MaxPool", "AveragePool") and node.name in denied
    ]
    for node in (node for node in pools if attribute(node, "ceil_mode") and is_static(node.outputs[0])):
        kernel, strides, pads = (np.array(attribute(node, k)) for k in ("kernel_shape", "strides", "pads"))
        begins, ends = pads.reshape(2, -1)
        if attribute(node, "count_include_pad") and pads.any():
            node.replace_input_with(
                0, editor.at(node).add("Pad", data(node), np.r_[0, 0, begins, 0, 0, ends])
            )
            denied[name_of(editor.added[-1])] = denied[name_of(node)]
            begins = 0 * begins
        spans = (kernel - 1) * attribute(node, "dilations", 1) + 1
        reach = (np.array(shape_of(node.outputs[0])[2:]) - 1) * strides + spans - begins
        ends = np.maximum(reach - shape_of(data(node))[2:], 0)
        if (ends < kernel).all():  # onnxruntime's limit
            node.attributes["pads"] = ir.AttrInt64s("pads", np.r_[begins, ends].tolist())
            for name in ("ceil_mode", "count_include_pad"):
                node.attributes.pop(name, None)


def align_branches(model: ir.Model, sdk: Sdk, denied: dict[str, str]) -> None:
    """TIDL walks the graph breadth first, and any Arm node ends a subgraph.

    So where parallel branches return from the Arm at different depths, hold the early ones back.
    """
    before = len(plan_offload(model, sdk, denied).subgraphs)
    if before > 1:
        trial, also_denied = model.clone(), dict(denied)
        _delay_entries(trial, sdk, also_denied)
        if len(plan_offload(trial, sdk, also_denied).subgraphs) < before:
            _delay_entries(model, sdk, denied)
    mend_ends(model, sdk, denied)


def split_long_subgraphs(model: ir.Model, sdk: Sdk, denied: dict[str, str]) -> None:
    """A copy on the Arm ends a subgraph of too many layers, where the fewest values have to cross."""
    most = MAX_LAYERS * _FILL
    while long := [n for n in plan_offload(model, sdk, denied).subgraphs if layer_count(n) > most]:
        nodes, editor = long[0], Editor(model)
        last = min(int(len(nodes) * most / layer_count(nodes)), len(nodes) - 1)
        ends = [k for k in range(last // 2, last) if _may_end_a_subgraph(nodes[k])]
        if not ends:
            return
        end = min(reversed(ends), key=lambda k: sum(map(size_of, leaving(nodes[: k + 1]))))
        editor.extend(nodes[end].outputs[0], partial(_copy, editor))
        denied[name_of(editor.added[-1])] = f"ends a subgraph, since TIDL holds {MAX_LAYERS} layers in one"


def _may_end_a_subgraph(node: ir.Node) -> bool:
    readers = list(map(op_of, node.successors()))
    return whole_layer(node)[-1] is node and bool(readers) and {"Relu", "Clip"}.isdisjoint(readers)


def mend_ends(model: ir.Model, sdk: Sdk, denied: dict[str, str]) -> None:
    """Keep from the subgraphs' ends what TIDL fails on."""
    while readers := [
        reader
        for nodes in plan_offload(model, sdk, denied).subgraphs
        for value in entering(nodes)
        for reader in value.consumers()
        if value.dtype == ir.DataType.INT64 and reader in nodes
    ]:
        denied.update(dict.fromkeys(map(name_of, readers), "a subgraph cannot take int64"))
    _copy_shared_outputs(model, sdk, denied)


def _copy_shared_outputs(model: ir.Model, sdk: Sdk, denied: dict[str, str]) -> None:
    """TI's provider lists an output twice if a node outside its subgraph reads it, and TIDL then fails."""
    editor = Editor(model)
    while shared := [
        value
        for nodes in plan_offload(model, sdk, denied).subgraphs
        for value in leaving(nodes)
        if value.is_graph_output() and not set(nodes).issuperset(value.consumers())
    ]:
        for value in shared:
            copy = _copy(editor.at(None, name_of(value)), value)
            denied[name_of(editor.added[-1])] = "copies an output that other nodes read too"
            copy.name, value.name = value.name, editor.fresh(f"{value.name}/inner")
            model.graph.outputs[:] = [copy if output is value else output for output in model.graph.outputs]


def _delay_entries(model: ir.Model, sdk: Sdk, denied: dict[str, str]) -> None:
    editor, on_arm = Editor(model), plan_offload(model, sdk, denied).on_arm
    # Even stages run on the accelerator, odd ones on the Arm.
    stages: dict[ir.Node | None, int] = {}
    for node in model.graph:
        latest = max((stages[v.producer()] for v in reads(node) if v.producer() is not None), default=-1)
        stages[node] = latest + ((latest % 2 == 1) != (node in on_arm))
    copies: dict[ir.Value, ir.Value] = {}
    for stage in range(2 if min(stages.values()) == 0 else 0, max(stages.values()) + 1, 2):
        depths: dict[ir.Node | None, int] = {}
        for node in model.graph:
            depths[node] = 1 + max((depths.get(value.producer(), 0) for value in reads(node)), default=0)
        opening = 1 + max(depths[node] for node, at in stages.items() if at < stage)
        for entry in [node for node, at in stages.items() if at == stage and node is not None]:
            sources = [stages.get(value.producer(), -1) for value in variables(entry)]
            if max(sources) < stage and any(value.producer() for value in variables(entry)):
                late = max(variables(entry), key=lambda value: depths.get(value.producer(), 0))
                index = entry.inputs.index(late)
                for _ in range(opening - depths[entry]):
                    if (value := data(entry, index)) not in copies:
                        copies[value] = _copy(editor.at(entry), value)
                        denied[name_of(editor.added[-1])] = _HOLDS_BACK
                    entry.replace_input_with(index, copies[value])
    # Early releases walk the file from top to bottom, and later ones take its roots in that order.
    nodes = sorted(model.graph, key=lambda node: _stage(node, stages))
    model.graph.remove(nodes)
    model.graph.extend(nodes)


def _copy(editor: Editor, value: ir.Value) -> ir.Value:
    """Not an Identity, which onnxruntime removes wherever an application lets it optimize."""
    copy = editor.add("Einsum", value, equation=COPY)
    copy.type, copy.shape = value.type, value.shape
    return copy


def _stage(node: ir.Node, stages: dict[ir.Node | None, int]) -> int:
    if node in stages:
        return stages[node]
    while node not in stages:
        node = node.outputs[0].consumers()[0]
    return stages[node] - 1


def fence(model: ir.Model, denied: dict[str, str], *, may_widen: bool) -> None:
    editor = Editor(model)
    for node in [node for node in model.graph if is_static(node.outputs[0])]:
        if node.name not in denied:
            _separate_repeats(editor.at(node), node)
        for value in node.outputs:
            if _would_move(node) or (
                node.name not in denied and _is_misjoined(node, value, denied, may_widen)
            ):
                editor.extend(value, partial(_reshape, editor))
                if node.name in denied:
                    denied[name_of(editor.added[-1])] = denied[name_of(node)]


def _reshape(editor: Editor, value: ir.Value) -> ir.Value:
    return editor.add("Reshape", value, shape_of(value))


def _separate_repeats(editor: Editor, node: ir.Node) -> None:
    """If a node reads a subgraph's output twice, TIDL gives it the floats the second time."""
    latest: dict[ir.Value, ir.Value] = {}
    for index, value in enumerate(node.inputs):
        if value is not None and value.const_value is None:
            latest[value] = _reshape(editor, latest[value]) if value in latest else value
            node.replace_input_with(index, latest[value])


def _would_move(node: ir.Node) -> bool:
    """onnxruntime pushes a Transpose through most other nodes, in an application that lets it optimize."""
    return op_of(node) == "Transpose" and not _ENDS_A_TRANSPOSE.issuperset(map(op_of, node.successors()))


def _is_misjoined(node: ir.Node, value: ir.Value, denied: dict[str, str], may_widen: bool) -> bool:
    readers = [reader for reader in value.consumers() if reader.name not in denied]
    ops = set(map(op_of, readers))
    match op_of(node):
        case "Pad":  # its zeros would count as a pool's padding, or replace a convolution's
            return bool(ops & {"MaxPool", "AveragePool", "GlobalAveragePool", "Conv"})
        case "AveragePool" | "GlobalAveragePool":  # a 1x1 Conv would become a Gemm, of another shape
            is_point = shape_of(value)[2:] == (1, 1)
            return is_point and any(attribute(reader, "kernel_shape") == [1, 1] for reader in readers)
        case "Slice" | "Split":  # two slices become one crop, whoever else reads the first
            return "Split" in ops or ("Slice" in ops and not only_consumer(value))
        case "Sigmoid":  # a SiLU would take it from its other readers
            return any(_is_silu(reader) for reader in readers) and not only_consumer(value)
        case "Gemm" | "MatMul":  # in 16 bits there is no kernel from signed to unsigned
            return (may_widen or len(variables(node)) == 2) and bool(ops & {"Relu", "Clip"})
        case "Mul":  # the activation would replace the SiLU
            return _is_silu(node) and bool(ops & {"Relu", "Clip"})
    return False


def _is_silu(node: ir.Node) -> bool:
    if op_of(node) != "Mul":
        return False
    pairs = ((data(node, k).producer(), data(node, 1 - k)) for k in range(2))
    return any(gate and op_of(gate) == "Sigmoid" and data(gate) is other for gate, other in pairs)
