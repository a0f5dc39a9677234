"""Carrying a node from opset 13 or later up to 21, where a few operators changed their form or defaults."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
from onnx.helper import get_attribute_value, make_attribute

from edgekit.bundle import Array


def upgrade(node: onnx.NodeProto, source: int, target: int, store: Callable[[Array], str]) -> None:
    """Edit `node` and its bodies. `store` adds a constant to the model, and returns its name."""
    for body in (item.g for item in node.attribute if item.HasField("g")):
        for inner in body.node:
            upgrade(inner, source, target, store)

    def take(name: str, default: Any = None) -> Any:
        for index, item in enumerate(node.attribute):
            if item.name == name:
                del node.attribute[index]
                return get_attribute_value(item)
        return default

    def put(name: str, value: object) -> None:
        node.attribute.append(make_attribute(name, value))

    op = "" if node.domain else node.op_type
    if op == "RoiAlign" and source < 16 <= target:
        put("coordinate_transformation_mode", "output_half_pixel")
    elif op.startswith("Reduce") and source < 18 <= target and (axes := take("axes")):
        node.input.append(store(np.array(axes, np.int64)))
    elif op == "Split" and source < 18 <= target and not any(node.input[1:]):
        del node.input[1:]
        put("num_outputs", len(node.output))
    elif op == "GridSample" and source < 20 <= target:
        mode = take("mode", b"bilinear")
        put("mode", {b"bilinear": b"linear", b"bicubic": b"cubic"}.get(mode, mode))
    elif op == "DFT" and source < 20 <= target:
        node.input[:] = [*[*node.input, ""][:2], store(np.array(take("axis", 1), np.int64))]
