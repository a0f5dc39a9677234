"""Undoing what an export chose for another machine: 16- or 64-bit floats, a batch, and dictionaries."""

from contextlib import suppress

import numpy as np
import onnx_ir as ir

from edgekit.errors import InputError
from edgekit.graph.editor import Editor, values_of
from edgekit.graph.nodes import data, name_of, op_of, operand, shape_of, spec_of
from edgekit.graph.session import TOLERANCE, largest_change, random_frame, results

_FLOAT = ir.DataType.FLOAT
_NARROW = {ir.DataType.FLOAT16: "float16", ir.DataType.BFLOAT16: "bfloat16"}
_STATED_SHAPES = {"Reshape": 1, "Expand": 1, "Resize": 3}  # the operand that may spell out the batch


def drop_zip_maps(model: ir.Model) -> list[str]:
    notes = []
    for node in [node for node in model.graph if (node.domain, node.op_type) == ("ai.onnx.ml", "ZipMap")]:
        editor = Editor(model)
        scores = editor.at(node).add("Identity", data(node))
        editor.replace(node.outputs[0], scores)
        scores.type = ir.TensorType(_FLOAT)
        editor.sweep()
        notes.append(
            f"The ZipMap before output {scores.name!r} is dropped, so it is a tensor of scores, in the order "
            "of the classes."
        )
    return notes


def as_float32(model: ir.Model) -> list[str]:
    """Inside a float32 model, float64 stays: it is there for sums or indices that need it."""
    types = dict(_NARROW)
    if any(value.dtype == ir.DataType.DOUBLE for value in model.graph.inputs):
        types[ir.DataType.DOUBLE] = "float64"
    found, graphs = set(), [*model.graphs(), *(function.graph for function in model.functions.values())]

    def widened(tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        return ir.tensor(tensor.numpy().astype(np.float32), name=tensor.name)

    for graph in graphs:
        for value in values_of(graph):
            if (stored := value.const_value) is not None and stored.dtype in types:
                value.const_value = widened(stored)
            if value.dtype in types:
                found.add(types[value.dtype])
                value.dtype = _FLOAT
        for node in graph:
            for name, setting in list(node.attributes.items()):
                if name in ("to", "dtype") and setting.value in types:
                    found.add(types[setting.value])
                    node.attributes[name] = ir.AttrInt64(name, int(_FLOAT))
                elif isinstance(setting.value, ir.TensorProtocol) and setting.value.dtype in types:
                    node.attributes[name] = ir.AttrTensor(name, widened(setting.value))
    return [f"The model's {name} is read as float32, in inputs and outputs too." for name in sorted(found)]


def frame_by_frame(model: ir.Model) -> tuple[ir.Model, int]:
    """The model for one image, and the batch that it had. Unchanged, with 1, if the images interact."""
    shapes = list(map(shape_of, model.graph.inputs))
    if len({shape[:1] for shape in shapes}) != 1 or max(map(len, shapes)) < 4 or (batch := shapes[0][0]) == 1:
        return model, 1
    single = model.clone()
    editor = Editor(single)
    for value in single.graph.inputs:
        value.shape = ir.Shape([1, *shape_of(value)[1:]])
    for node in (node for node in single.graph if op_of(node) in _STATED_SHAPES):
        stated = operand(node, index := _STATED_SHAPES[op_of(node)])
        stored = stated and ir.convenience.get_const_tensor(stated)
        if stored and stored.size and (sizes := stored.numpy().copy())[0] % batch == 0 < sizes[0]:
            sizes[0] //= batch
            node.replace_input_with(index, editor.constant(sizes, f"{name_of(node)}/shape"))
    editor.sweep()
    frame = random_frame(map(spec_of, model.graph.inputs))
    with suppress(InputError, ValueError):  # it does not run, or gives a scalar
        parts = results(single, ({name: v[k : k + 1] for name, v in frame.items()} for k in range(batch)))
        joined = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        if largest_change(results(model, [frame]), [joined])[0] <= TOLERANCE:
            return single, batch
    return model, 1
