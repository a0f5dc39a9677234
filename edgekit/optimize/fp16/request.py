"""What the user asks of the fp16 step."""

import difflib
import math
from collections.abc import Collection
from dataclasses import dataclass

import onnx_ir as ir

from edgekit.errors import InputError
from edgekit.graph.nodes import name_of
from edgekit.optimize.fp16.operands import known_operators


@dataclass(frozen=True, kw_only=True)
class Fp16Request:
    block_ops: tuple[str, ...] = ()
    block_nodes: tuple[str, ...] = ()
    half_io: bool = False
    tolerance: float | None = None  # the largest absolute difference in any output element

    def checked(self, *, asked: bool, has_data: bool) -> "Fp16Request | None":
        """None if the step was not asked for."""
        if not asked and self != Fp16Request():
            raise InputError(
                "--tolerance, --block-op, --block-node and --fp16-io belong to --fp16.",
                "Add --fp16, or leave them out.",
            )
        if self.tolerance is not None and not has_data:
            raise InputError("--tolerance means nothing on random inputs.", "Give real ones with --data.")
        if self.tolerance is not None and not 0 < self.tolerance < math.inf:
            raise InputError(
                f"--tolerance must be a positive number, not {self.tolerance}.",
                "Give the largest difference that any output element may show, such as 0.01.",
            )
        return self if asked else None

    def require_names(self, model: ir.Model) -> None:
        """An operator type may be absent, so that one list serves a folder of models; a node may not."""
        nodes = list(model.graph.all_nodes())
        operators = known_operators() | {node.op_type for node in nodes}
        require_known(self.block_ops, operators, "--block-op: there is no operator type")
        require_known(self.block_nodes, set(map(name_of, nodes)), "--block-node: the model has no node")

    def blocked(self, model: ir.Model) -> list[ir.Node]:
        nodes = model.graph.all_nodes()
        return [node for node in nodes if node.op_type in self.block_ops or node.name in self.block_nodes]


def require_known(names: Collection[str], known: Collection[str], complaint: str) -> None:
    for name in names:
        if name not in known:
            close = ", ".join(map(repr, difflib.get_close_matches(name, sorted(known))))
            raise InputError(
                f"{complaint} {name!r}.",
                (f"Did you mean {close}? " if close else "Check the spelling. ")
                + "With --fuse, names are those of the fused model.",
            )
