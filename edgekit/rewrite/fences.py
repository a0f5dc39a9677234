"""Reshapes that change nothing, between nodes that TIDL or onnxruntime would otherwise join or move."""

from functools import partial

import onnx_ir as ir

from edgekit.graph.editor import Editor
from edgekit.graph.nodes import attribute, data, is_static, name_of, only_consumer, op_of, shape_of

_ENDS_A_TRANSPOSE = {"Conv", "ConvTranspose", "BatchNormalization", "Reshape", "Flatten"}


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
            return may_widen and bool(ops & {"Relu", "Clip"})
        case "Mul":  # the activation would replace the SiLU
            return _is_silu(node) and bool(ops & {"Relu", "Clip"})
    return False


def _is_silu(node: ir.Node) -> bool:
    if op_of(node) != "Mul":
        return False
    pairs = ((data(node, k).producer(), data(node, 1 - k)) for k in range(2))
    return any(gate and op_of(gate) == "Sigmoid" and data(gate) is other for gate, other in pairs)
