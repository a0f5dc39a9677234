"""Functions of one tensor, in the forms that TIDL has."""

import math
from collections.abc import Callable

import numpy as np
import onnx_ir as ir

from edgekit.graph.folding import batch_norm
from edgekit.graph.nodes import (
    attributes,
    clip_bounds,
    constant,
    data,
    is_image,
    only_consumer,
    op_of,
    parameter,
    shape_of,
    variables,
)
from edgekit.rewrite.site import Declined, Site
from edgekit.tidl.offload.fusion import ROOT_OF_TWO
from edgekit.tidl.offload.operators import HARD_SWISH_SINCE

_KEEPS_ORDER = ("MaxPool", "Reshape", "Flatten", "Transpose", "DepthToSpace", "Slice")
_EXPONENTS = {"Sqrt": 0.5, "Reciprocal": -1.0}
_PROBES = np.linspace(-8, 8, 65)
_GELU = 0.5 * _PROBES * (1 + np.vectorize(math.erf)(_PROBES / math.sqrt(2)))
_HARD_SWISH = _PROBES * np.clip(_PROBES / 6 + 0.5, 0, 1)
_OPSET_OF_HARD_SWISH = 14
_OF_ONE_SIXTH = 3e-4  # exporters write it with as few as five digits
_OF_TANH = 1e-3  # how far Gelu's usual approximation lies from it
_DEEPEST = 12
_ARITHMETIC: dict[str, Callable[..., object]] = {
    **dict.fromkeys(("Add", "Sum"), lambda *terms: sum(terms)),
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "Pow": np.power,
    "Tanh": np.tanh,
    "Clip": np.clip,
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: np.clip(alpha * x + beta, 0, 1),
    "Erf": np.vectorize(math.erf),
    "BatchNormalization": lambda x, gain, offset, *_: x * gain + offset,
}


def number(value: float) -> np.ndarray:
    return np.array(value, np.float32)


def as_gelu(site: Site) -> ir.Value | None:
    if (x := _argument_of(site.node, _GELU, _OF_TANH)) is None:
        return None
    add = site.editor.add
    gate = add("Add", add("Erf", add("Div", x, number(ROOT_OF_TWO))), number(1))
    return add("Mul", add("Mul", x, gate), number(0.5))


def approximate_gelu(site: Site) -> ir.Value | None:
    if (x := _argument_of(site.node, _GELU, _OF_TANH)) is None:
        return None
    shape = shape_of(x)
    image = site.reshaped(x, shape if len(shape) == 4 else (1, 1, math.prod(shape[:-1]), shape[-1]))
    sigmoid = site.editor.add("Sigmoid", site.editor.add("Mul", image, number(1.702)))
    return site.reshaped(site.editor.add("Mul", image, sigmoid), shape)


def as_hard_swish(site: Site) -> ir.Value | None:
    """The quantizer can then give its gate a multiplier, and its channels scales of their own."""
    if site.sdk.release < HARD_SWISH_SINCE or site.editor.opset < _OPSET_OF_HARD_SWISH:
        return None
    x = _argument_of(site.node, _HARD_SWISH, _OF_ONE_SIXTH)
    return site.editor.add("HardSwish", x) if x is not None and is_image(x) else None


def _argument_of(result: ir.Node, wanted: np.ndarray, tolerance: float) -> ir.Value | None:
    """Exporters spell a function in many ways, so this looks for an earlier tensor that it is taken of."""
    behind = [result]
    for node in behind:
        for x in variables(node):
            found = _as_function(result.outputs[0], x, _DEEPEST)
            if found is not None and np.allclose(found, wanted, rtol=0, atol=tolerance):
                return x if shape_of(x) == shape_of(result.outputs[0]) else None
            source = x.producer()
            if source is not None and op_of(source) in _ARITHMETIC and len(behind) < _DEEPEST:
                behind += [source] * (source not in behind)
    return None


def _as_function(value: ir.Value, x: ir.Value, depth: int) -> np.ndarray | None:
    """What `value` is where x takes the probing values, if it depends on nothing else."""
    if value is x:
        return _PROBES
    if (values := constant(value)) is not None:
        return np.asarray(values.flat[0]) if (values == values.flat[0]).all() else None
    node, operands = value.producer(), []
    if node is None or op_of(node) not in _ARITHMETIC or not depth:
        return None
    for operand in filter(None, node.inputs):
        if (found := _as_function(operand, x, depth - 1)) is None:
            return None
        operands.append(found)
    if op_of(node) == "Clip":
        operands[1:] = map(np.asarray, clip_bounds(node))
    settings = attributes(node) if op_of(node) == "HardSigmoid" else {}
    with np.errstate(all="ignore"):
        return np.asarray(_ARITHMETIC[op_of(node)](*operands, **settings))


def as_power(site: Site) -> ir.Value | None:
    """Pow has a whole table in 16 bits too, where that of Sqrt is made of straight pieces."""
    node, op = site.node, op_of(site.node)
    if not site.splits or (op == "Div" and data(node, 1).const_value is not None):
        return None
    if op == "Div":
        inverse = _power(site, data(node, 1), -1.0)
        dividend = constant(site.x)
        return site.editor.add("Mul", inverse, site.x if dividend is None else dividend)
    if op != "Pow":
        return _power(site, site.x, _EXPONENTS[op])
    exponent = parameter(node, 1)
    if np.size(exponent) != 1 or exponent is None:
        raise Declined("it needs one stored exponent")
    is_ready = exponent.dtype == np.float32 and float(exponent.item()).is_integer()
    return None if is_ready else _power(site, site.x, exponent.item())


def _power(site: Site, x: ir.Value, exponent: float) -> ir.Value:
    node = x.producer()
    if node is not None and op_of(node) in ("Sqrt", "Pow") and exponent == -1 and only_consumer(x):
        inner = 0.5 if op_of(node) == "Sqrt" else parameter(node, 1)
        if np.size(inner) == 1 and inner is not None:
            return _power(site, data(node), -np.asarray(inner).item())
    if not float(exponent).is_integer() and op_of(node) != "Relu":  # rounding may take it below 0
        x = site.editor.add("Relu", x)
    return site.editor.add("Pow", x, number(exponent))


def shifted_clip(site: Site) -> ir.Value | None:
    """TIDL enforces only bounds from 0, or around it."""
    node, op = site.node, op_of(site.node)
    if not (site.is_stuck and site.is_before_work) or len(computed := variables(node)) != 1:
        return None
    if op == "Clip":
        low, high = clip_bounds(node)
    elif len(node.inputs) == 2 and (bound := parameter(node, int(computed[0] is site.x))).size == 1:
        low, high = (bound.item(), math.inf) if op == "Max" else (-math.inf, bound.item())
    else:
        raise Declined("it needs one bound for all values")
    if not is_image(x := computed[0]) or low >= high or (op == "Clip" and x is not site.x):
        raise Declined("it needs an image, and stored bounds with room between them")
    ones = np.ones(shape_of(x)[1])
    sign, edge = (1.0, low) if math.isfinite(low) else (-1.0, high)
    if not math.isfinite(edge):
        return x
    if is_shifted := (sign, edge) != (1, 0):
        x = batch_norm(site.editor, x, sign * ones, -sign * edge * ones)
    if math.isfinite(high - low):
        x = site.editor.add("Clip", x, number(0), number(high - low))
    else:
        x = site.editor.add("Relu", x)
    return batch_norm(site.editor, x, sign * ones, edge * ones) if is_shifted else x


def expanded_hard_swish(site: Site) -> ir.Value | None:
    if not site.is_stuck:
        return None
    return site.editor.add("Mul", site.x, site.editor.add("HardSigmoid", site.x, alpha=1 / 6, beta=0.5))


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
