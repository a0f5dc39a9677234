"""What a rule works with: one node, and the means to build its replacement."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import onnx_ir as ir

from edgekit.graph.editor import Editor
from edgekit.graph.nodes import data, is_static, multiply_accumulates, shape_of, size_of, variables
from edgekit.targets import Sdk
from edgekit.tidl.offload.placement import follows_work, obstacle, precedes_work

T = TypeVar("T")
# Assumed, not measured: a quarter of the accelerator's 4 TMAC/s, against 4 GB/s of copies and 30 GMAC/s.
_MACS_PER_BYTE, _MACS_PER_ARM_MAC = 256, 32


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

    @property
    def is_before_work(self) -> bool:
        return precedes_work(self.node)

    @property
    def splits(self) -> bool:
        """Whether it would lie between two subgraphs if it stayed on the Arm."""
        return self.is_before_work and follows_work(self.node)

    def require_worth(self, work: int) -> None:
        """Decline a form whose multiply-accumulates take longer than the trip to the Arm that they save."""
        copied = 4 * sum(map(size_of, (*variables(self.node), *self.node.outputs)))
        if work > _MACS_PER_BYTE * copied + _MACS_PER_ARM_MAC * multiply_accumulates(self.node):
            raise Declined(
                f"its exact form takes {work / 1e6:,.0f} million multiply-accumulates, "
                f"and would save copying only {copied:,} bytes"
            )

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
    reads_fusions: bool = False  # other rules leave alone the nodes that TIDL makes one layer of
    is_final: bool = True  # or else it may leave nodes for later rules, or for the Arm
