"""A model's inputs, read by stepping over its weights."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from edgekit.frontend.onnx_file import load_model
from edgekit.graph.nodes import name_of, shape_of
from edgekit.tensors import TensorSpec

Span = tuple[int, int]
_VARINT, _NESTED = 0, 2  # protobuf's wire types
_FIXED_SIZES = {1: 8, 5: 4}


def read_inputs(path: Path) -> list[TensorSpec]:
    """Sizes that are free are -1."""
    values = []
    with suppress(OSError, LookupError, ValueError, DecodeError), path.open("rb") as file:
        values = _declared_inputs(file, (0, path.stat().st_size))
    # The full loader knows how to say what is wrong with a file.
    values = values or list(load_model(path).graph.inputs)
    return [
        TensorSpec(name_of(value), shape_of(value), value.dtype.numpy().name if value.dtype else "unknown")
        for value in values
    ]


def _declared_inputs(file: BinaryIO, model: Span) -> list[ir.Value]:
    def content(span: Span) -> bytes:
        file.seek(span[0])
        return file.read(span[1] - span[0])

    (graph,) = _fields(file, model, onnx.ModelProto.GRAPH_FIELD_NUMBER)
    weights = {
        content(name).decode()
        for tensor in _fields(file, graph, onnx.GraphProto.INITIALIZER_FIELD_NUMBER)
        for name in _fields(file, tensor, onnx.TensorProto.NAME_FIELD_NUMBER)
    }
    spans = _fields(file, graph, onnx.GraphProto.INPUT_FIELD_NUMBER)
    declared = [onnx.ValueInfoProto.FromString(content(span)) for span in spans]
    return [
        ir.serde.deserialize_value_info_proto(info, None) for info in declared if info.name not in weights
    ]


def _fields(file: BinaryIO, message: Span, number: int) -> Iterator[Span]:
    """Where a message holds the field of that number."""
    position, end = message
    while position < end:
        file.seek(position)
        found, wire_type = divmod(_varint(file), 8)
        value = _varint(file) if wire_type in (_VARINT, _NESTED) else _FIXED_SIZES[wire_type]
        start = file.tell()
        position = start if wire_type == _VARINT else start + value
        if position > end or not found:
            raise ValueError("not a protobuf message")
        if (found, wire_type) == (number, _NESTED):
            yield start, position


def _varint(file: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        (byte,) = file.read(1)
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value
    raise ValueError("not a protobuf number")
