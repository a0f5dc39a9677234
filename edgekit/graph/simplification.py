"""What onnxruntime does to a graph before a provider sees it, unless its optimizations are off."""

import tempfile
from pathlib import Path

import onnx
import onnxruntime as ort

_NEWER_THAN_TIS = ["Pad_Fusion"]  # as it also folds a Pad into a pool, which 1.15 does not


def simplified_nodes(path: Path) -> list[str]:
    """The names of the nodes that it removes or adds, going by this machine's onnxruntime."""
    options = ort.SessionOptions()
    options.log_severity_level = 4
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    with tempfile.TemporaryDirectory() as scratch:
        options.optimized_model_filepath = str(Path(scratch, "model.onnx"))
        ort.InferenceSession(
            str(path), options, ["CPUExecutionProvider"], disabled_optimizers=_NEWER_THAN_TIS
        )
        return sorted(_names(path) ^ _names(Path(options.optimized_model_filepath)))


def _names(path: Path) -> set[str]:
    return {node.name or node.output[0] for node in onnx.load(path).graph.node if node.op_type != "Constant"}
