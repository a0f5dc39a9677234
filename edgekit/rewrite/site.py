"""What a rule works with: one node, and the means to build its replacement."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import onnx_ir as ir

from edgekit.graph.editor import Editor
from edgekit.graph.nodes import data, is_static, shape_of
from edgekit.targets import Sdk
from edgekit.tidl.offload.placement import obstacle

T = TypeVar("T")


class Declined(Exception):
    """A rule is meant for this node, and cannot help it. The text is for the user."""


def or_decline(value: T | None, reason: str) -> T:
    if value is None:
        raise Declined(reason)
    return value


@dataclass(frozen=True)
class Site:
    node: ir.Node
    editor: Editor
    sdk: Sdk

    @property
    def x(self) -> ir.Value:
        return data(self.node)

    @property
    def shape(self) -> tuple[int, ...]:
        return shape_of(self.x)

    @property
    def result_shape(self) -> tuple[int, ...]:
        return shape_of(self.node.outputs[0])

    @property
    def is_stuck(self) -> bool:
        return obstacle(self.node, self.sdk) is not None

    def accepts(self, value: ir.Value) -> bool:
        """Whether the accelerator takes the node that makes `value`."""
        node = value.producer()
        return node is not None and is_static(value) and obstacle(node, self.sdk) is None

    def reshaped(self, value: ir.Value, shape: tuple[int, ...]) -> ir.Value:
        return value if shape_of(value) == shape else self.editor.add("Reshape", value, shape)

    def cropped(self, value: ir.Value, axis: int, start: int, stop: int) -> ir.Value:
        if (start, stop) == (0, shape_of(value)[axis]):
            return value
        return self.editor.add("Slice", value, [start], [stop], [axis])

    def fitted(self, value: ir.Value, size: Sequence[int] = ()) -> ir.Value:
        """Without the rows and columns that lie beyond `size`, by default that of the node's own result."""
        for axis, stop in enumerate(size or self.result_shape[2:], 2):
            value = self.cropped(value, axis, 0, stop)
        return value


Replacement = ir.Value | list[ir.Value] | None


@dataclass(frozen=True)
class Rule:
    """`build` returns what stands for the node's outputs, or raises Declined.

    None means that there is nothing to explain: its pattern is not there, or TIDL takes the node as it is.
    """

    name: str
    summary: str
    ops: tuple[str, ...]
    build: Callable[[Site], Replacement]
    is_exact: bool = True
    readers_first: bool = False  # for patterns that are matched from their last node
