"""Bringing a model to an opset that the SDK's onnxruntime reads."""

import numpy as np
import onnx
import onnx_ir as ir
from onnx.defs import OpSchema

from edgekit.errors import InputError
from edgekit.graph.editor import Editor
from edgekit.graph.folding import fold_constants
from edgekit.graph.nodes import attribute, attributes, constant, data, name_of, op_of, parameter, shape_of

OLDEST = 13  # the oldest opset that edgekit's own passes read
_HARMLESS = {"saturate", "round_mode"}  # concern float8 alone
_SINCE_19 = {"mode": "wrap", "coordinate_transformation_mode": "half_pixel_symmetric"}


def raise_opset(model: ir.Model) -> ir.Model:
    if model.opset_imports[""] >= OLDEST:
        return model
    try:
        raised = ir.from_proto(onnx.version_converter.convert_version(ir.to_proto(model), OLDEST))
    except (RuntimeError, onnx.version_converter.ConvertError, onnx.shape_inference.InferenceError) as error:
        raise InputError(
            f"The model's opset {model.opset_imports['']} cannot be converted: {error}",
            f"Export the model with opset {OLDEST} or later.",
        ) from error
    if model.opset_imports[""] == 10:
        _keep_nearest_rounding(raised)
    return raised


def _keep_nearest_rounding(model: ir.Model) -> None:
    """Opset 10 rounds positions up where it shrinks, which ONNX's converter leaves out."""
    fold_constants(model)
    editor = Editor(model)
    for node in list(model.graph):
        if op_of(node) == "Resize" and attribute(node, "mode", "nearest") == "nearest":
            scales = parameter(node, 2, np.ones(1))
            if (scales < 1).any():
                value = data(node)
                for part, rounding in ((scales.clip(max=1), "ceil"), (scales.clip(min=1), "floor")):
                    if (part != 1).any():
                        settings = attributes(node) | {"nearest_mode": rounding}
                        value = editor.at(node).add("Resize", value, None, part, **settings)
                editor.replace(node.outputs[0], value)
    editor.sweep()


def lower_opset(model: ir.Model, target: int) -> None:
    """Expand the operators that `target` lacks, and restate the others in its terms."""
    current = model.opset_imports[""]
    if current <= target:
        return
    while any([expand(model, node) for node in model.graph if _is_missing(node, target)]):  # noqa: C419
        fold_constants(model)
    editor = Editor(model)
    blocked = [
        f"{node.op_type} {node.name!r} ({obstacle})"
        for node in list(model.graph.all_nodes())
        if not node.domain and (obstacle := _restate(editor.at(node), node, current, target))
    ]
    if blocked:
        raise InputError(
            f"The model uses opset {current}, and this SDK reads up to {target}. "
            f"These nodes cannot be converted: {'; '.join(blocked[:8])}.",
            f"Export the model with opset {target}, or choose a newer --sdk.",
        )
    editor.sweep()
    model.opset_imports[""] = target


def expand(model: ir.Model, node: ir.Node) -> bool:
    """Replace a node by ONNX's own definition of it, if there is one."""
    opset = model.opset_imports[""]
    schema, proto = onnx.defs.get_schema(node.op_type, opset), ir.serde.serialize_node(node)
    types = [ir.serde.serialize_value(v).type if v else onnx.TypeProto() for v in node.inputs]
    if schema.has_context_dependent_function:  # type: ignore[attr-defined]
        version = max(v for v in schema.context_dependent_function_opset_versions if v <= opset)  # type: ignore[attr-defined]
        body = schema.get_context_dependent_function_with_opset_version(  # type: ignore[attr-defined]
            version, proto.SerializeToString(), [kind.SerializeToString() for kind in types]
        )
    elif schema.has_function:  # type: ignore[attr-defined]
        body = schema.get_function_with_opset_version(opset)  # type: ignore[attr-defined]
    else:
        return False
    function = onnx.FunctionProto.FromString(body)
    if not function.node:
        return False
    _inline(Editor(model).at(node), node, function, schema)
    return True


def _inline(editor: Editor, node: ir.Node, function: onnx.FunctionProto, schema: OpSchema) -> None:
    values: dict[str, ir.Value | None] = dict(zip(function.input, node.inputs, strict=False))
    for step in function.node:
        settings = {}
        for item in step.attribute:
            if not item.ref_attr_name:
                settings[item.name] = ir.serde.deserialize_attribute(item).value
            else:
                settings[item.name] = attribute(
                    node, item.ref_attr_name, _default(schema, item.ref_attr_name)
                )
        operands = [values.get(name) for name in step.input]
        if step.op_type == "CastLike":
            like = operands.pop()
            assert like is not None
            values[step.output[0]] = editor.add("Cast", *operands, to=int(like.dtype or ir.DataType.FLOAT))
        else:
            values[step.output[0]] = editor.add(step.op_type, *operands, **settings)
    for old, name in zip(node.outputs, function.output, strict=False):
        if (new := values.get(name)) is not None:
            editor.replace(old, new)
    editor.sweep()


def _is_missing(node: ir.Node, opset: int) -> bool:
    if node.domain or not onnx.defs.has(node.op_type):
        return False
    # GroupNormalization exists before opset 21, but deprecated and with another meaning.
    return not onnx.defs.has(node.op_type, opset) or onnx.defs.get_schema(node.op_type, opset).deprecated


def _default(schema: OpSchema, name: str) -> object:
    stated = schema.attributes[name].default_value
    return ir.serde.deserialize_attribute(stated).value if stated.type else None


def _restate(editor: Editor, node: ir.Node, current: int, target: int) -> str | None:
    """Rewrite one node's operands and attributes for `target`, or say what prevents it."""
    if not onnx.defs.has(node.op_type, target) or _is_missing(node, target):
        return "no such operator"
    for name, setting in _SINCE_19.items():
        if target < 19 and attribute(node, name) == setting:
            return f"{name} = {setting}"
    new, old = (onnx.defs.get_schema(node.op_type, version) for version in (current, target))
    if op_of(node) == "GridSample" and attribute(node, "mode") in ("linear", "cubic") and target < 20:
        node.attributes.add(ir.AttrString("mode", f"bi{attribute(node, 'mode')}"))
    if op_of(node) == "Split" and target < 18 and node.attributes.pop("num_outputs", None) is not None:
        sizes = [shape_of(part)[attribute(node, "axis", 0)] for part in node.outputs]
        if len(set(sizes)) > 1:
            node.resize_inputs(2)
            node.replace_input_with(1, editor.constant(ir.tensor(sizes).numpy(), f"{name_of(node)}/sizes"))
    if op_of(node) == "Reshape" and parameter(node, 1, ir.tensor([0]).numpy()).all():
        node.attributes.pop("allowzero", None)
    for index in range(len(node.inputs) - 1, old.max_input - 1, -1):
        if node.inputs[index] is not None:
            name, values = new.inputs[index].name, constant(data(node, index))
            if values is None or name not in old.attributes:
                return f"operand {name}"
            if values.size:
                node.attributes.add(ir.convenience.convert_attribute(name, values.tolist()))
        node.resize_inputs(index)
    for name in [name for name in node.attributes if name not in old.attributes]:
        value = attribute(node, name)
        is_neutral = value == _default(new, name) or (name == "dilations" and set(value) == {1})
        if not is_neutral and name not in _HARMLESS:
            return f"{name} = {value}"
        del node.attributes[name]
    return None
