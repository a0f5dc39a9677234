"""Heads whose logits run far below 0. One scale for all would blur those that decide a score."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from edgekit.frontend.ends import with_outputs
from edgekit.graph.editor import Editor
from edgekit.graph.nodes import attributes, data, name_of, op_of, parameter
from edgekit.graph.session import results
from edgekit.targets import Sdk
from edgekit.tensors import Feed
from edgekit.tidl.offload.placement import Reasons, obstacle, precedes_work

SEAM = 7  # a score is all but 0 below minus this
_FAR, _LOPSIDED = 32, 3
_JOIN = "/near_and_far"
_BOUNDING = {"Relu", "Clip", "Sigmoid"}


def split_far_logits(model: ir.Model, sdk: Sdk, frames: Sequence[Feed], kept: Sequence[ir.Node]) -> Reasons:
    """Compute such a head as two, above and below a seam. Returns the nodes that join them, in float."""
    heads = [node for node in model.graph if node not in kept and _is_open_head(node, sdk)]
    if not heads or not frames:
        return {}
    names = [name_of(node.outputs[0]) for node in heads]
    lows, highs = np.zeros(len(heads)), np.zeros(len(heads))
    for found in results(with_outputs(model, names), frames):
        lows = np.minimum(lows, [found[name].min() for name in names])
        highs = np.maximum(highs, [found[name].max() for name in names])
    editor = Editor(model)
    joins = [
        _split(editor.at(node), node)
        for node, low, high in zip(heads, lows, highs, strict=True)
        if -low > max(_FAR, _LOPSIDED * high)
    ]
    editor.sweep()
    return dict.fromkeys(joins, "joins the logits near 0 with those far below, which need a coarser scale")


def holds_near_logits(join: ir.Node, tensor: str) -> bool:
    """Whether `tensor` is the upper part of a split head. It lies SEAM above the logits."""
    return op_of(join) == "Sub" and _JOIN in name_of(join) and data(join).name == tensor


def _is_open_head(node: ir.Node, sdk: Sdk) -> bool:
    is_open = op_of(node) == "Conv" and _BOUNDING.isdisjoint(map(op_of, node.successors()))
    return is_open and not precedes_work(node) and not obstacle(node, sdk)


def _split(editor: Editor, node: ir.Node) -> ir.Node:
    weights = parameter(node, 1)
    bias = parameter(node, 2, np.zeros(len(weights), np.float32))
    above, below = (
        editor.add(
            "Relu", editor.add("Conv", data(node), sign * weights, sign * (bias + SEAM), **attributes(node))
        )
        for sign in (1, -1)
    )
    whole = editor.at(node, name_of(node) + _JOIN).add("Sub", above, below)
    join = editor.added[-1]
    editor.replace(node.outputs[0], editor.add("Add", whole, np.array(-SEAM, np.float32)))
    return join
