"""Reading a user's ONNX file, and fixing the sizes of its inputs."""

import math
from collections.abc import Iterable, Mapping
from pathlib import Path

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from edgekit.errors import InputError
from edgekit.graph.folding import MAX_VALUES
from edgekit.graph.nodes import name_of, reads, shape_of
from edgekit.shell import quoted

MAX_BYTES = 1_900_000_000  # one ONNX file holds 2 GB, and TIDL reads no side files
MAX_NESTING = 30  # protobuf itself reads little more
MAX_NODES = 1_000_000


def load_model(path: Path) -> ir.Model:
    """The model with its weights in memory. Initializers are weights, even if listed as inputs."""
    if path.is_file() and path.stat().st_size > MAX_BYTES:
        raise _too_large(path)
    proto = parse(path)
    _load_side_files(proto, path)
    zipped = {name for node in proto.graph.node if node.op_type == "ZipMap" for name in node.output}
    for info in (info for info in (*proto.graph.output, *proto.graph.value_info) if info.name in zipped):
        info.ClearField("type")  # onnx_ir has no maps, and the ZipMap will be dropped
    return from_proto(proto, path)


def from_proto(proto: onnx.ModelProto, path: Path) -> ir.Model:
    for info in (*proto.graph.input, *proto.graph.output):
        if info.type.HasField("map_type") or info.type.sequence_type.elem_type.HasField("map_type"):
            raise InputError(
                f"{path} takes or gives {info.name!r} as dictionaries, and edgekit needs tensors.",
                "Export it with tensors only. For skl2onnx, that is options={'zipmap': False}.",
            )
    try:
        model = ir.from_proto(proto)
        model.graph.sort()
    except (ValueError, TypeError, ir.serde.SerdeError) as error:
        raise InputError(f"{path} is damaged: {error.__cause__ or error}", "Export it again.") from error
    for value in (*(value for node in model.graph for value in reads(node)), *model.graph.outputs):
        if not (value.producer() or value.is_graph_input() or value.is_initializer()):
            raise InputError(
                f"{path} is damaged: nothing gives its tensor {value.name!r}.", "Export it again."
            )
    if "ai.onnx" in model.opset_imports:
        model.opset_imports[""] = model.opset_imports.pop("ai.onnx")
    model.opset_imports.setdefault("", 13)
    for graph in model.graphs():
        graph.inputs[:] = [value for value in graph.inputs if not value.is_initializer()]
        _drop_repeated_names(graph)
    model.ir_version = min(max(model.ir_version, 4), 10)
    return model


def fix_shapes(model: ir.Model, shapes: Mapping[str, tuple[int, ...]]) -> list[str]:
    """Give every input a static shape, and return a note for each batch size that was assumed."""
    check_inputs(model, shapes)
    notes = []
    for value in model.graph.inputs:
        name = name_of(value)
        declared = shapes.get(name) or shape_of(value)
        if name not in shapes and (value.shape is None or any(size <= 0 for size in declared[1:])):
            sizes = [str(size) if size > 0 else "SIZE" if k else "1" for k, size in enumerate(declared)]
            example = ",".join(sizes) if value.shape else "1,3,H,W"
            raise InputError(
                f"Input {name!r} has the free shape {value.shape or '(none stated)'}, and TIDL needs "
                "fixed sizes.",
                f"Give the sizes with --shape {quoted(name)}={example}.",
            )
        if declared and declared[0] <= 0:
            notes.append(f"Input {name!r} has a free batch size, which is now 1.")
        fixed = [max(size, 1) for size in declared]
        check_input_size(name, fixed)
        value.shape = ir.Shape(fixed)
    # Sizes that the exporter recorded belong to the shapes that it was given.
    for node in model.graph:
        for value in node.outputs:
            rank = len(value.shape or ()) if value.is_graph_output() else 0
            value.shape = ir.Shape([None] * rank) if rank else None
    return notes


def check_inputs(model: ir.Model, shapes: Mapping[str, tuple[int, ...]]) -> None:
    """Each input is a tensor of numbers, and each of `shapes` fits one."""
    inputs = {name_of(value): value for value in model.graph.inputs}
    for name in shapes.keys() - inputs.keys():
        raise InputError(f"The model has no input {name!r}.", f"Its inputs are: {', '.join(inputs)}.")
    for name, value in inputs.items():
        if not isinstance(value.type, ir.TensorType) or value.dtype == ir.DataType.STRING:
            raise InputError(
                f"Input {name!r} is not a tensor of numbers.", "Export the model with tensor inputs."
            )
        if name in shapes:
            _check_shape(value, shapes[name])


def _drop_repeated_names(graph: ir.Graph) -> None:
    """onnxruntime refuses two nodes of one name."""
    seen = set()
    for node in graph:
        if node.name in seen:
            node.name = None
        seen.add(node.name)


def _check_shape(value: ir.Value, wanted: tuple[int, ...]) -> None:
    declared = (-1,) * len(wanted) if value.shape is None else shape_of(value)
    fits = len(declared) == len(wanted) and all(
        new > 0 and (old <= 0 or old == new) for old, new in zip(declared, wanted, strict=True)
    )
    if not fits:
        raise InputError(
            f"The shape {list(wanted)} does not fit input {value.name!r}, which is {value.shape}.",
            "Give positive sizes that keep the fixed ones, or export the model at the new size.",
        )


def parse(path: Path) -> onnx.ModelProto:
    """Without the weights that side files hold."""
    remedy = "Name an .onnx file, such as torch.onnx.export or tf2onnx writes."
    try:
        if path.stat().st_size > onnx.checker.MAXIMUM_PROTOBUF:
            raise InputError(f"{path} is not an ONNX model: one file holds at most 2 GB.", remedy)
        content = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read the model {path}: {error.strerror}.", remedy) from error
    try:
        proto: onnx.ModelProto = onnx.ModelProto.FromString(content)
    except (DecodeError, UnicodeDecodeError):
        proto = onnx.ModelProto()
    if not proto.HasField("graph"):
        raise InputError(f"{path} is not an ONNX model: {_what_it_is(content)}.", remedy)
    if not proto.opset_import:
        raise InputError(
            f"{path} names no opset, so its operators have no defined meaning. A file states it last, so "
            "this one may also be cut short.",
            "Copy or export it again. If you built it with onnx.helper, give make_model its opset_imports.",
        )
    if not (proto.graph.output and proto.graph.node):
        missing = "nodes" if proto.graph.output else "outputs"
        raise InputError(f"The graph in {path} has no {missing}.", "Export it again, with what it computes.")
    check_nesting(proto, path)
    return proto


def _what_it_is(content: bytes) -> str:
    signatures = {
        b"version https://git-lfs": "it is a Git LFS pointer, which `git lfs pull` replaces",
        b"PK\x03\x04": "it is a zip archive or a PyTorch checkpoint",
        b"\x1f\x8b": "it is compressed with gzip",
        b"\x89HDF": "it is a Keras file",
        b"<": "it is a web page",
    }
    for start, meaning in signatures.items():
        if content[:64].lstrip().startswith(start):
            return meaning
    if content[4:8] == b"TFL3":
        return "it is a TFLite model"
    if not content:
        return "it is empty"
    return f"it is cut short, of another format, or nested more than {MAX_NESTING} deep"


def _load_side_files(proto: onnx.ModelProto, path: Path) -> None:
    stored = [tensor for tensor in proto.graph.initializer if tensor.external_data]
    if sum(int(e.value) for tensor in stored for e in tensor.external_data if e.key == "length") > MAX_BYTES:
        raise _too_large(path)
    try:
        onnx.load_external_data_for_model(proto, str(path.parent.absolute()))
    except (OSError, ValueError, onnx.checker.ValidationError) as error:
        raise unreadable_side_file(path, error) from error


def unreadable_side_file(path: Path, error: Exception) -> InputError:
    return InputError(
        f"{path} keeps its weights in a side file that cannot be read: {error}",
        "Copy the side file next to the model, under the name that it was saved with.",
    )


def _too_large(path: Path) -> InputError:
    return InputError(f"{path} holds more than 1.9 GB, which TIDL cannot take.", "Use a smaller model.")


def check_nesting(proto: onnx.ModelProto, path: Path) -> None:
    """Subgraphs and calls of the model's own functions both count, and so does each call's every node."""
    functions = {(body.domain, body.name, body.overload): body for body in proto.functions}
    known: dict[tuple[tuple[str, str, str], int], int] = {}

    def count(nodes: Iterable[onnx.NodeProto], depth: int) -> int:
        if depth > MAX_NESTING:
            raise InputError(
                f"{path} nests subgraphs or functions more than {MAX_NESTING} deep.",
                "Export it with less control flow, and without modules as functions.",
            )
        total = 0
        for node in nodes:
            called = (node.domain, node.op_type, node.overload)
            if called in functions and (called, depth) not in known:
                known[called, depth] = count(functions[called].node, depth + 1)
            total += 1 + known.get((called, depth), 0)
            total += sum(count(part.g.node, depth + 1) for part in node.attribute if part.HasField("g"))
        return total

    if count(proto.graph.node, 0) > MAX_NODES:
        raise InputError(
            f"{path} has more than {MAX_NODES:,} nodes, with its functions expanded.", "Use a smaller model."
        )


def check_input_size(name: str, shape: list[int]) -> None:
    if math.prod(shape) > MAX_VALUES:
        raise InputError(
            f"Input {name!r} of shape {shape} holds more than {MAX_VALUES:,} values.",
            "Give a smaller size with --shape, or export the model at one.",
        )
