"""Attention as onnxruntime's MultiHeadAttention.

The attention fusions of onnxruntime and onnxscript each know the graphs of one exporter, and neither knows
what TorchScript traces from current transformers. So this replaces only the core, which all of them share.
"""

from collections.abc import Sequence
from functools import reduce

import numpy as np
import onnx_ir as ir

from edgekit.bundle import Feed
from edgekit.graph.editor import Editor
from edgekit.graph.nodes import attribute, data, op_of
from edgekit.optimize.fusion.blocks import Block, Sizes, find_block, number

_HEADS_FIRST = [0, 2, 1, 3]  # its own inverse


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
