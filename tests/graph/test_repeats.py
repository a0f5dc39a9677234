import numpy as np
import onnx
import onnx_ir as ir
import pytest

from edgekit.graph.folding import merge_repeats
from edgekit.graph.session import Session
from edgekit.tidl.model_file import simplified_nodes


@pytest.mark.parametrize(("second", "divisions"), [(2.0, 1), (3.0, 2)])
def test_only_equal_work_is_merged_and_onnxruntime_finds_no_more(second, divisions, tmp_path):
    model = ir.from_onnx_text(f"""<ir_version: 8, opset_import: ["": 17]>
        g (float[2] x) => (float[2] y) <float a = {{2}}, float b = {{{second}}}> {{
            p = Div(x, a)  q = Div(x, b)  e = Exp(p)  y = Sub(e, q) }}""")
    merge_repeats(model, ())
    onnx.save(ir.to_proto(model), path := tmp_path / "model.onnx")
    x = np.array([-3, 5], np.float32)
    assert [node.op_type for node in model.graph].count("Div") == divisions
    np.testing.assert_allclose(Session(path).run({"x": x})["y"], np.exp(x / 2) - x / second, rtol=1e-6)
    assert simplified_nodes(onnx.load(path)) == []


def test_a_repeat_that_is_an_output_is_the_one_that_stays(tmp_path):
    model = ir.from_onnx_text("""<ir_version: 8, opset_import: ["": 17]>
        g (float[2] x) => (float[2] y, float[2] q) { p = Exp(x)  a = Sin(p)  q = Exp(x)  b = Sin(q)
            y = Add(a, b) }""")
    merge_repeats(model, ())
    onnx.save(ir.to_proto(model), path := tmp_path / "model.onnx")
    found = Session(path).run({"x": (x := np.array([-3, 1], np.float32))})
    assert [node.op_type for node in model.graph] == ["Exp", "Sin", "Add"]
    np.testing.assert_allclose([found["y"], found["q"]], [2 * np.sin(np.exp(x)), np.exp(x)], rtol=1e-5)
