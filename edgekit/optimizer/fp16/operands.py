"""The element type of every value, and the operands of a node that may change to fp16.

Both come from onnxruntime's schemas, which unlike ONNX's cover the fused operators.
"""

from dataclasses import dataclass
from functools import cache

import onnx_ir as ir
from onnxruntime.capi import _pybind_state

from edgekit.graph.inference import infer_types
from edgekit.graph.nodes import attribute, data, op_of, subgraphs_of

FLOAT, HALF = ir.DataType.FLOAT, ir.DataType.FLOAT16

# Their schemas allow fp16, but they hold scales or step counts, or choose their result's type themselves.
_ALWAYS_FLOAT = frozenset(
    {"QuantizeLinear", "DequantizeLinear", "QLinearMatMul", "Range", "BitCast"}
    | {"Bernoulli", "EyeLike", "RandomNormalLike", "RandomUniformLike"}
)
TAKE_EITHER = frozenset({"Shape", "Size"})  # they never read a number
_FLOAT_OPERANDS = {"Resize": 1, "Dropout": 1}  # the region of interest; the ratio
_ELEMENTS = {f"tensor({dtype.name.lower()})": dtype for dtype in ir.DataType}


@dataclass(frozen=True)
class _Schema:
    """Each operand's type variable, or its fixed type. The last one repeats."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    allowed: dict[str, list[str]]


@dataclass(frozen=True)
class Operands:
    """Positions among a node's inputs and outputs."""

    inputs: frozenset[int]
    outputs: frozenset[int]


def annotate(graph: ir.Graph, opsets: dict[str, int]) -> None:
    """Give each value its type. What depends on an unknown operator may stay without one."""
    for value in graph.initializers.values():
        if value.type is None and value.const_value is not None:
            value.dtype = value.const_value.dtype
    for node in graph:
        bodies = list(subgraphs_of(node))
        for body in bodies:
            annotate(body, opsets)
        if node.op_type in ("If", "Loop", "Scan") and not node.domain:
            results = list(bodies[0].outputs)[-len(node.outputs) :]  # a Loop's first is its condition
            for value, result in zip(node.outputs, results, strict=False):
                if value.type is None and _is_tensor(result) and result.dtype is not None:
                    value.dtype = result.dtype
        elif not bodies:
            _bind_outputs(node, opsets)
            if any(value.type is None and value.name for value in node.outputs):
                infer_types(node, opsets)


def switchable(node: ir.Node, opsets: dict[str, int], dtype: ir.DataType = FLOAT) -> Operands | None:
    """The operands of `dtype` that change with the node's precision, or None if it has only one."""
    schema = _schema_of(node, opsets)
    present = [value for value in (*node.inputs, *node.outputs) if value is not None and value.name]
    if schema is None or node.op_type in _ALWAYS_FLOAT | TAKE_EITHER:
        return None
    if list(subgraphs_of(node)) or not all(map(_is_tensor, present)):
        return None
    inputs = {
        index: variable
        for index, value in enumerate(node.inputs)
        if is_float(value, dtype) and index != _FLOAT_OPERANDS.get(node.op_type)
        if "tensor(float16)" in schema.allowed.get(variable := _at(schema.inputs, index), ())
    }
    variables = set(inputs.values())
    if node.op_type == "Cast" and attribute(node, "to") == dtype:
        variables.add(schema.outputs[0])
    outputs = [index for index in range(len(node.outputs)) if _at(schema.outputs, index) in variables]
    return Operands(frozenset(inputs), frozenset(outputs)) if variables else None


def known_operators() -> set[str]:
    return {name for _, name in _schemas()}


def is_lookup(node: ir.Node) -> bool:
    """It is enough to round the rows that it picks, which spares a copy of the whole table."""
    return op_of(node) == "Gather" and data(node).const_value is not None


def is_float(value: ir.Value | None, dtype: ir.DataType = FLOAT) -> bool:
    return value is not None and _is_tensor(value) and value.dtype == dtype


def retype(value: ir.Value, dtype: ir.DataType) -> None:
    value.type = ir.TensorType(dtype)  # setting `dtype` would alter a type that clones share


def _is_tensor(value: ir.Value) -> bool:
    return isinstance(value.type, ir.TensorType)


def _bind_outputs(node: ir.Node, opsets: dict[str, int]) -> None:
    if (schema := _schema_of(node, opsets)) is None:
        return
    bound = {
        _at(schema.inputs, index): value.dtype
        for index, value in enumerate(node.inputs)
        if value is not None and _is_tensor(value)
    }
    for index, value in enumerate(node.outputs):
        variable = _at(schema.outputs, index)
        choices = schema.allowed.get(variable, [variable])
        dtype = bound.get(variable, _ELEMENTS.get(choices[0]) if len(choices) == 1 else None)
        if value.type is None and value.name and dtype is not None:
            value.dtype = dtype


def _at(variables: tuple[str, ...], index: int) -> str:
    return variables[min(index, len(variables) - 1)]


def _schema_of(node: ir.Node, opsets: dict[str, int]) -> _Schema | None:
    versions = _schemas().get((node.domain, node.op_type), {})
    usable = [since for since in versions if since <= opsets.get(node.domain, 1)]
    return versions[max(usable)] if usable else None


@cache
def _schemas() -> dict[tuple[str, str], dict[int, _Schema]]:
    found: dict[tuple[str, str], dict[int, _Schema]] = {}
    for schema in _pybind_state.get_all_operator_schema():
        found.setdefault((schema.domain, schema.name), {})[schema.since_version] = _Schema(
            tuple(operand.typeStr for operand in schema.inputs),
            tuple(operand.typeStr for operand in schema.outputs),
            {rule.type_param_str: list(rule.allowed_type_strs) for rule in schema.type_constraints},
        )
    return found
