"""The float graph inside a QDQ model, so that it is quantized once and not on top of its own rounding."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from edgekit.frontend.quantized.coding import Coding, Reach, Saturator, measure, quantizer_of
from edgekit.frontend.quantized.integer_ops import unrecoverable
from edgekit.graph.editor import Editor
from edgekit.graph.inference import evaluate, infer_types
from edgekit.graph.nodes import RESHAPES, ancestors, constant, data, name_of, op_of, operand, reads, shape_of
from edgekit.tensors import Array, Feed

# Operators that may work on the integers themselves, with the operands that hold such integers.
_MOVES = {
    **dict.fromkeys((*RESHAPES, "Identity", "Transpose", "Slice", "Split", "Gather", "Tile", "Expand"), (0,)),
    **dict.fromkeys(("MaxPool", "Resize", "DepthToSpace", "SpaceToDepth", "ReduceMax", "ReduceMin"), (0,)),
    **dict.fromkeys(("Concat", "Max", "Min", "Clip"), None),
    "Pad": (0, 2),
}
_READS_ORDER_OR_SHAPE = ("Shape", "Size", "ArgMax", "ArgMin")
# What training leaves between stored values and their quantizers: folded BatchNorm, and learned scales.
_ARITHMETIC = (
    *("Constant", "ConstantOfShape", "Shape", "Cast", "Where", "Add", "Sub", "Mul", "Div", "Pow"),
    *("Abs", "Neg", "Sqrt", "Reciprocal", "Exp", "Log", "Round", "Floor", "Ceil"),
)


@dataclass
class Recovered:
    model: ir.Model
    tensors: list[Coding] = field(default_factory=list)
    weights: list[Coding] = field(default_factory=list)
    biases: list[Array] = field(default_factory=list)  # the 32-bit integers
    relus: int = 0
    clips: int = 0


def recover(model: ir.Model, frames: Sequence[Feed]) -> Recovered:
    """A copy without rounding. `frames` show which of the ranges the model relies on to saturate."""
    found = Recovered(model.clone())
    _dequantize_constants(found)
    graph = found.model.graph
    codings = {node: quantizer_of(node)[0] for node in graph if node.op_type == "QuantizeLinear"}
    found.tensors += codings.values()
    walk = _Walk(found.model, measure(found.model, codings, frames))
    for node in list(graph):
        walk.visit(node)
    walk.editor.sweep()
    for node in (node for node in graph if node.op_type == "QuantizeLinear"):
        if codings[node].kind.bitwidth != 8:
            raise unrecoverable(f"{name_of(node.outputs[0])!r} has to stay an integer of other than 8 bits")
        node.domain = ""
    found.relus, found.clips = walk.saturator.relus, walk.saturator.clips
    return found


def _dequantize_constants(found: Recovered) -> None:
    editor = Editor(found.model)
    for node in list(found.model.graph):
        if any(value.const_value is None for value in reads(node)):
            continue
        values = constant(operand(node, 0))
        if node.op_type == "QuantizeLinear" and values is not None:
            results = [Coding.of(node).integers(values)]
        elif node.op_type == "DequantizeLinear" and values is not None:
            coding = Coding.of(node)
            results = [coding.real(values)]
            if coding.kind == ir.DataType.INT32:
                found.biases.append(values)
            else:
                found.weights.append(coding)
        elif op_of(node) in (*_MOVES, *_ARITHMETIC):
            results = evaluate(node, found.model.opset_imports)
        else:
            continue
        for value, result in zip(node.outputs, results, strict=True):
            editor.replace(value, editor.constant(result, f"{name_of(value)}/value"))
    editor.sweep()


class _Walk:
    """Builds a float twin beside each integer tensor, and lets each DequantizeLinear's readers read that."""

    def __init__(self, model: ir.Model, reaches: dict[ir.Node, Reach]) -> None:
        self.editor = Editor(model)
        self.saturator = Saturator(self.editor)
        self._opsets = model.opset_imports
        self._reaches = reaches
        self._floats: dict[ir.Value, tuple[ir.Value, Coding]] = {}

    def visit(self, node: ir.Node) -> None:
        self.editor.at(node)
        infer_types(node, self._opsets)
        op, source = op_of(node), operand(node, 0)
        if node.op_type == "QuantizeLinear":
            coding, result = quantizer_of(node)
            self._floats[result] = self.saturator.apply(data(node), coding, self._reaches.get(node)), coding
        elif node.op_type == "DequantizeLinear":
            self.editor.replace(node.outputs[0], self._real(node))
        elif op in _READS_ORDER_OR_SHAPE and source in self._floats:
            node.replace_input_with(0, self._floats[data(node)][0])
        elif op in _MOVES and any(value in self._floats for value in node.inputs):
            self._move(node)
        else:
            self.saturator.follow(node)

    def _real(self, node: ir.Node) -> ir.Value:
        integers, add = data(node), self.editor.add
        maker = integers.producer()
        if maker and op_of(maker) == "DynamicQuantizeLinear" and data(node, 1) is maker.outputs[1]:
            return data(maker)
        coding = Coding.of(node)
        if integers in self._floats:
            value, made = self._floats[integers]
            if made.agrees_with(coding):
                return value
            if made.is_per_tensor and coding.is_per_tensor:
                gain = np.asarray(coding.scale / made.scale)
                return add("Add", add("Mul", value, gain), coding.real(made.zero))
        if maker and any(found.op_type.endswith("QuantizeLinear") for found in ancestors([integers])):
            raise unrecoverable(f"{maker.op_type} {maker.name!r} computes on the integers themselves")
        scale, zero = coding.spread(shape_of(integers))
        value = add("Cast", integers, to=int(ir.DataType.from_numpy(scale.dtype)))
        return add("Mul", add("Sub", value, zero.astype(scale.dtype)) if zero.any() else value, scale)

    def _move(self, node: ir.Node) -> None:
        op, operands = op_of(node), list(node.inputs)
        coding = next(self._floats[value][1] for value in operands if value in self._floats)
        has_indices = op == "MaxPool" and len(node.outputs) > 1
        if node.outputs[0] in self._floats or has_indices or not coding.is_per_tensor:
            return
        if op == "Pad" and operand(node, 2) is None:
            operands[2:3] = [self.editor.constant(np.zeros((), np.int64), f"{name_of(node)}/zero")]
        for index in _MOVES[op] or range(len(operands)):
            if (value := operands[index]) is None:
                continue
            if (values := constant(value)) is not None:
                operands[index] = self.editor.constant(coding.real(values), f"{name_of(value)}/real")
            elif value in self._floats and self._floats[value][1].agrees_with(coding):
                operands[index] = self._floats[value][0]
            else:
                return
        outputs = [ir.Value(name=self.editor.fresh(f"{name_of(value)}/real")) for value in node.outputs]
        copy = ir.Node("", op, operands, list(node.attributes.values()), outputs=outputs, name=node.name)
        node.name = self.editor.fresh(f"{name_of(node)}/integers")
        self.editor.graph.insert_before(node, copy)
        infer_types(copy, self._opsets)
        self.saturator.follow(copy)
        self._floats |= {old: (new, coding) for old, new in zip(node.outputs, outputs, strict=True)}


def describe(found: Recovered) -> list[str]:
    codings = [*found.tensors, *found.weights]
    lost = {
        "zero point(s)": sum(map(_has_zero_point, codings)),
        "per-channel or blocked scale(s)": sum(not coding.is_per_tensor for coding in codings),
        "scale(s) that are no power of two": sum(bool((np.frexp(c.scale)[0] != 0.5).any()) for c in codings),
        "bias(es) wider than 8 bits": sum(bool(((b < -128) | (b > 127)).any()) for b in found.biases),
    }
    notes = [
        f"The model is already quantized ({len(found.tensors)} tensor(s), {len(found.weights)} weight(s)). "
        f"edgekit took its float graph, with {found.relus} Relu and {found.clips} Clip that its ranges "
        "imply, to bring it into the chip's format once."
    ]
    if listed := ", ".join(f"{count} {what}" for what, count in lost.items() if count):
        notes.append(f"The chip cannot keep its {listed}.")
    if wide := sum(coding.kind.bitwidth > 8 for coding in codings):
        notes.append(
            f"Its {wide} tensor(s) of 16 bits get 8, unless --bits, --max-16bit or --layer-16bit ask."
        )
    notes.append(
        'The reference, called "float" in eval, is this quantized model, so errors include its own rounding.'
    )
    return notes


def _has_zero_point(coding: Coding) -> bool:
    """At the bottom of the range it means unsigned, and in the middle signed: the chip has both."""
    middle = (coding.least + coding.most + 1) // 2
    return not ((coding.zero == coding.least).all() or (coding.zero == middle).all())
