"""Finding softmax(scale * Q @ K + mask) @ V, however an exporter spelled it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from edgekit.bundle import Feed
from edgekit.graph.editor import Editor
from edgekit.graph.nodes import attribute, data, name_of, only_consumer, op_of
from edgekit.optimize.running import session_of

Shape = tuple[int, ...]
_MEASURED = {"MatMul", "Softmax", "Add", "Mul", "Div", "Where", "Reshape", "Transpose"}
_MASKED = -1e9  # a score from here down absorbs what is added to it


class Sizes:
    """Each tensor's shape on several frames. Shape inference loses track of them in traced exports."""

    def __init__(self, model: ir.Model, frames: Sequence[Feed]) -> None:
        probe = model.clone()
        editor = Editor(probe)
        nodes = [node for node in probe.graph if op_of(node) in _MEASURED]
        values = {name_of(v): v for node in nodes for v in (*node.inputs, *node.outputs) if v is not None}
        asked = {name: editor.at(None, name).add("Shape", value) for name, value in values.items()}
        probe.graph.outputs[:] = list(asked.values())
        results = list(map(session_of(probe).run, frames))
        self._shapes = {
            name: [tuple(result[name_of(shape)].tolist()) for result in results]
            for name, shape in asked.items()
        }

    def of(self, value: ir.Value) -> list[Shape]:
        return self._shapes[name_of(value)]


@dataclass
class Block:
    """Operands are [batch, heads, tokens, size], or lack the heads. `key` has its last two axes swapped."""

    result: ir.Node
    query: ir.Value
    key: ir.Value
    value: ir.Value
    scale: float = 1.0
    computed_scales: list[tuple[str, ir.Value]] = field(default_factory=list)  # Mul or Div, and by what
    masks: list[ir.Value] = field(default_factory=list)  # added to the scores
    fills: list[ir.Node] = field(default_factory=list)  # Where nodes that blank scores
    zero_nan: bool = False  # rows that are masked throughout give 0


def find_block(softmax: ir.Node, sizes: Sizes, opset: int) -> Block | None:
    shapes = sizes.of(softmax.outputs[0])
    rank = len(shapes[0])
    if rank not in (3, 4) or attribute(softmax, "axis", -1 if opset >= 13 else 1) % rank != rank - 1:
        return None
    weights, zero_nan = _past_nan_guard(softmax.outputs[0])
    while (result := only_consumer(weights)) is not None and _is_float_cast(result):
        weights = result.outputs[0]
    if result is None or op_of(result) != "MatMul" or data(result) is not weights:
        return None
    block = Block(result, weights, weights, data(result, 1), zero_nan=zero_nan)
    scores = data(softmax)
    while (inner := _unmasked(scores, block)) is not None:
        scores = inner
    while (inner := _unscaled(scores, block, sizes)) is not None:
        scores = inner
    product = scores.producer()
    if product is None or op_of(product) != "MatMul" or sizes.of(scores) != shapes:
        return None
    block.query, block.key = (_without_factor(data(product, side), block) for side in (0, 1))
    return block if _fits(block, sizes, shapes) else None


def number(value: ir.Value) -> float | None:
    tensor = ir.convenience.get_const_tensor(value)
    return float(tensor.numpy().item()) if tensor is not None and tensor.size == 1 else None


def _fits(block: Block, sizes: Sizes, scores: list[Shape]) -> bool:
    """Nothing is broadcast over batch or heads, and the heads keep their number and size."""
    operands = [sizes.of(value) for value in (block.query, block.key, block.value)]
    same = all(got[:-2] == s[:-2] for shapes in operands for got, s in zip(shapes, scores, strict=True))
    layouts = {(q[1:-2], q[-1], v[-1]) for q, _, v in zip(*operands, strict=True)}
    return same and len(layouts) == 1 and bool(np.isfinite(block.scale)) and block.scale != 0


def _is_float_cast(node: ir.Node) -> bool:
    """Traced code casts float32 to itself. After a true cast the types disagree, and the check sees that."""
    return op_of(node) == "Cast" and attribute(node, "to") == ir.DataType.FLOAT


def _past_nan_guard(weights: ir.Value) -> tuple[ir.Value, bool]:
    readers = {op_of(node): node for node in weights.consumers()}
    if (
        len(weights.consumers()) == 2
        and readers.keys() == {"IsNaN", "Where"}
        and not weights.is_graph_output()
    ):
        where = readers["Where"]
        if data(where).producer() is readers["IsNaN"] and number(data(where, 1)) == 0:
            return where.outputs[0], True
    return weights, False


def _leads_to_product(value: ir.Value, depth: int = 5) -> bool:
    node = value.producer()
    if node is None or not depth or op_of(node) not in ("MatMul", "Add", "Mul", "Div", "Where", "Cast"):
        return False
    return op_of(node) == "MatMul" or any(
        _leads_to_product(v, depth - 1) for v in node.inputs if v is not None
    )


def _unmasked(scores: ir.Value, block: Block) -> ir.Value | None:
    node = scores.producer()
    if node is None or only_consumer(scores) is None:
        return None
    if _is_float_cast(node):
        return data(node)
    for side in (0, 1):
        if op_of(node) == "Add" and _leads_to_product(data(node, side)):
            block.masks.append(data(node, 1 - side))
            return data(node, side)
        if op_of(node) == "Where" and (number(data(node, 1 + side)) or 0) <= _MASKED:
            block.fills.append(node)
            return data(node, 2 - side)
    return None


def _unscaled(scores: ir.Value, block: Block, sizes: Sizes) -> ir.Value | None:
    if (inner := _without_factor(scores, block)) is not scores:
        return inner
    node = scores.producer()
    if (
        node is None
        or op_of(node) not in ("Mul", "Div")
        or any(np.prod(s) != 1 for s in sizes.of(data(node, 1)))
    ):
        return None
    block.computed_scales.append((node.op_type, data(node, 1)))
    return data(node)


def _without_factor(value: ir.Value, block: Block) -> ir.Value:
    node = value.producer()
    if node is not None and op_of(node) in ("Mul", "Div"):
        for side in (1, 0) if node.op_type == "Mul" else (1,):
            if factor := number(data(node, side)):
                block.scale *= factor if node.op_type == "Mul" else 1 / factor
                return data(node, 1 - side)
    return value
