"""Giving a model other ends: uint8 pixels in, and earlier tensors or masks out."""

import difflib
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import onnx_ir as ir

from edgekit.errors import InputError
from edgekit.frontend.clean import clean
from edgekit.graph.editor import Editor
from edgekit.graph.folding import batch_norm
from edgekit.graph.nodes import (
    attribute,
    computed_tensors,
    data,
    name_of,
    only_consumer,
    op_of,
    shape_of,
    variables,
)
from edgekit.shell import quoted
from edgekit.targets import Sdk
from edgekit.tensors import PixelAdapter

_MOST_CLASSES = 256


def take_pixels(model: ir.Model, adapters: Mapping[str, PixelAdapter]) -> None:
    """Put a Cast and the normalisation behind each adapted input.

    The mean stays a layer of its own. Folded into a convolution it would be wrong at padded
    borders, and would make a bias far larger than the chip's accumulator can be given.
    """
    editor = Editor(model)
    for value in model.graph.inputs:
        if (adapter := adapters.get(name_of(value))) is None:
            continue
        first, uses = only_consumer(value), tuple(value.uses())
        value.type = ir.TensorType(ir.DataType.UINT8)
        normal = editor.at(model.graph[0]).add("Cast", value, to=int(ir.DataType.FLOAT))
        gain = 1 / np.array(adapter.std)
        offset = -gain * adapter.mean
        if (gain != 1).any() or offset.any():
            channels_last = adapter.channel_axis != 1
            if channels_last:
                normal = editor.add("Transpose", normal, perm=[0, 3, 1, 2])
            normal = batch_norm(editor, normal, gain, offset)
            if (
                channels_last
                and first
                and op_of(first) == "Transpose"
                and attribute(first, "perm") == [0, 3, 1, 2]
            ):
                editor.replace(first.outputs[0], normal)
            elif channels_last:
                normal = editor.add("Transpose", normal, perm=[0, 2, 3, 1])
        for node, index in uses:
            node.replace_input_with(index, normal)
    editor.sweep()


def end_at(model: ir.Model, names: Iterable[str]) -> None:
    tensors = computed_tensors(model)
    model.graph.outputs[:] = [tensors[name] for name in dict.fromkeys(names)]
    Editor(model).sweep()


def with_outputs(model: ir.Model, names: Sequence[str]) -> ir.Model:
    """A copy with these outputs too. Edits keep an output's name and values."""
    model = model.clone()
    tensors = computed_tensors(model)
    model.graph.outputs.extend(tensors[name] for name in names)
    return model


def without_outputs(model: ir.Model, names: Sequence[str]) -> ir.Model:
    model = model.clone()
    model.graph.outputs[:] = [value for value in model.graph.outputs if value.name not in names]
    return model


def cut(model: ir.Model, names: Sequence[str], sdk: Sdk) -> None:
    """Make the named tensors the only outputs."""
    tensors = computed_tensors(model)
    for name in (name for name in names if name not in tensors):
        of_node = [name_of(v) for node in model.graph if node.name == name for v in node.outputs]
        closest = of_node or difflib.get_close_matches(name, tensors, 5, 0)
        raise InputError(
            f"--cut names {name!r}, which is {'a node, not a' if of_node else 'no'} tensor that the "
            "model computes.",
            f"The closest are: {', '.join(closest)}.",
        )
    end_at(model, names)
    for value, known in zip(model.graph.outputs, clean(model, sdk).graph.outputs, strict=True):
        value.type, value.shape = known.type, known.shape


def end_in_masks(model: ir.Model, sdk: Sdk) -> list[str]:
    """Turn each map of class scores into a uint8 mask of the same name. Returns a note for each."""
    outputs, notes = list(clean(model, sdk).graph.outputs), []
    editor = Editor(model)
    for index, known in enumerate(outputs):
        if not _is_class_map(known):
            continue
        _require_channels_first(known)
        name, (batch, classes, height, width) = name_of(known), shape_of(known)
        if classes > _MOST_CLASSES:
            raise InputError(
                f"Output {name!r} has {classes} classes, and a uint8 mask holds {_MOST_CLASSES}.",
                "Leave out --argmax.",
            )
        scores = model.graph.outputs[index]
        winners = editor.add("ArgMax", _before_squashing(scores), axis=1, keepdims=1)
        mask = editor.add("Cast", winners, to=int(ir.DataType.UINT8))
        mask.type, mask.shape = ir.TensorType(ir.DataType.UINT8), ir.Shape([batch, 1, height, width])
        model.graph.outputs[index] = mask
        scores.name, mask.name = editor.fresh(f"{name}/scores"), name
        notes.append(f"Output {name!r} is now a uint8 mask of {classes} classes.")
    if not notes:
        found = ", ".join(f"{value.name!r} is {list(shape_of(value))}" for value in outputs)
        raise InputError(
            f"--argmax needs a float output of shape [N, classes, H, W] with 2 classes or more: {found}.",
            "Leave out --argmax, or name such a tensor with --cut.",
        )
    editor.sweep()
    return notes


def mask_nodes(model: ir.Model) -> Iterator[tuple[str, ir.Node]]:
    """Each uint8 output that an ArgMax gives, with that ArgMax."""
    for value in model.graph.outputs:
        cast = value.producer()
        if cast is not None and op_of(cast) == "Cast" and value.dtype == ir.DataType.UINT8:
            node = data(cast).producer()
            if node is not None and op_of(node) == "ArgMax":
                yield name_of(value), node


def _is_class_map(value: ir.Value) -> bool:
    shape = shape_of(value)
    is_float = value.dtype is not None and value.dtype.is_floating_point()
    is_map = len(shape) == 4 and min(shape) > 0 and shape[1] > 1 and shape[2] * shape[3] > 1
    return is_float and is_map and value.producer() is not None


def _require_channels_first(output: ir.Value) -> None:
    node = output.producer()
    while node is not None and op_of(node) not in ("Conv", "ConvTranspose") and variables(node):
        if op_of(node) == "Transpose" and len(order := attribute(node, "perm", ())) == 4:
            if list(order) != [0, 2, 3, 1]:
                return
            raise InputError(
                f"Output {output.name!r} has its classes last, and TIDL's ArgMax needs them on axis 1.",
                f"End the model before its Transpose: add --cut {quoted(name_of(data(node)))}.",
            )
        node = variables(node)[0].producer()


def _before_squashing(scores: ir.Value) -> ir.Value:
    """Softmax and Sigmoid keep the order of the classes, but 8 bits after them would not."""
    node = scores.producer()
    assert node is not None
    over_classes = op_of(node) in ("Softmax", "LogSoftmax") and attribute(node, "axis") in (1, -3)
    return data(node) if over_classes or op_of(node) == "Sigmoid" else scores
