"""Integer operators, restated as float ones between DequantizeLinear and QuantizeLinear.

The results are those that ONNX defines. onnxruntime's own integer kernels depart from them on x86
without VNNI, where their sums saturate.
"""

import re
from collections.abc import Callable

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import InlinePass, NameFixPass

from edgekit.errors import InputError
from edgekit.frontend.opset import raise_opset
from edgekit.graph.editor import Editor
from edgekit.graph.nodes import attribute, attributes, data, name_of, only_consumer, op_of, operand

_QUANTIZED = re.compile(r"^Q[A-Z]|[Qq]uantize|Integer|NBits|Bnb4")
_Q_AND_DQ = ("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear")


def is_quantized(model: ir.Model) -> bool:
    bodies = (model.graph, *model.functions.values())
    return any(_QUANTIZED.search(node.op_type) for body in bodies for node in body)


def as_qdq(model: ir.Model) -> ir.Model:
    """Edits `model`, and returns it at an opset that has scales per channel."""
    if model.functions:
        InlinePass()(model)
    editor = Editor(model)
    for node in list(model.graph):
        if node.op_type in _Q_AND_DQ or not _QUANTIZED.search(node.op_type):
            continue
        if node.op_type not in _RESTATED or attribute(node, "channels_last"):
            raise unrecoverable(f"{node.op_type} {node.name!r} is an operator that edgekit cannot read")
        old, new = _RESTATED[node.op_type](editor.at(node), node)
        new.type = old.type
        editor.replace(old, new)
        _pass_on_name(node, editor.added)
    editor.sweep()
    model = raise_opset(model)
    NameFixPass()(model)
    return model


def unrecoverable(why: str) -> InputError:
    return InputError(
        f"The model is already quantized, and its float graph cannot be recovered: {why}.",
        "Compile the float model that it was made from, or export it as QDQ without onnxruntime's "
        "graph optimizations.",
    )


def _pass_on_name(node: ir.Node, added: list[ir.Node]) -> None:
    """To the float operator, so that flags and reports can name it as the user does."""
    heir = next(new for new in reversed(added) if new.op_type not in _Q_AND_DQ)
    heir.name, node.name = name_of(node) or heir.name, None


def _real(editor: Editor, node: ir.Node, first: int, axis: int = 1) -> ir.Value:
    """Of three operands: integers, scale and zero point."""
    return _dequantized(editor, *(operand(node, first + k) for k in range(3)), axis=axis)


def _dequantized(editor: Editor, *operands: ir.Value | None, axis: int) -> ir.Value:
    return editor.add("DequantizeLinear", *operands, **({} if axis == 1 else {"axis": axis}))


def _result(editor: Editor, node: ir.Node, value: ir.Value, first: int) -> tuple[ir.Value, ir.Value]:
    """Of two operands: scale and zero point. Without a scale, the result stays in float."""
    if (scale := operand(node, first)) is not None:
        kind = node.outputs[0].dtype or data(node).dtype or ir.DataType.UINT8
        value = editor.add(
            "QuantizeLinear", value, scale, operand(node, first + 1) or np.zeros((), kind.numpy())
        )
    return node.outputs[0], value


def _bias(editor: Editor, node: ir.Node, index: int) -> ir.Value | None:
    if (integers := operand(node, index)) is None:
        return None
    scale = editor.add("Mul", data(node, 1), data(node, 4))
    if (alpha := attribute(node, "alpha", 1.0)) != 1:
        scale = editor.add("Mul", scale, np.array(alpha, np.float32))
    return _dequantized(editor, integers, scale, axis=-1)


def _settings(node: ir.Node) -> dict[str, object]:
    return {name: value for name, value in attributes(node).items() if name not in ("channels_last", "opset")}


def _conv(editor: Editor, node: ir.Node) -> tuple[ir.Value, ir.Value]:
    operands = _real(editor, node, 0), _real(editor, node, 3, 0), _bias(editor, node, 8)
    return _result(editor, node, editor.add("Conv", *operands, **_settings(node)), 6)


def _gemm(editor: Editor, node: ir.Node) -> tuple[ir.Value, ir.Value]:
    columns = 0 if attribute(node, "transB") else 1
    operands = _real(editor, node, 0), _real(editor, node, 3, columns), _bias(editor, node, 6)
    return _result(editor, node, editor.add("Gemm", *operands, **_settings(node)), 7)


def _binary(editor: Editor, node: ir.Node) -> tuple[ir.Value, ir.Value]:
    operands = _real(editor, node, 0, -2), _real(editor, node, 3, -1)
    return _result(editor, node, editor.add(node.op_type.removeprefix("QLinear"), *operands), 6)


def _unary(editor: Editor, node: ir.Node) -> tuple[ir.Value, ir.Value]:
    value = editor.add(node.op_type.removeprefix("QLinear"), _real(editor, node, 0), **_settings(node))
    return _result(editor, node, value, 3)


def _softmax(editor: Editor, node: ir.Node) -> tuple[ir.Value, ir.Value]:
    if (attribute(node, "opset") < 13) != (editor.opset < 13) and attribute(node, "axis", -1) != -1:
        raise unrecoverable(f"QLinearSoftmax {node.name!r} follows another opset than the model")
    value = editor.add("Softmax", _real(editor, node, 0), axis=attribute(node, "axis", -1))
    return _result(editor, node, value, 3)


def _concat(editor: Editor, node: ir.Node) -> tuple[ir.Value, ir.Value]:
    parts = [_real(editor, node, first) for first in range(2, len(node.inputs), 3)]
    return _result(editor, node, editor.add("Concat", *parts, **_settings(node)), 0)


def _where(editor: Editor, node: ir.Node) -> tuple[ir.Value, ir.Value]:
    value = editor.add("Where", data(node), _real(editor, node, 1), _real(editor, node, 4))
    return _result(editor, node, value, 7)


def _dynamic(editor: Editor, node: ir.Node) -> tuple[ir.Value, ir.Value]:
    """The integer sums are cast, then multiplied by the product of the two operands' scales."""
    cast = only_consumer(node.outputs[0])
    scaling = only_consumer(cast.outputs[0]) if cast and op_of(cast) == "Cast" else None
    factors = [value.producer() for value in scaling.inputs if value] if scaling else []
    product = next((found for found in factors if op_of(found) == "Mul"), None)
    source = data(node).producer()
    if (
        not (scaling and product and source)
        or op_of(scaling) != "Mul"
        or source.outputs[1:2] not in [(value,) for value in product.inputs]
    ):
        raise unrecoverable(f"{node.op_type} {node.name!r} is not scaled as dynamic quantization does it")
    scale = source.outputs[1]
    other = data(product, int(data(product) is scale))
    op = node.op_type.removesuffix("Integer")
    editor.at(scaling)
    first = _dequantized(editor, data(node), scale, operand(node, 2), axis=1)
    second = _dequantized(editor, data(node, 1), other, operand(node, 3), axis=0 if op == "Conv" else -1)
    return scaling.outputs[0], editor.add(op, first, second, **_settings(node))


_RESTATED: dict[str, Callable[[Editor, ir.Node], tuple[ir.Value, ir.Value]]] = {
    "QLinearConv": _conv,
    "QGemm": _gemm,
    "QLinearSoftmax": _softmax,
    "QLinearConcat": _concat,
    "QLinearWhere": _where,
    **dict.fromkeys(("QLinearMatMul", "QLinearAdd", "QLinearMul"), _binary),
    **dict.fromkeys(
        ("QLinearSigmoid", "QLinearLeakyRelu", "QLinearAveragePool", "QLinearGlobalAveragePool"), _unary
    ),
    **dict.fromkeys(("ConvInteger", "MatMulInteger"), _dynamic),
}
