"""An ONNX model as onnxruntime holds it: shapes known, Constant nodes turned into initializers."""

import onnx
from onnx import helper, numpy_helper


def attributes(node):
    values = {item.name: helper.get_attribute_value(item) for item in node.attribute}
    return {key: value.decode() if isinstance(value, bytes) else value for key, value in values.items()}


class Graph:
    def __init__(self, model):
        self.model = onnx.shape_inference.infer_shapes(model)
        graph = self.model.graph
        self.name = graph.name
        self.constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
        self.nodes = []
        for node in graph.node:
            if node.op_type == "Constant" and node.attribute[0].name == "value":
                self.constants[node.output[0]] = numpy_helper.to_array(node.attribute[0].t)
            else:
                self.nodes.append(node)
        self.inputs = [value.name for value in graph.input if value.name not in self.constants]
        self.outputs = [value.name for value in graph.output]
        self.types = {
            value.name: value.type.tensor_type for value in (*graph.input, *graph.value_info, *graph.output)
        }

    def shape(self, name):
        """The static shape, or None."""
        if name not in self.types or not self.types[name].HasField("shape"):
            return None
        shape = [dim.dim_value for dim in self.types[name].shape.dim]
        return shape if all(shape) else None

    def element_type(self, name):
        return self.types[name].elem_type if name in self.types else onnx.TensorProto.FLOAT

    def argument(self, node, position, attribute=None, default=None):
        """A constant input, which older opsets give as an attribute."""
        if position < len(node.input) and node.input[position]:
            return self.constants[node.input[position]]
        return attributes(node).get(attribute, default)

    def variables(self, node):
        return [name for name in node.input if name and name not in self.constants]

    def reads(self, nodes):
        """The tensors that these nodes need from others."""
        made = {name for node in nodes for name in node.output}
        return list(
            dict.fromkeys(name for node in nodes for name in self.variables(node) if name not in made)
        )

    def gives(self, nodes):
        """The tensors that others need from these nodes."""
        inside = {node.output[0] for node in nodes}
        wanted = {name for node in self.nodes if node.output[0] not in inside for name in node.input if name}
        return [name for node in nodes for name in node.output if name in wanted or name in self.outputs]

    def piece(self, nodes):
        """These nodes as a step that stock onnxruntime runs."""
        inputs, outputs = self.reads(nodes), self.gives(nodes)
        used = sorted({name for node in nodes for name in node.input} & self.constants.keys())
        graph = helper.make_graph(
            nodes,
            "piece",
            [helper.make_tensor_value_info(name, self.element_type(name), None) for name in inputs],
            [helper.make_empty_tensor_value_info(name) for name in outputs],
            [numpy_helper.from_array(self.constants[name], name) for name in used],
        )
        model = helper.make_model(
            graph, opset_imports=self.model.opset_import, ir_version=max(self.model.ir_version, 4)
        )
        return {"kind": "onnx", "inputs": inputs, "outputs": outputs, "model": model.SerializeToString()}
