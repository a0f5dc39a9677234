"""Products of two tensors, and the Softmax between them."""

import numpy as np
import onnx_ir as ir

from edgekit.graph.nodes import (
    RESHAPES,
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
from edgekit.rewrite.views import Framing
from edgekit.tidl.offload.placement import SEEN_SINCE

_MASKED = np.array(-100, np.float32)  # far enough below any score, and within a range of 128
_FORBIDDING = -1000
_MASK_DEPTH = 6
_SPREADING_A_MASK = RESHAPES | {"Where", "Mul", "Expand", "Slice", "Cast", "Transpose"}


def finite_mask(site: Site) -> ir.Value | None:
    """Minus infinity, or its stand-in, would leave no step for the scores."""
    node, add = site.node, site.editor.add
    if not _feeds_softmax(node.outputs[0]):
        return None
    if op_of(node) == "Where":
        parts = [data(node, 1), data(node, 2)]
        hidden = [_is_forbidding(value) for value in parts]
        if hidden.count(True) != 1 or constant(scores := parts[hidden.index(False)]) is not None:
            return None
        levels = [_MASKED if is_hidden else np.zeros((), np.float32) for is_hidden in hidden]
        condition = parameter(node, 0)
        return add(
            "Add",
            scores,
            add("Where", data(node), *levels) if condition is None else np.where(condition, *levels),
        )
    for scores, mask in ((data(node), data(node, 1)), (data(node, 1), data(node))):
        if finite := _made_finite(site, mask, _MASK_DEPTH):
            return add("Add", scores, finite)
    return None


def _feeds_softmax(value: ir.Value) -> bool:
    reader = only_consumer(value)
    if reader is not None and op_of(reader) in RESHAPES | {"Add"}:
        return _feeds_softmax(reader.outputs[0])
    return op_of(reader) == "Softmax"


def _is_forbidding(value: ir.Value) -> bool:
    values = constant(value)
    return values is not None and values.dtype.kind == "f" and bool((values <= _FORBIDDING).any())


def _made_finite(site: Site, mask: ir.Value, depth: int) -> ir.Value | None:
    """The same mask, computed from other constants. None if it is no mask."""
    if (values := constant(mask)) is not None and _is_forbidding(mask):
        return site.editor.constant(values.clip(_MASKED), f"{mask.name}/finite")
    node = mask.producer()
    if node is None or not depth or op_of(node) not in _SPREADING_A_MASK:
        return None
    changed = [value and _made_finite(site, value, depth - 1) for value in node.inputs]
    operands = (new or old for new, old in zip(changed, node.inputs, strict=True))
    return site.editor.add(node.op_type, *operands, **attributes(node)) if any(changed) else None


def unshifted_softmax(site: Site) -> ir.Value | None:
    """Softmax subtracts each row's largest value itself."""
    difference, rank = site.x.producer(), len(site.shape)
    if difference is None or op_of(difference) != "Sub":
        return None
    axis = attribute(site.node, "axis", -1) % rank
    for index in range(2):
        x, level = data(difference, 1 - index), data(difference, index)
        if x.const_value is None and shape_of(x) == site.shape and (1,) * rank != site.shape:
            sizes = (1,) * (rank - len(shape_of(level))) + shape_of(level)
            if sizes[axis] == 1 and level.const_value is None:
                scores = x if index else site.editor.add("Mul", x, np.array(-1, np.float32))
                return site.editor.add("Softmax", scores, axis=axis)
    return None


def as_images(site: Site) -> ir.Value | None:
    """A factor after the product moves to its first operand, and from there into a convolution."""
    node, gain = site.node, None
    if op_of(node) != "MatMul":
        index = int(op_of(node) == "Mul" and data(node).const_value is not None)
        product, gain = data(node, index).producer(), parameter(node, 1 - index)
        if (
            op_of(product) != "MatMul"
            or np.size(gain) > 1
            or gain is None
            or not only_consumer(data(node, index))
        ):
            return None
        assert product is not None
        node, gain = product, (gain if op_of(site.node) == "Mul" else 1 / gain).reshape(())
    if len(operands := variables(node)) != 2 or (gain is None and not site.is_stuck):
        return None
    if site.sdk.release < SEEN_SINCE:
        raise Declined("it needs SDK {}.{} or later".format(*SEEN_SINCE))
    shape = shape_of(node.outputs[0])
    if any(len(shape_of(value)) < 2 or shape_of(value)[:-2] != shape[:-2] for value in operands):
        raise Declined("it needs two equal stacks of matrices")
    framing = Framing.in_order(len(shape))
    first, second = (framing.image(site, value) for value in operands)
    if gain is not None:
        first = site.editor.add("Mul", first, np.asarray(gain))
    return site.reshaped(site.editor.add("MatMul", first, second), site.result_shape)
