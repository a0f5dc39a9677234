"""One node at a time: the types of its results, or their values if its operands are constant."""

import onnx
import onnx_ir as ir

from edgekit.graph.nodes import constant, name_of, reads, size_of
from edgekit.graph.session import Session
from edgekit.tensors import Array

_SHAPE_OPERAND_SIZE = 64  # larger constants are weights, which no shape depends on


def infer_types(node: ir.Node, opsets: dict[str, int]) -> None:
    """Set the outputs' types and shapes, where ONNX can tell them."""
    known = reads(node)
    if any(value.type is None for value in known):
        return
    types = {name_of(value): ir.serde.serialize_value(value).type for value in known}
    small = {
        name_of(value): ir.serde.serialize_tensor(value.const_value)
        for value in known
        if value.const_value is not None and size_of(value) <= _SHAPE_OPERAND_SIZE
    }
    try:
        schema = onnx.defs.get_schema(node.op_type, opsets.get(node.domain, 1), node.domain)
        found = onnx.shape_inference.infer_node_outputs(
            schema, ir.serde.serialize_node(node), types, small, opset_imports=_opset_ids(opsets)
        )
    except (onnx.defs.SchemaError, onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        return  # onnxruntime judges the node when the graph is run
    for value in node.outputs:
        if (proto := found.get(name_of(value))) is not None and proto.WhichOneof("value"):
            value.type = ir.serde.deserialize_type_proto_for_type(proto)
            if (shape := ir.serde.deserialize_type_proto_for_shape(proto)) is not None:
                value.shape = shape


def evaluate(node: ir.Node, opsets: dict[str, int]) -> list[Array]:
    stored = [(name_of(value), constant(value)) for value in reads(node)]
    graph = onnx.helper.make_graph(
        [ir.serde.serialize_node(node)],
        "constant",
        [],
        [onnx.ValueInfoProto(name=name_of(value)) for value in node.outputs],
        [onnx.numpy_helper.from_array(values, name) for name, values in stored if values is not None],
    )
    model = onnx.helper.make_model(graph, opset_imports=_opset_ids(opsets), ir_version=10)
    return list(Session(model, fast=True).run({}).values())


def _opset_ids(opsets: dict[str, int]) -> list[onnx.OperatorSetIdProto]:
    return [onnx.helper.make_opsetid(domain, version) for domain, version in opsets.items()]
