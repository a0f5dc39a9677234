"""Checks that hold for every sim.onnx."""

import numpy as np
import onnx
import onnxruntime as ort

INTEGER_KERNELS = ("QLinear", "QGemm", "ConvInteger", "MatMulInteger", "DynamicQuantize", "MatMulNBits")


def run(model, frames, optimized_to=None):
    """Node by node; or, given a file for the optimized graph, with all of onnxruntime's optimizations."""
    options = ort.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    if optimized_to is None:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    else:
        options.optimized_model_filepath = str(optimized_to)
    session = ort.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    names = [value.name for value in session.get_outputs()]
    return [dict(zip(names, session.run(names, frame), strict=True)) for frame in frames]


def assert_same_on_every_host(sim, frames, folder):
    """An integer kernel would saturate on hosts without VNNI."""
    path = folder / "optimized.onnx"
    for optimized, plain in zip(run(sim, frames, path), run(sim, frames), strict=True):
        for name, values in plain.items():
            np.testing.assert_array_equal(optimized[name], values, err_msg=name)
    operators = {node.op_type for node in onnx.load(path).graph.node}
    assert not [operator for operator in operators if operator.startswith(INTEGER_KERNELS)]
