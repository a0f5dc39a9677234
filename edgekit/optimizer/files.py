"""Reading and writing models of any size."""

from collections.abc import Iterator
from pathlib import Path

import onnx
import onnx_ir as ir

from edgekit.frontend.onnx_file import MAX_BYTES, from_proto, parse, unreadable_side_file

SMALL_BYTES = 1024  # such a tensor may be a shape, which onnxruntime does not read from a side file


def load(path: Path, *, typed: bool = True) -> ir.Model:
    """Weights in side files stay there until they are read. Unless `typed`, outputs may be of any kind."""
    model = from_proto(parse(path), path) if typed else _untyped(path)
    ir.external_data.set_base_dir(model.graph, path.parent.absolute())
    try:
        for tensor in _external(model):
            tensor.numpy()  # maps it, which shows that the file is there and long enough
            tensor.release()
    except (OSError, ValueError) as error:
        raise unreadable_side_file(path, error) from error
    _embed(model, below=SMALL_BYTES)
    return model


def save(model: ir.Model, path: Path) -> list[Path]:
    """Return the files written: the model, and one side file if protobuf cannot hold the weights."""
    if weight_bytes(model) <= MAX_BYTES:
        path.write_bytes(whole(model).SerializeToString(deterministic=True))
        return [path]
    ir.save(model, path, "protobuf", side_file(path).name, SMALL_BYTES, convert_attributes=True)
    return [path, side_file(path)]


def whole(model: ir.Model) -> onnx.ModelProto:
    """With all weights inside. `model` stays as it is."""
    if _external(model):
        model = model.clone()
        _embed(model, below=MAX_BYTES)
    return ir.to_proto(model)


def side_file(path: Path) -> Path:
    return path.with_name(f"{path.name}.data")


def files_of(path: Path) -> set[Path]:
    """A model's file, and the side files that it names."""
    return {path} | {path.parent / tensor.location for tensor in _external(_untyped(path))}


def weight_bytes(model: ir.Model) -> int:
    return sum(tensor.nbytes for tensor in _tensors(model))


def _untyped(path: Path) -> ir.Model:
    """onnx_ir has no type for a map, such as scikit-learn's classifiers return."""
    proto = parse(path)
    for value in (*proto.graph.output, *proto.graph.value_info):
        value.ClearField("type")
    return from_proto(proto, path)


def _embed(model: ir.Model, below: int) -> None:
    def embedded(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        if isinstance(tensor, ir.ExternalTensor) and tensor.nbytes < below:
            return ir.external_data.convert_tensors_from_external([tensor])[0]
        return tensor

    for graph in model.graphs():
        for value in graph.initializers.values():
            if value.const_value is not None:
                value.const_value = embedded(value.const_value)
    for node, attribute in list(_tensor_attributes(model)):
        node.attributes.add(ir.AttrTensor(attribute.name, embedded(attribute.as_tensor())))


def _external(model: ir.Model) -> list[ir.ExternalTensor]:
    return [tensor for tensor in _tensors(model) if isinstance(tensor, ir.ExternalTensor)]


def _tensors(model: ir.Model) -> Iterator[ir.TensorProtocol]:
    for graph in model.graphs():
        yield from (v.const_value for v in graph.initializers.values() if v.const_value is not None)
    yield from (attribute.as_tensor() for _, attribute in _tensor_attributes(model))


def _tensor_attributes(model: ir.Model) -> Iterator[tuple[ir.Node, ir.Attr]]:
    for node in model.graph.all_nodes():
        yield from ((node, a) for a in node.attributes.values() if a.type == ir.AttributeType.TENSOR)
