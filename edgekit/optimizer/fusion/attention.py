"""Finding softmax(scale * Q @ K + mask) @ V, however it was spelled, and making it a MultiHeadAttention.

The attention fusions of onnxruntime and onnxscript each know the graphs of one exporter, and neither knows
what TorchScript traces from current transformers. So this replaces only the core, which all of them share.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce

import numpy as np
import onnx_ir as ir

from edgekit.graph.editor import Editor
from edgekit.graph.nodes import attribute, data, name_of, only_consumer, op_of
from edgekit.optimizer.running import session_of
from edgekit.tensors import Feed

Shape = tuple[int, ...]
_MEASURED = {"MatMul", "Softmax", "Add", "Mul", "Div", "Where", "Reshape", "Transpose"}
_MASKED = -1e9  # a score from here down absorbs what is added to it
_HEADS_FIRST = [0, 2, 1, 3]  # its own inverse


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


def fuse_attention(model: ir.Model, frames: Sequence[Feed]) -> ir.Model:
    softmaxes = [node for node in model.graph if op_of(node) == "Softmax"]
    if not softmaxes:
        return model
    sizes, editor = Sizes(model, frames), Editor(model)
    blocks = [block for node in softmaxes if (block := find_block(node, sizes, editor.opset))]
    model.opset_imports.setdefault("com.microsoft", 1)
    # Last first: a block may read the result of an earlier one, whose readers are then all in place.
    for block in reversed(blocks):
        editor.replace(block.result.outputs[0], _attention(editor.at(block.result), block, sizes))
    editor.sweep()
    return model


def _attention(editor: Editor, block: Block, sizes: Sizes) -> ir.Value:
    _, *heads, _, size = sizes.of(block.query)[0]
    value_size = sizes.of(block.value)[0][-1]
    query = reduce(lambda x, step: editor.add(step[0], x, step[1]), block.computed_scales, block.query)
    if heads:
        operands = [
            editor.add("Reshape", _transposed(editor, value, perm), [0, 0, heads[0] * width])
            for value, perm, width in (
                (query, _HEADS_FIRST, size),
                (*_key(block.key, sizes), size),
                (block.value, _HEADS_FIRST, value_size),
            )
        ]
    else:
        operands = [query, _transposed(editor, block.key, [0, 2, 1]), block.value]
    bias = _bias(editor, block, operands[0], operands[1], has_heads=bool(heads))
    settings = {"num_heads": heads[0] if heads else 1, "scale": block.scale}
    result = editor.add("MultiHeadAttention", *operands, None, None, bias, **settings)
    editor.added[-1].domain = "com.microsoft"
    if block.zero_nan and bias is not None:
        result = editor.add("Where", editor.add("IsNaN", result), np.zeros((), _dtype(block)), result)
    return _with_heads(editor, block, result, [0, 0, *heads, value_size]) if heads else result


def _with_heads(editor: Editor, block: Block, result: ir.Value, shape: list[int]) -> ir.Value:
    """The readers that put the tokens first again skip both Transposes."""
    split = editor.add("Reshape", result, shape)
    for reader in block.result.outputs[0].consumers():
        undoes = op_of(reader) == "Transpose" and attribute(reader, "perm") == _HEADS_FIRST
        if undoes and not reader.outputs[0].is_graph_output():
            reader.outputs[0].replace_all_uses_with(split)
    return editor.add("Transpose", split, perm=_HEADS_FIRST)


def _key(key: ir.Value, sizes: Sizes) -> tuple[ir.Value, list[int]]:
    """A tensor, and the Transpose that gives [batch, tokens, heads, size] of it.

    PyTorch's SDPA swaps the key's last axes between two Reshapes, which merge and part batch and heads.
    """
    chain = [key]
    for op in ("Reshape", "Transpose", "Reshape"):
        node = chain[-1].producer()
        if node is None or op_of(node) != op or (op == "Transpose" and attribute(node, "perm") != [0, 2, 1]):
            return key, [0, 3, 1, 2]
        chain.append(data(node))
    wanted = [((b * h, t, d), (b, h, t, d)) for b, h, d, t in sizes.of(key)]
    is_swap = wanted == list(zip(sizes.of(chain[2]), sizes.of(chain[3]), strict=True))
    return (chain[3], _HEADS_FIRST) if is_swap else (key, [0, 3, 1, 2])


def _transposed(editor: Editor, value: ir.Value, perm: list[int]) -> ir.Value:
    while (node := value.producer()) is not None and op_of(node) == "Transpose" and attribute(node, "perm"):
        value, perm = data(node), [attribute(node, "perm")[axis] for axis in perm]
    return value if perm == sorted(perm) else editor.add("Transpose", value, perm=perm)


def _bias(
    editor: Editor, block: Block, query: ir.Value, key: ir.Value, *, has_heads: bool
) -> ir.Value | None:
    """All masks as one of [batch or 1, heads or 1, queries, keys]."""
    masks = list(block.masks)
    for where in block.fills:
        choices = [v if number(v) else np.zeros((), _dtype(block)) for v in (data(where, 1), data(where, 2))]
        masks.append(editor.add("Where", data(where), *choices))
    if not masks:
        return None
    lengths = [editor.add("Gather", editor.add("Shape", value), [1]) for value in (query, key)]
    shape = editor.add("Concat", [1, 1] if has_heads else [1], *lengths, axis=0)
    bias = editor.add("Expand", reduce(lambda one, other: editor.add("Add", one, other), masks), shape)
    return bias if has_heads else editor.add("Reshape", bias, editor.add("Concat", [0, 1], *lengths, axis=0))


def _dtype(block: Block) -> np.dtype[np.generic]:
    return (block.value.dtype or ir.DataType.FLOAT).numpy()
