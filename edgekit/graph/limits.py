"""Sizes far beyond any real model's, refused before they cost time or memory."""

import math
from collections.abc import Iterable
from pathlib import Path

import onnx

from edgekit.errors import InputError

MAX_NESTING = 30  # protobuf itself reads little more
MAX_NODES = 1_000_000
MAX_INPUT_VALUES = 1 << 28


def check_nesting(proto: onnx.ModelProto, path: Path) -> None:
    """Subgraphs and calls of the model's own functions both count, and so does each call's every node."""
    functions = {(body.domain, body.name, body.overload): body for body in proto.functions}
    known: dict[tuple[tuple[str, str, str], int], int] = {}

    def count(nodes: Iterable[onnx.NodeProto], depth: int) -> int:
        if depth > MAX_NESTING:
            raise InputError(
                f"{path} nests subgraphs or functions more than {MAX_NESTING} deep.",
                "Export it with less control flow, and without modules as functions.",
            )
        total = 0
        for node in nodes:
            called = (node.domain, node.op_type, node.overload)
            if called in functions and (called, depth) not in known:
                known[called, depth] = count(functions[called].node, depth + 1)
            total += 1 + known.get((called, depth), 0)
            total += sum(count(part.g.node, depth + 1) for part in node.attribute if part.HasField("g"))
        return total

    if count(proto.graph.node, 0) > MAX_NODES:
        raise InputError(
            f"{path} has more than {MAX_NODES:,} nodes, with its functions expanded.", "Use a smaller model."
        )


def check_input_size(name: str, shape: list[int]) -> None:
    if math.prod(shape) > MAX_INPUT_VALUES:
        raise InputError(
            f"Input {name!r} of shape {shape} holds more than {MAX_INPUT_VALUES:,} values.",
            "Give a smaller size with --shape, or export the model at one.",
        )
