"""Nodes that stay float32 before any trial, because fp16's range is too small for them."""

import math
from collections.abc import Iterable, Iterator

import onnx_ir as ir

from edgekit.graph.nodes import data, op_of, parameter, variables
from edgekit.optimize.fp16.constants import LARGEST
from edgekit.optimize.fp16.operands import TAKE_EITHER

HEADROOM = 2  # other inputs may give larger values than the measured ones

_SOURCES = ("If", "Loop", "Scan", "RandomNormal", "RandomUniform")  # of values that no operand determines
_SUMS = ("ReduceMean", "ReduceSum")
_TO_ROOT = (*_SUMS, "Add", "Max", "Clip", "Cast", "Div", "Mul")
_TO_QUOTIENT = ("Add", "Max", "Clip", "Cast", "Expand", "Reciprocal")
_STEPS = 3  # nodes between a normalisation's sum and its root, or its root and its quotient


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
