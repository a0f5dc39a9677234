import tracemalloc

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from edgekit.errors import InputError
from edgekit.frontend.signature import read_inputs
from edgekit.tensors import TensorSpec

INPUTS = [TensorSpec("x", (-1, 3, 8), "float32"), TensorSpec("ids", (2,), "int64")]


def model(weights):
    inputs = [
        helper.make_tensor_value_info("x", TensorProto.FLOAT, ["N", 3, 8]),
        helper.make_tensor_value_info("w", TensorProto.FLOAT, [weights]),
        helper.make_tensor_value_info("ids", TensorProto.INT64, [2]),
    ]
    stored = [numpy_helper.from_array(np.ones(weights, np.float32), "w")]
    output = helper.make_tensor_value_info("y", TensorProto.FLOAT, None)
    nodes = [helper.make_node("Gather", ["w", "ids"], ["y"])]
    return helper.make_model(helper.make_graph(nodes, "g", inputs, [output], stored))


def test_weights_are_neither_read_nor_taken_for_inputs(tmp_path):
    onnx.save(model(2_000_000), tmp_path / "m.onnx")
    tracemalloc.start()
    inputs = read_inputs(tmp_path / "m.onnx")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert inputs == INPUTS
    assert peak < 1_000_000


def test_the_side_file_is_not_needed(tmp_path):
    onnx.save(model(1000), tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    (tmp_path / "m.data").unlink()
    assert read_inputs(tmp_path / "m.onnx") == INPUTS


def test_cut_files_and_noise_are_refused(tmp_path):
    whole, rng = model(4).SerializeToString(), np.random.default_rng(0)
    for size in range(len(whole) - 10):
        for content in (whole[:size], rng.bytes(size)):
            (tmp_path / "m.onnx").write_bytes(content)
            with pytest.raises(InputError, match="not an ONNX model"):
                read_inputs(tmp_path / "m.onnx")
