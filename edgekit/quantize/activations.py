"""Activations as plain functions, with the range beyond which each is flat."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from edgekit.graph.nodes import RESHAPES, attribute, data, only_consumer, op_of
from edgekit.tensors import Array
from edgekit.tidl.layers import Kind, Layer


@dataclass(frozen=True)
class Activation:
    function: Callable[[Array, Array], Array]  # of values and their channels
    # Beyond these the function is flat, so a range need not reach further.
    lowest: float = -np.inf
    highest: float = np.inf
    negative_weight: Array | float = 1.0  # how much of the negative extreme a range must cover


def sigmoid(x: Array) -> Array:
    return np.asarray(0.5 + 0.5 * np.tanh(0.5 * x))


SIGMOID = Activation(lambda x, _: sigmoid(x), -7.0, 7.0)


_FIXED = {
    "Sigmoid": SIGMOID,
    "Tanh": Activation(lambda x, _: np.tanh(x), -3.5, 3.5),
    "HardSwish": Activation(lambda x, _: x * np.clip(x / 6 + 0.5, 0, 1), -3.0),
    "Gelu": Activation(lambda x, _: x * sigmoid(1.702 * x), -3.0),
    "Abs": Activation(lambda x, _: abs(x)),
    "Mish": Activation(lambda x, _: x * np.tanh(np.logaddexp(0, x)), -5.0),
}


def activation_of(layer: Layer) -> Activation | None:
    if layer.is_swish:
        return Activation(lambda x, _: x * sigmoid(x), -5.0)
    if layer.kind is Kind.PRELU and layer.weights is not None:
        slopes = layer.weights
        return Activation(
            lambda x, channels: np.where(x < 0, x * slopes[channels % len(slopes)], x),
            negative_weight=np.minimum(abs(slopes) ** 0.25, 1),
        )
    if layer.kind is not Kind.TABLE:
        return None
    if layer.op == "HardSigmoid":
        alpha, beta = attribute(layer.node, "alpha", 0.2), attribute(layer.node, "beta", 0.5)
        ends = sorted((-beta / (alpha or 1), (1 - beta) / (alpha or 1)))
        return Activation(lambda x, _: np.clip(alpha * x + beta, 0, 1), *ends)
    if layer.op == "Elu":
        alpha = attribute(layer.node, "alpha", 1.0)
        return Activation(lambda x, _: np.where(x < 0, alpha * np.expm1(np.minimum(x, 0)), x), -5.0)
    return _FIXED.get(layer.op)


def arm_activation(layer: Layer, tensor: str) -> Activation | None:
    """The Sigmoid that an Arm layer applies to one of its inputs first, if it does."""
    readers = [node for node in layer.nodes if any(value and value.name == tensor for value in node.inputs)]
    node = readers[0] if len(readers) == 1 else None
    while node is not None and op_of(node) in (*RESHAPES, "Transpose") and data(node).const_value is None:
        node = only_consumer(node.outputs[0])
    return SIGMOID if op_of(node) == "Sigmoid" else None


def squared_slopes(activation: Activation, samples: Array) -> Array:
    """The mean per channel."""
    channels, step = np.arange(len(samples))[:, None], 1e-2 * samples.std(1, keepdims=True).clip(1e-12, 1)
    rise = activation.function(samples + step, channels) - activation.function(samples - step, channels)
    return np.asarray(np.square(rise / (2 * step)).mean(1, dtype=np.float64))
