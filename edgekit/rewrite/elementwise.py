"""Arithmetic, activations and reshapes."""

import math

import numpy as np
import onnx_ir as ir

from edgekit.graph.folding import affine_of, batch_norm
from edgekit.graph.nodes import (
    attribute,
    attributes,
    constant,
    data,
    only_consumer,
    op_of,
    parameter,
    shape_of,
    variables,
)
from edgekit.rewrite.site import Declined, Site
from edgekit.tidl.offload.hazards import hazard

_KEEPS_ORDER = ("MaxPool", "Reshape", "Flatten", "Transpose", "DepthToSpace", "Slice")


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


def by_constant(site: Site) -> ir.Value | None:
    affine = affine_of(site.node)
    if op_of(site.node) in ("Add", "Mul", "BatchNormalization") and not site.is_stuck:
        return None
    if affine is None:
        raise Declined("it needs one tensor, and a constant that is a scalar or per channel")
    if len(site.result_shape) not in (2, 4):
        raise Declined("it needs a tensor of 2 or 4 axes")
    return batch_norm(site.editor, variables(site.node)[0], *affine)


def as_additions(site: Site) -> ir.Value | None:
    first, *others = variables(site.node)
    if len(others) + 1 != len(site.node.inputs) or any(
        len(shape_of(value)) != 4 for value in (first, *others)
    ):
        raise Declined("it needs computed tensors of 4 axes")
    for value in others:
        if op_of(site.node) == "Sub":
            channels = shape_of(value)[1]
            value = batch_norm(site.editor, value, np.full(channels, -1.0), np.zeros(channels))
        first = site.editor.add("Add", first, value)
    return first


def softmax_on_last_axis(site: Site) -> ir.Value | None:
    order, axis = list(range(len(site.shape))), attribute(site.node, "axis", -1)
    if not site.is_stuck:
        return None
    if order[axis] == order[-1]:
        raise Declined("it is on the last axis already")
    order[axis], order[-1] = order[-1], order[axis]
    swapped = site.editor.add("Softmax", site.editor.add("Transpose", site.x, perm=order), axis=-1)
    return site.editor.add("Transpose", swapped, perm=order)


def expanded_hard_swish(site: Site) -> ir.Value | None:
    if not site.is_stuck:
        return None
    return site.editor.add("Mul", site.x, site.editor.add("HardSigmoid", site.x, alpha=1 / 6, beta=0.5))


def as_reshape(site: Site) -> ir.Value | None:
    applies = hazard(site.node) if op_of(site.node) == "Transpose" else site.is_stuck
    return site.reshaped(site.x, site.result_shape) if applies else None


def early_activation(site: Site) -> ir.Value | None:
    """A Relu before a pool or reshape merges into its convolution. After one, it costs a layer and 0.8%."""
    passed, value = [], site.x
    while (node := value.producer()) is not None and op_of(node) in _KEEPS_ORDER and only_consumer(value):
        passed.append(node)
        value = data(node)
    merges = op_of(node) in ("Conv", "ConvTranspose", "Gemm", "BatchNormalization", "Add")
    if not passed or not merges or not only_consumer(value) or any(len(step.outputs) > 1 for step in passed):
        return None
    for step in (site.node, *reversed(passed)):
        value = site.editor.add(step.op_type, value, *step.inputs[1:], **attributes(step))
    return value


def approximate_gelu(site: Site) -> ir.Value | None:
    """Any product of 0.5, x and 1 + erf(x / sqrt 2), as x * sigmoid(1.702 x)."""
    factors = _factors(site.node.outputs[0], depth=2)
    computed = [value for value in factors if constant(value) is None]
    stored = [values for value in factors if (values := constant(value)) is not None]
    if len(computed) != 2 or [values.size for values in stored] not in ([], [1]):
        return None
    if stored and not np.isclose(stored[0], 0.5):
        return None
    half = 1.0 if stored else 0.5  # or else it was folded into the gate
    for x, gate in (computed, computed[::-1]):
        erf = _source(gate, half, half)
        if erf is None or (node := erf.producer()) is None or op_of(node) != "Erf":
            continue
        if _source(data(node), math.sqrt(0.5), 0) is x:
            shape = shape_of(x)
            image = site.reshaped(x, shape if len(shape) == 4 else (1, 1, math.prod(shape[:-1]), shape[-1]))
            sigmoid = site.editor.add("Sigmoid", site.editor.add("Mul", image, np.array(1.702, np.float32)))
            return site.reshaped(site.editor.add("Mul", image, sigmoid), shape)
    return None


def _factors(value: ir.Value, depth: int) -> list[ir.Value]:
    node = value.producer()
    if node is None or op_of(node) != "Mul":
        return [value]
    operands = [data(node, 0), data(node, 1)]
    inner = [
        k
        for k, operand in enumerate(operands)
        if op_of(operand.producer()) == "Mul" and only_consumer(operand)
    ]
    if depth > 1 and inner:
        return [operands[1 - inner[0]], *_factors(operands[inner[0]], depth - 1)]
    return operands


def _source(value: ir.Value, gain: float, offset: float) -> ir.Value | None:
    """The x for which `value` is gain * x + offset."""
    node = value.producer()
    if node is None or (affine := affine_of(node)) is None:
        return None
    fits = np.allclose(affine[0], gain, rtol=1e-4) and np.allclose(affine[1], offset, rtol=1e-4)
    return variables(node)[0] if fits else None
