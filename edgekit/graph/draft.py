"""Writing a new graph from front to back."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx import helper
from onnx.helper import get_attribute_value, make_attribute

from edgekit.graph.nodes import constant, name_of, reads
from edgekit.tensors import Array, TensorSpec


class Draft:
    def __init__(self, opsets: Mapping[str, int], reserved: Iterable[str] = ()) -> None:
        self.opsets = dict(opsets)
        self._model = onnx.ModelProto(producer_name="edgekit")
        self._taken = set(reserved)
        self._stored: set[str] = set()
        self._own: dict[str, str] = {}

    def __len__(self) -> int:
        return len(self._model.graph.node)

    def fresh(self, wanted: str) -> str:
        while wanted in self._taken:
            wanted += "_"
        self._taken.add(wanted)
        return wanted

    def own(self, wanted: str) -> str:
        """A name that is fresh the first time, and the same ever after."""
        if wanted not in self._own:
            self._own[wanted] = self.fresh(wanted)
        return self._own[wanted]

    def store(self, name: str, values: Array) -> str:
        if name not in self._stored:
            self._stored.add(name)
            self._model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
        return name

    def add(self, op: str, operands: Iterable[Any], output: str, name: str = "", **attributes: Any) -> str:
        """Add a node. An operand is a tensor's name, an array, a float32 number, or None."""
        inputs = [
            item or "" if isinstance(item, str | None) else self._operand(item, f"{output}/{k}")
            for k, item in enumerate(operands)
        ]
        self._model.graph.node.append(helper.make_node(op, inputs, [output], name, **attributes))
        return output

    def then(self, op: str, value: str, *operands: Any, **attributes: Any) -> str:
        """Add a node whose result needs no particular name."""
        return self.add(op, [value, *operands], self.fresh(f"{value}/{op}"), **attributes)

    def copy(self, node: ir.Node, inputs: Sequence[str] = (), outputs: Sequence[str] = ()) -> None:
        """Add a node of another graph with its constants, and new names for its variables if given."""
        proto, renamed = ir.serde.serialize_node(node), iter(inputs)
        for value in reads(node):
            if (values := constant(value)) is not None:
                self.store(name_of(value), values)
        for index, operand in enumerate(node.inputs):
            if inputs and operand is not None and operand.const_value is None:
                proto.input[index] = next(renamed)
        if outputs:
            proto.output[:] = outputs
        if node.graph is not None:
            source, target = node.graph.opset_imports[""], self.opsets[""]
            upgrade(proto, source, target, lambda values: self._operand(values, f"{proto.output[0]}/axes"))
        self._model.graph.node.append(proto)

    def finish(
        self, inputs: Iterable[TensorSpec], outputs: Iterable[TensorSpec | str], ir_version: int = 10
    ) -> onnx.ModelProto:
        graph = self._model.graph
        graph.name = "subgraph"  # TIDL names its files after the graph
        graph.input.extend(map(value_info, inputs))
        graph.output.extend(map(value_info, outputs))
        self._model.opset_import.extend(helper.make_opsetid(*pair) for pair in self.opsets.items())
        self._model.ir_version = ir_version
        return self._model

    def _operand(self, item: Array | float, name: str) -> str:
        return self.store(
            self.fresh(name), item if isinstance(item, np.ndarray) else np.array(item, np.float32)
        )


def value_info(tensor: TensorSpec | str) -> onnx.ValueInfoProto:
    if isinstance(tensor, str):
        return onnx.ValueInfoProto(name=tensor)
    shape = None if tensor.shape == (-1,) else [None if size < 0 else size for size in tensor.shape]
    return helper.make_tensor_value_info(
        tensor.name, helper.np_dtype_to_tensor_dtype(np.dtype(tensor.dtype)), shape
    )


def pruned(model: onnx.ModelProto) -> onnx.ModelProto:
    """Without the nodes that no output needs, which onnxruntime would run all the same."""
    nodes, needed = model.graph.node, {value.name for value in model.graph.output}
    if not any(item.HasField("g") for node in nodes for item in node.attribute):
        for index in reversed(range(len(nodes))):
            if needed.isdisjoint(nodes[index].output):
                del nodes[index]
            else:
                needed.update(nodes[index].input)
    return model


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
