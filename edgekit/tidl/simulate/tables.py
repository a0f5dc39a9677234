"""TIDL's activations, as the integer that each gives for every integer of its input.

In 8 bits TIDL stores such a table. In 16 it stores a few whole, computes some on the fly, and makes others
from 256 straight pieces.
"""

import math

import numpy as np

from edgekit.graph.nodes import attribute, parameter
from edgekit.tensors import Array
from edgekit.tidl.layers import Layer
from edgekit.tidl.simulate.arithmetic import Format

_LOG2_E, _LN_2 = np.float32(1.4426950409), np.float32(0.6931471806)
_COMPUTED, _WHOLE = ("Sigmoid", "Tanh", "HardSigmoid", "HardSwish", "Gelu"), ("Exp", "Pow")
_PIECES = 256
# To TIDL's last digit, which decides the grid of a slope that should be exactly a power of two.
_LEAST_SQUARES = ((0.046875715266651401, -0.023346303501945522), (-0.023346303501945515, 0.01553380350194552))


def activation_table(layer: Layer, source: Format, output: Format) -> Array:
    """From the input's lowest integer to its highest."""
    x = source.integers / source.scale
    if source.bits == 16 and layer.op in _COMPUTED and not layer.is_swish:
        return _computed(layer, x.astype(np.float32), output)
    wanted = _round_half_away(activate(layer, x) * output.scale)
    stored = output.saturate(np.where(abs(wanted) < 2**31, wanted, -np.inf))  # TIDL converts to int32 first
    return stored if source.bits == 8 or layer.op in _WHOLE else output.saturate(_in_straight_pieces(stored))


def exponential_table(source: Format) -> Array:
    """Softmax's numerators, by how many steps a value lies below the largest."""
    top = (1 << source.bits) - 1
    x = -np.arange(top + 1) / source.scale
    if source.bits == 8:
        return _round_half_away(top * np.exp(x))
    return np.asarray(np.rint(_exponential(x.astype(np.float32)) * np.float32(top)))


def activate(layer: Layer, x: Array) -> Array:
    """The layer's function, as closely as TIDL follows it when it fills a table."""
    with np.errstate(all="ignore"):
        match "Swish" if layer.is_swish else layer.op:
            case "Swish":
                return np.asarray(x / (1 + np.exp(-x)))
            case "Sigmoid":
                return np.asarray(1 / (1 + _exponential(-x.astype(np.float32)).astype(np.float64)))
            case "Tanh":
                return np.asarray(np.tanh(x))
            case "HardSigmoid":
                alpha, beta = _setting(layer, "alpha", 0.2), _setting(layer, "beta", 0.5)
                return np.clip(alpha * x + beta, 0, 1)
            case "HardSwish":
                return np.asarray(x * np.clip(float(np.float32(1 / 6)) * x + 0.5, 0, 1))
            case "Gelu":
                return np.asarray(0.5 * x * (1 + np.vectorize(math.erf)(x * 0.70710678118)))
            case "Exp" | "Log" | "Abs":
                return np.asarray(getattr(np, layer.op.lower())(x))
            case "Pow":
                return np.asarray(x ** _as_stored(parameter(layer.node, 1).item()))
            case "Elu":
                return np.where(x < 0, _setting(layer, "alpha", 1.0) * (np.exp(x) - 1), x)
    return np.asarray(x * np.tanh(np.logaddexp(0, x)))  # Mish


def _setting(layer: Layer, name: str, default: float) -> float:
    return _as_stored(attribute(layer.node, name, default))


def _as_stored(number: float) -> float:
    return int(np.float32(number) * 2**24) / 2**24


def _computed(layer: Layer, x: Array, output: Format) -> Array:
    """In float32. The two hard functions do not saturate: a result that is too large wraps round."""
    scale = np.float32(output.scale)
    if layer.op == "Sigmoid":
        power = x * -_LOG2_E
        whole = np.trunc(power)
        divisor = 1 + _series((power - whole) * _LN_2, 3) * np.exp2(whole.clip(-14, 14))
        estimate = 1 / divisor
        return output.saturate(np.trunc(estimate * (2 - divisor * estimate) * scale))
    if layer.op == "Tanh":
        return output.saturate(np.rint(_tanh_of_half(2 * x) * scale))
    if layer.op == "Gelu":
        inner = 2 * (1 / np.sqrt(np.float32(np.pi / 2))) * (x + np.float32(0.044715) * x * x * x)
        return output.saturate(np.rint(x * (1 + _tanh_of_half(inner)) * np.float32(0.5) * scale))
    rounding = np.rint if layer.op == "HardSwish" else _round_half_away
    return rounding(activate(layer, x).astype(np.float64) * output.scale).astype(int).astype(output.dtype)


def _tanh_of_half(x: Array) -> Array:
    grown = _exponential(x.clip(-6, 6))
    return np.asarray((grown - 1) * (1 / (grown + 1)))


def _exponential(x: Array) -> Array:
    """A power of two, times a short series for the rest."""
    power = x * _LOG2_E
    whole = np.trunc(power)
    near = _series((power - whole) * _LN_2, 4) * np.exp2(whole.clip(-16, 14))
    return np.select([whole < -16, whole > 14], [np.float32(0), np.finfo(np.float32).max], near)


def _series(x: Array, degree: int) -> Array:
    """Of exp(x). The last bits depend on this order of operations, and on these rounded factors."""
    square = x * x
    total = 1 + x + square * np.float32(0.5) + square * x * np.float32(0.1666667)
    return np.asarray(total + square * square * np.float32(0.0416667) if degree > 3 else total)


def _in_straight_pieces(table: Array) -> Array:
    """A line is fitted to each run of 256 entries. All slopes share one 16-bit grid, and so do all starts."""
    steps = np.arange(_PIECES)
    runs = table.reshape(_PIECES, -1)
    moment, total = runs @ (steps / _PIECES), runs.sum(1)
    fitted = np.array([moment * first + total * second for first, second in _LEAST_SQUARES])
    slope_unit, start_unit = units = [
        2.0 ** np.ceil(np.log2(abs(part).max() / 2**15 or 1)) for part in fitted
    ]
    slopes, starts = _round_half_away(fitted / np.array(units)[:, None]).clip(-(2**15), 2**15 - 1)
    rises = np.floor(slopes[:, None] * steps * min(slope_unit / start_unit / _PIECES, 2**8))
    return np.asarray(np.floor((rises + starts[:, None]) * start_unit).ravel())


def _round_half_away(values: Array) -> Array:
    return np.asarray(np.trunc(values + np.copysign(0.5, values)))
