"""A graph that grows by seeded random choices."""

from typing import Any, TypeVar

import numpy as np
import onnx_ir as ir

from edgekit.bundle import Array
from edgekit.graph.editor import Editor, Operand
from edgekit.graph.nodes import shape_of

T = TypeVar("T")


def float_input(name: str, shape: tuple[int, ...]) -> ir.Value:
    return ir.Value(name=name, shape=ir.Shape(shape), type=ir.TensorType(ir.DataType.FLOAT))


class Sketch:
    def __init__(self, rng: np.random.Generator) -> None:
        graph = ir.Graph([], [], nodes=[], opset_imports={"": 18}, name="case")
        self.rng, self.model = rng, ir.Model(graph, ir_version=8)
        self.editor = Editor(self.model)
        self.images: list[ir.Value] = []  # the 4-D tensors so far, which a later layer may read

    def pick(self, *choices: T) -> T:
        return choices[self.rng.integers(len(choices))]

    def chance(self, probability: float) -> bool:
        return self.rng.random() < probability

    def add(self, op: str, *operands: Operand, **attributes: Any) -> ir.Value:
        return self.editor.add(op, *operands, **attributes)

    def input(self, shape: tuple[int, ...]) -> ir.Value:
        value = float_input(f"x{len(self.model.graph.inputs)}", shape)
        self.model.graph.inputs.append(value)
        self.images.append(value)
        return value

    def normal(self, *shape: int, spread: float = 1.0) -> Array:
        return np.asarray(self.rng.normal(0, spread, shape), np.float32)

    def uniform(self, low: float, high: float, *shape: int) -> Array:
        return np.asarray(self.rng.uniform(low, high, shape), np.float32)

    def weights(self, *shape: int) -> Array:
        """With the outputs first. They keep a tensor's size, give or take a few bits."""
        return self.normal(*shape, spread=self.pick(0.3, 1, 1, 1, 3) / np.prod(shape[1:]) ** 0.5)

    def bias(self, channels: int) -> Array | None:
        return self.normal(channels, spread=self.pick(0.02, 0.3, 2)) if self.chance(0.8) else None

    def pointwise(self, x: ir.Value, channels: int | None = None) -> ir.Value:
        channels = channels or shape_of(x)[1]
        return self.add("Conv", x, self.weights(channels, shape_of(x)[1], 1, 1), self.bias(channels))

    def partner(self, x: ir.Value) -> ir.Value:
        """Another tensor of the shape of `x`: an earlier one if there is one, for a branch that joins."""
        earlier = [value for value in self.images if shape_of(value) == shape_of(x)]
        other = self.pick(*earlier) if earlier and self.chance(0.5) else self.pointwise(x)
        return self.add("Relu", other) if self.chance(0.3) else other
