import onnx
import pytest
from onnx import helper

from edgekit.errors import InputError
from edgekit.frontend.onnx_file import fix_shapes, load_model

OPSETS = [helper.make_opsetid("", 17), helper.make_opsetid("local", 1)]


def value(name, kind=onnx.TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, kind, ["n"])


def model_of(nodes, functions=()):
    graph = helper.make_graph(nodes, "g", [value("x"), value("c", onnx.TensorProto.BOOL)], [value("y0")])
    return helper.make_model(graph, opset_imports=OPSETS, functions=functions)


def branches(depth):
    model = model_of([])
    graph = model.graph
    for level in range(depth):
        node = graph.node.add(op_type="If", input=["c"], output=[f"y{level}"])
        graph = node.attribute.add(name="then_branch", type=onnx.AttributeProto.GRAPH).g
        graph.output.append(value(f"y{level + 1}"))
    graph.node.add(op_type="Relu", input=["x"], output=[f"y{depth}"])
    return model


def calls(depth, width=1, last=("Relu", "")):
    functions = []
    for level in range(depth):
        op, domain = last if level == depth - 1 else (f"f{level + 1}", "local")
        body = [helper.make_node(op, [f"t{k}"], [f"t{k + 1}"], domain=domain) for k in range(width)]
        functions.append(helper.make_function("local", f"f{level}", ["t0"], [f"t{width}"], body, OPSETS))
    return model_of([helper.make_node("f0", ["x"], ["y0"], domain="local")], functions)


@pytest.fixture
def load(tmp_path):
    def save_and_load(model):
        (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
        return load_model(tmp_path / "m.onnx")

    return save_and_load


@pytest.mark.parametrize("nested", [branches, calls])
def test_nesting_is_read_up_to_the_limit_and_refused_beyond(load, nested):
    assert len(load(nested(30)).graph) == 1
    for depth in (31, 60):
        with pytest.raises(InputError, match="more than 30 deep"):
            load(nested(depth))


def test_functions_that_never_end_or_multiply_are_refused(load):
    with pytest.raises(InputError, match="more than 30 deep"):
        load(calls(2, last=("f0", "local")))
    with pytest.raises(InputError, match="1,000,000 nodes"):
        load(calls(25, width=4))


def test_an_input_beyond_the_limit_is_refused(load):
    assert fix_shapes(load(calls(1)), {"x": (2**28,), "c": (1,)}) == []
    with pytest.raises(InputError, match="'x' of shape"):
        fix_shapes(load(calls(1)), {"x": (2**28 + 1,)})
