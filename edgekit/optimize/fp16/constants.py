"""Constants that fp16 cannot hold: masks such as -3.4e38, and guards against zero such as 1e-12."""

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from edgekit.bundle import Array
from edgekit.graph.nodes import RESHAPES, op_of
from edgekit.optimize.fp16.operands import is_float

LARGEST = float(np.finfo(np.float16).max)
SMALLEST = float(np.finfo(np.float16).smallest_subnormal)
MASK = 1e4  # exp(-MASK) is 0, and a few of them, plus a score, still fit
_FILLER = 1e9  # from here up, a constant stands for infinity

_CARRY_MASKS = RESHAPES | {
    *("Add", "Sub", "Mul", "Neg", "Sum", "Min", "Max", "Where", "Cast", "CastLike", "Identity", "Expand"),
    *("Tile", "Trilu", "Slice", "Concat", "Gather", "Transpose", "ScatterND", "Pad"),
}
_END_MASKS = frozenset({"Softmax", "Equal", "Less", "Greater", "Shape", "IsInf", "IsNaN"})


def clamp(model: ir.Model, staying: set[ir.Node]) -> list[str]:
    """Bring masks and guards into fp16's range and name them, unless their readers are `staying` float32."""
    changed = []
    for value, values in list(_stored(model)):
        if not (largest := _peak(values)) or staying.issuperset(value.consumers()):
            continue
        if largest > LARGEST and _is_mask(value):
            fitted = np.where(np.isfinite(values) & (abs(values) > LARGEST), np.sign(values) * MASK, values)
        elif largest < SMALLEST and values.size == 1 and _is_guard(value):
            fitted = np.sign(values) * SMALLEST
        else:
            continue
        tensor = ir.tensor(np.asarray(fitted, np.float32))
        if (node := value.producer()) is not None:
            node.attributes["value"] = ir.AttrTensor("value", tensor)
        else:
            value.const_value = tensor
        changed.append(value.name or "")
    return changed


def unfit(model: ir.Model) -> Iterator[ir.Value]:
    """Constants that would turn infinite, and scalars that would turn 0."""
    for value, values in _stored(model):
        if (largest := _peak(values)) >= _FILLER:
            yield from _carriers(value)  # frames without padding would not show how far it travels
        elif largest > LARGEST or (values.size == 1 and 0 < largest < SMALLEST):
            yield value


def _stored(model: ir.Model) -> Iterator[tuple[ir.Value, Array]]:
    for graph in model.graphs():
        for value in filter(is_float, graph.initializers.values()):
            if value.const_value is not None:
                yield value, value.const_value.numpy()
        for node in graph:
            if op_of(node) == "ConstantOfShape" and is_float(node.outputs[0]) and "value" in node.attributes:
                yield node.outputs[0], node.attributes["value"].as_tensor().numpy()


def _peak(values: Array) -> float:
    """The largest finite magnitude."""
    found = max(values.max(initial=0), -values.min(initial=0))
    return float(found if np.isfinite(found) else abs(values[np.isfinite(values)]).max(initial=0))


def _is_guard(value: ir.Value) -> bool:
    return all(op_of(node) in ("Add", "Max", "Clip") for node in value.consumers())


def _is_mask(constant: ir.Value) -> bool:
    """Whether only a softmax, an attention or a comparison ever sees what becomes of it."""
    values = _carriers(constant)
    return not any(value.is_graph_output() for value in values) and all(
        op_of(node) in _CARRY_MASKS | _END_MASKS or node.op_type.endswith("Attention")
        for value in values
        for node in value.consumers()
    )


def _carriers(constant: ir.Value) -> set[ir.Value]:
    waiting, found = [constant], {constant}
    while waiting:
        for node in waiting.pop().consumers():
            if op_of(node) in _CARRY_MASKS and node.outputs[0] not in found:
                found.add(node.outputs[0])
                waiting.append(node.outputs[0])
    return found
