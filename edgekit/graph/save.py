"""Writing models for other programs to read."""

from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir


def save_for_tidl(model: ir.Model, path: Path) -> None:
    """With every tensor's shape, and without the exporter's notes, which old readers do not know."""
    proto = ir.to_proto(model)
    graph = proto.graph
    graph.name = "subgraph"  # TIDL names its files after the graph
    items: tuple[Any, ...] = (
        proto,
        graph,
        *graph.node,
        *graph.input,
        *graph.output,
        *graph.value_info,
        *graph.initializer,
    )
    for item in items:
        item.ClearField("doc_string")
        item.ClearField("metadata_props")
    stored = {tensor.name for tensor in graph.initializer}
    computed = [value for value in graph.value_info if value.name not in stored]
    del graph.value_info[:]
    graph.value_info.extend(computed)
    save(proto, path)


def save(model: onnx.ModelProto, path: Path) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(model.SerializeToString(deterministic=True))
