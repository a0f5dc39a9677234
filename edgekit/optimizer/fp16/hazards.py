"""What fp16's range is too small for: constants, normalisations, sizes and values that were measured."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import onnx_ir as ir

from edgekit.graph.editor import Editor, define, values_of
from edgekit.graph.nodes import RESHAPES, data, name_of, op_of, parameter, subgraphs_of, variables
from edgekit.optimizer.fp16.operands import FLOAT, TAKE_EITHER, is_float
from edgekit.optimizer.running import session_of
from edgekit.tensors import Array, Feed

LARGEST = float(np.finfo(np.float16).max)
SMALLEST = float(np.finfo(np.float16).smallest_subnormal)
MASK = 1e4  # exp(-MASK) is 0, and a few of them, plus a score, still fit
_FILLER = 1e9  # from here up, a constant stands for infinity
_CARRY_MASKS = RESHAPES | {
    *("Add", "Sub", "Mul", "Neg", "Sum", "Min", "Max", "Where", "Cast", "CastLike", "Identity", "Expand"),
    *("Tile", "Trilu", "Slice", "Concat", "Gather", "Transpose", "ScatterND", "Pad"),
}
_END_MASKS = frozenset({"Softmax", "Equal", "Less", "Greater", "Shape", "IsInf", "IsNaN"})
HEADROOM = 2  # other inputs may give larger values than the measured ones
_SOURCES = ("If", "Loop", "Scan", "RandomNormal", "RandomUniform")  # of values that no operand determines
_SUMS = ("ReduceMean", "ReduceSum")
_TO_ROOT = (*_SUMS, "Add", "Max", "Clip", "Cast", "Div", "Mul")
_TO_QUOTIENT = ("Add", "Max", "Clip", "Cast", "Expand", "Reciprocal")
_STEPS = 3  # nodes between a normalisation's sum and its root, or its root and its quotient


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


def overflowing(peaks: dict[ir.Value, float]) -> list[ir.Value]:
    """An infinity that float32 has too, as in a mask, is no overflow."""
    return [value for value, peak in peaks.items() if LARGEST / HEADROOM < peak < math.inf]


def around(values: Iterable[ir.Value]) -> Iterator[ir.Node]:
    """A value stays float32 only if its producer and all its readers do."""
    for value in values:
        yield from filter(None, [value.producer()])
        yield from value.consumers()


def is_layer(node: ir.Node) -> bool:
    """Whether it reads a matrix of weights, not just a bias or a scalar."""
    weights = [
        value.const_value for value in node.inputs if value is not None and value.const_value is not None
    ]
    return any(sum(size > 1 for size in tensor.shape.numpy()) > 1 for tensor in weights)


def size_arithmetic(model: ir.Model) -> Iterator[ir.Node]:
    """Nodes that depend on sizes alone, such as a Resize's scales. fp16 cannot count past 2048."""
    sizes: set[ir.Value] = set()
    for node in model.graph.all_nodes():
        follows = set(variables(node)) <= sizes and not is_layer(node) and op_of(node) not in _SOURCES
        if follows or op_of(node) in TAKE_EITHER:
            sizes.update(node.outputs)
            yield node


def normalisations(model: ir.Model) -> Iterator[ir.Node]:
    """Layer, RMS and L2 norms that are spelt out, from the mean to the quotient.

    Their squares overflow from 256 up, and the result is then a plausible 0 rather than a NaN.
    """
    for square in filter(_is_square, model.graph.all_nodes()):
        for total in (node for node in square.successors() if op_of(node) in _SUMS):
            if root := _path(total, _TO_ROOT, ("Sqrt", "Pow"), _STEPS):
                yield from (*_centring(square), square, total, *root)
                yield from _quotient(root[-1])


def _is_square(node: ir.Node) -> bool:
    if op_of(node) == "Pow":
        exponent = parameter(node, 1)
        return exponent is None or bool((exponent == 2).all())
    return op_of(node) == "Mul" and node.inputs[0] is node.inputs[1]


def _centring(square: ir.Node) -> list[ir.Node]:
    node = data(square).producer()
    if node is not None and op_of(node) == "Cast":
        return [node, *_centring(node)]
    if node is None or op_of(node) != "Sub":
        return []
    return [node, *(mean for mean in node.predecessors() if op_of(mean) == "ReduceMean")]


def _quotient(root: ir.Node) -> list[ir.Node]:
    path = _path(root, _TO_QUOTIENT, ("Div", "Mul"), _STEPS)
    if path and op_of(path[-1]) == "Div" and data(path[-1]).const_value is not None:  # 1 / root
        path += _path(path[-1], ("Cast",), ("Mul",), 1)
    return path


def _path(start: ir.Node, through: tuple[str, ...], ends: tuple[str, ...], steps: int) -> list[ir.Node]:
    """The nodes after `start` up to the first of `ends`, or none."""
    for node in start.successors():
        if op_of(node) in ends:
            return [node]
        if steps and op_of(node) in through and (rest := _path(node, through, ends, steps - 1)):
            return [node, *rest]
    return []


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
        self._editor = Editor(model)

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
                lifted[value].name = self._editor.fresh(f"{value.name}_lifted")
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
        result = ir.Value(name=self._editor.fresh(stem), type=ir.TensorType(FLOAT))
        return ir.node(op, inputs, attributes, outputs=[result], name=result.name)
