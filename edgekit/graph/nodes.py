"""Small questions about nodes and values."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from edgekit.tensors import Array, TensorSpec

RESHAPES = frozenset({"Reshape", "Flatten", "Squeeze", "Unsqueeze"})


def op_of(node: ir.Node | None) -> str:
    """The operator's name, with its domain unless it is ONNX's own."""
    if node is None:
        return ""
    return f"{node.domain}.{node.op_type}" if node.domain else node.op_type


def listable(name: str) -> str:
    """A name as TIDL's options can hold it: their lists break at commas and blanks."""
    return re.sub(r"[,\s]", "_", name)


def is_listable(name: str) -> bool:
    return listable(name) == name


def operand(node: ir.Node, index: int) -> ir.Value | None:
    return node.inputs[index] if index < len(node.inputs) else None


def data(node: ir.Node, index: int = 0) -> ir.Value:
    """An operand that the operator requires."""
    value = node.inputs[index]
    assert value is not None
    return value


def constant(value: ir.Value | None) -> Array | None:
    return None if value is None or value.const_value is None else value.const_value.numpy()


def parameter(node: ir.Node, index: int, default: Any = None) -> Any:
    """A constant operand, or `default` if it is absent or computed."""
    found = constant(operand(node, index))
    return default if found is None else found


def variables(node: ir.Node) -> list[ir.Value]:
    """The operands that are computed at run time."""
    return [value for value in node.inputs if value is not None and value.const_value is None]


def attribute(node: ir.Node, name: str, default: Any = None) -> Any:
    found = node.attributes.get(name)
    if found is None:
        return default
    return list(found.value) if isinstance(found.value, tuple) else found.value


def attributes(node: ir.Node) -> dict[str, Any]:
    return {name: attribute(node, name) for name in node.attributes}


def name_of(item: ir.Value | ir.Node) -> str:
    return item.name or ""


def is_static(value: ir.Value) -> bool:
    return value.shape is not None and value.shape.is_static()


def shape_of(value: ir.Value) -> tuple[int, ...]:
    """-1 stands for a size that is not known; an unknown rank gives (-1,)."""
    if value.shape is None:
        return (-1,)
    return tuple(size if isinstance(size, int) else -1 for size in value.shape)


def is_image(value: ir.Value) -> bool:
    """Of four axes and a batch of one, which every layer of TIDL takes."""
    return len(shape := shape_of(value)) == 4 and shape[0] == 1


def size_of(value: ir.Value) -> int:
    return abs(math.prod(shape_of(value)))


def spec_of(value: ir.Value) -> TensorSpec:
    return TensorSpec(
        name_of(value), shape_of(value), np.dtype((value.dtype or ir.DataType.FLOAT).numpy()).name
    )


def only_consumer(value: ir.Value) -> ir.Node | None:
    consumers = value.consumers()
    return consumers[0] if len(consumers) == 1 and not value.is_graph_output() else None


def subgraphs_of(node: ir.Node) -> Iterator[ir.Graph]:
    for found in node.attributes.values():
        if found.type == ir.AttributeType.GRAPH:
            yield found.as_graph()


def reads(node: ir.Node) -> list[ir.Value]:
    """Every outer value that a node uses, also from inside its If or Loop bodies."""
    found = [value for value in node.inputs if value is not None]
    for body in subgraphs_of(node):
        inner = [value for child in body for value in reads(child)]
        found += [value for value in inner if value.graph is not body]
    return list(dict.fromkeys(found))


def per_channel(values: Array, shape: tuple[int, ...]) -> Array | None:
    """A constant as one number per channel of a tensor of `shape`, if that is how it broadcasts."""
    if values.ndim > len(shape) or len(shape) < 2:
        return None
    sizes = (1,) * (len(shape) - values.ndim) + values.shape
    if values.size != sizes[1] or sizes[1] not in (1, shape[1]):
        return None
    return np.broadcast_to(values.reshape(-1), shape[1])


def multiply_accumulates(node: ir.Node) -> int:
    op = op_of(node)
    if op == "Conv":
        return size_of(node.outputs[0]) * abs(math.prod(shape_of(data(node, 1))[1:]))
    if op == "ConvTranspose":
        return size_of(data(node)) * abs(math.prod(shape_of(data(node, 1))[1:]))
    if op in ("Gemm", "MatMul"):
        return size_of(node.outputs[0]) * abs(shape_of(data(node))[0 if attribute(node, "transA") else -1])
    return 0


def clip_bounds(node: ir.Node) -> tuple[float, float]:
    """The interval that a Relu or Clip keeps."""
    if op_of(node) == "Relu":
        return 0.0, math.inf
    low, high = (np.asarray(parameter(node, k, edge)).item() for k, edge in ((1, -math.inf), (2, math.inf)))
    return (low if low > -1e37 else -math.inf), (high if high < 1e37 else math.inf)


def resize_factors(node: ir.Node) -> list[float]:
    before, stated = shape_of(data(node)), parameter(node, 2, ())
    if len(stated) == len(before):
        return [float(factor) for factor in stated]
    return [new / old for old, new in zip(before, shape_of(node.outputs[0]), strict=True)]


def sliced_axes(node: ir.Node) -> list[int]:
    rank = len(shape_of(data(node)))
    return [int(axis) % rank for axis in parameter(node, 3, range(len(parameter(node, 1))))]


def slices_of(node: ir.Node) -> tuple[slice, ...]:
    """A Slice with constant bounds, as an index for numpy."""
    axes, index = sliced_axes(node), [slice(None)] * len(shape_of(data(node)))
    steps = parameter(node, 4, [1] * len(axes))
    for axis, start, end, step in zip(axes, parameter(node, 1), parameter(node, 2), steps, strict=True):
        index[axis] = slice(int(start), int(end), int(step))
    return tuple(index)


def computed_tensors(model: ir.Model) -> dict[str, ir.Value]:
    return {name_of(value): value for node in model.graph for value in node.outputs if value.name}


def ancestors(values: Iterable[ir.Value]) -> set[ir.Node]:
    """The nodes that it takes to compute `values`."""
    found, pending = set(), list(values)
    for value in pending:
        if (node := value.producer()) is not None and node not in found:
            found.add(node)
            pending += reads(node)
    return found


def image_name(name: str, shape: Sequence[int]) -> str:
    """For the image, of that shape, that holds a user's tensor with its last axis as the channels."""
    return f"{name}/as_{'x'.join(map(str, shape))}"


def before_turning(name: str) -> tuple[str, tuple[int, ...]]:
    """The arguments of `image_name`. For any other name, that name and no shape."""
    found = re.fullmatch(r"(.+)/as_(1x\d+x\d+x\d+)", name)
    return (found[1], tuple(map(int, found[2].split("x")))) if found else (name, ())
