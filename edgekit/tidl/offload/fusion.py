"""Runs of nodes that TIDL makes one layer of.

Its importer has no Gelu node, and it follows a LayerNormalization node with two more layers, which round
again. So edgekit hands both over spelt out, exactly as TIDL recognises them.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from edgekit.graph.nodes import attribute, data, op_of, parameter, shape_of

NORM, GELU = "LayerNormalization", "Gelu"
ROOT_OF_TWO = math.sqrt(2)


@dataclass(frozen=True)
class Fusion:
    op: str
    nodes: tuple[ir.Node, ...]


@dataclass(frozen=True)
class _Pattern:
    op: str
    steps: tuple[str, ...]  # each reads the one before it
    fits: Callable[[list[ir.Node]], bool]


def _is_scalar(node: ir.Node, wanted: float) -> bool:
    found = parameter(node, 1)
    return bool(np.size(found) == 1 and found == np.float32(wanted) and found.dtype == np.float32)


def _is_norm(nodes: list[ir.Node]) -> bool:
    mean, centred, square, variance, floored, deviation, result = nodes
    last = ([-1], [len(shape_of(data(mean))) - 1])
    return (
        all(attribute(node, "axes") in last and attribute(node, "keepdims", 1) for node in (mean, variance))
        and data(mean).producer() is not None  # or TIDL crashes
        and list(centred.inputs) == [data(mean), *mean.outputs]
        and list(result.inputs) == [*centred.outputs, *deviation.outputs]
        and _is_scalar(square, 2)
        and np.size(parameter(floored, 1, ())) == 1
    )


def _is_gelu(nodes: list[ir.Node]) -> bool:
    scaled, _, raised, product, halved = nodes
    is_gated = set(product.inputs) == {data(scaled), *raised.outputs}
    return is_gated and _is_scalar(scaled, ROOT_OF_TWO) and _is_scalar(raised, 1) and _is_scalar(halved, 0.5)


_PATTERNS = (
    _Pattern(NORM, ("ReduceMean", "Sub", "Pow", "ReduceMean", "Add", "Sqrt", "Div"), _is_norm),
    _Pattern(GELU, ("Div", "Erf", "Add", "Mul", "Mul"), _is_gelu),
)


def fusion_of(node: ir.Node) -> Fusion | None:
    """The run that `node` is a part of."""
    for pattern in _PATTERNS:
        for place in (place for place, op in enumerate(pattern.steps) if op == op_of(node)):
            nodes = _run_through(node, pattern.steps, place)
            if nodes and _is_closed(nodes) and pattern.fits(nodes):
                return Fusion(pattern.op, tuple(nodes))
    return None


def whole_layer(node: ir.Node) -> tuple[ir.Node, ...]:
    fusion = fusion_of(node)
    return fusion.nodes if fusion else (node,)


def _run_through(node: ir.Node, steps: tuple[str, ...], place: int) -> list[ir.Node] | None:
    nodes = [node]
    for op in reversed(steps[:place]):
        if not (earlier := [other for other in nodes[0].predecessors() if op_of(other) == op]):
            return None
        nodes.insert(0, earlier[-1])
    for op in steps[place + 1 :]:
        if not (later := [other for other in nodes[-1].successors() if op_of(other) == op]):
            return None
        nodes.append(later[0])
    return nodes


def _is_closed(nodes: list[ir.Node]) -> bool:
    inner = (node.outputs[0] for node in nodes[:-1])
    return all(set(value.consumers()) <= set(nodes) and not value.is_graph_output() for value in inner)
