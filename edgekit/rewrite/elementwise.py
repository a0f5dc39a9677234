"""Arithmetic, and nodes that change nothing."""

import numpy as np
import onnx_ir as ir

from edgekit.graph.folding import absorb, affine_of, batch_norm
from edgekit.graph.nodes import (
    attribute,
    constant,
    data,
    is_image,
    is_static,
    only_consumer,
    op_of,
    parameter,
    shape_of,
    variables,
)
from edgekit.rewrite.site import Declined, Site
from edgekit.tensors import Array
from edgekit.tidl.offload.fusion import fusion_of
from edgekit.tidl.offload.hazards import is_wide_softmax, moves_nothing


def dead_branch(site: Site) -> ir.Value | None:
    """x + 0 * y is x. Training leaves such gates where a block was of no use."""
    for kept, other in (site.node.inputs, site.node.inputs[::-1]):
        node = other.producer() if other is not None else None
        if kept is not None and node is not None and shape_of(kept) == site.result_shape:
            factors = [constant(value) for value in node.inputs]
            if op_of(node) == "Mul" and any(values is not None and not values.any() for values in factors):
                return kept
    return None


def idle(site: Site) -> ir.Value | None:
    node, op = site.node, op_of(site.node)
    if site.shape != site.result_shape or variables(node) != [site.x] or len(node.outputs) > 1:
        return None
    moves = (
        set(attribute(node, "kernel_shape", [1])) != {1}
        or attribute(node, "coordinate_transformation_mode") == "tf_crop_and_resize"
        or (op == "Pad" and parameter(node, 1).any())
        or (op == "Slice" and np.min(parameter(node, 4, 1)) < 0)
    )
    return None if moves else site.x


def unrepeated(site: Site) -> ir.Value | None:
    """Without the repeats that broadcasting would make anyway: in a constant, or by Expand or Tile."""
    operands = list(filter(None, site.node.inputs))
    shapes = list(map(shape_of, operands))
    for index, value in enumerate(operands):
        if (lean := _lean(value)) is not None and (index or op_of(site.node) != "PRelu"):
            shapes[index] = lean.shape if isinstance(lean, np.ndarray) else shape_of(lean)
            if np.broadcast_shapes(*shapes) == site.result_shape:
                return site.editor.add(site.node.op_type, *operands[:index], lean, *operands[index + 1 :])
            shapes[index] = shape_of(value)
    return None


def _lean(value: ir.Value) -> ir.Value | Array | None:
    node = value.producer()
    if (values := constant(value)) is not None:
        lean = values
        for axis in range(values.ndim):
            if (lean == (first := lean.take([0], axis))).all():
                lean = first
        return lean if lean.size < values.size and values.size > shape_of(value)[-1] > 1 else None
    if node is not None and op_of(node) in ("Expand", "Tile") and is_static(source := data(node)):
        pairs = zip(shape_of(source)[::-1], shape_of(value)[::-1], strict=False)
        return source if all(size in (1, full) for size, full in pairs) else None
    return None


def by_constant(site: Site) -> ir.Value | None:
    node, op = site.node, op_of(site.node)
    if op in ("Add", "Mul", "BatchNormalization") and not site.is_stuck:
        return None
    if len(computed := variables(node)) != 1:
        return None
    [x], channels = computed, site.result_shape[1:2]
    affine = (np.full(channels, -1.0), np.zeros(channels)) if op == "Neg" else affine_of(node)
    if affine is not None and len(site.result_shape) in (2, 4):
        return batch_norm(site.editor, x, *affine)
    if not site.is_before_work or (op == "Div" and x is not site.x):
        return None
    if op not in ("Add", "Sub", "Mul", "Div") or not is_image(x):
        raise Declined("it needs an image")
    values = parameter(node, int(x is site.x))
    values = values.reshape((1,) * (4 - values.ndim) + values.shape)
    if op == "Sub":
        x, values = (x, -values) if x is site.x else (_negated(site, x), values)
    with np.errstate(divide="ignore"):
        return site.editor.add(
            "Add" if op in ("Add", "Sub") else "Mul", x, 1 / values if op == "Div" else values
        )


def as_additions(site: Site) -> ir.Value | None:
    node = site.node
    if len(operands := list(filter(None, node.inputs))) > len(variables(node)) and op_of(node) == "Sub":
        return None
    if any(len(shape_of(value)) != 4 for value in variables(node)):
        raise Declined("it needs tensors of 4 axes")
    first, *others = sorted(operands, key=lambda value: value.const_value is not None)
    for value in others:
        first = site.editor.add("Add", first, _negated(site, value) if op_of(node) == "Sub" else value)
    return first


def _negated(site: Site, x: ir.Value) -> ir.Value:
    channels = shape_of(x)[1]
    return batch_norm(site.editor, x, np.full(channels, -1.0), np.zeros(channels))


def folded(site: Site) -> ir.Value | None:
    """What other rules brought next to each other."""
    node = site.node
    if len(computed := variables(node)) != 1 or not only_consumer(computed[0]):
        return None
    if (source := computed[0].producer()) is None or fusion_of(source):
        return None
    if (affine := affine_of(node)) is not None:
        return absorb(site.editor, source, *affine)
    stored = [parameter(each, 1) for each in (source, node)]
    if op_of(source) == op_of(node) == "Add" and all(values is not None for values in stored):
        return site.editor.add("Add", data(source), stored[0] + stored[1])
    return None


def softmax_on_last_axis(site: Site) -> ir.Value | None:
    order, axis = list(range(len(site.shape))), attribute(site.node, "axis", -1)
    if not site.is_stuck:
        return None
    if order[axis] == order[-1] or (is_wide_softmax(site.node) and not site.is_before_work):
        return None
    order[axis], order[-1] = order[-1], order[axis]
    swapped = site.editor.add("Softmax", site.editor.add("Transpose", site.x, perm=order), axis=-1)
    return site.editor.add("Transpose", swapped, perm=order)


def as_reshape(site: Site) -> ir.Value | None:
    applies = moves_nothing(site.node) if op_of(site.node) == "Transpose" else site.is_stuck
    return site.reshaped(site.x, site.result_shape) if applies else None
