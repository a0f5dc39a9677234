"""A model as TIDL sees it: typed layers, with activations merged into them."""

import math
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property

import onnx_ir as ir

from edgekit.graph.nodes import RESHAPES, before_turning, name_of, op_of
from edgekit.tensors import Array, TensorSpec

UNBOUNDED = (-math.inf, math.inf)
SQUASHING = ("Sigmoid", "Tanh", "HardSigmoid")
STEEP = ("Exp", "Log", "Pow")  # a step of their input can be many steps of their result


class Kind(Enum):
    ARM = auto()  # a run of nodes in float
    INPUT = auto()  # converts a tensor that enters a subgraph
    CONV = auto()  # Conv, ConvTranspose, Gemm and MatMul, with stored weights
    SCALE = auto()  # TIDL's BatchNorm layer: a weight and a bias per channel
    PRELU = auto()
    ADD = auto()
    MUL = auto()
    EXTREME = auto()  # Max and Min of two tensors
    PRODUCT = auto()  # MatMul of two tensors
    NORM = auto()
    CONCAT = auto()
    AVERAGE = auto()
    INTERPOLATE = auto()  # a linear Resize
    MOVE = auto()  # picks and rearranges values, so the scale passes through
    TABLE = auto()
    SOFTMAX = auto()
    INDEX = auto()  # ArgMax, and the Cast after it


@dataclass(frozen=True, eq=False)
class Layer:
    kind: Kind
    nodes: tuple[ir.Node, ...]  # the main node first, then those merged into it
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    weights: Array | None = None  # as the node stores them; slopes, for PRELU; a stored operand of ADD or MUL
    bias: Array | None = None
    bounds: tuple[float, float] = UNBOUNDED  # of the merged Relu and Clip nodes
    fused: str = ""  # the operator that the nodes spell out

    @property
    def node(self) -> ir.Node:
        return self.nodes[0]

    @property
    def op(self) -> str:
        """Empty for a conversion, and for a run on the Arm, whose first node says nothing of its result."""
        return self.fused or (op_of(self.node) if self.nodes and self.kind is not Kind.ARM else "")

    @property
    def output(self) -> str:
        return self.outputs[0]

    @property
    def is_swish(self) -> bool:
        return self.kind is Kind.TABLE and len(self.nodes) == 2

    @property
    def has_stored_operand(self) -> bool:
        return self.kind in (Kind.ADD, Kind.MUL) and self.weights is not None

    @property
    def is_squashing(self) -> bool:
        return self.op in SQUASHING and not self.is_swish

    @property
    def pin(self) -> float | None:
        """The range that a merged Clip(0, c) or Clip(-c, c) fixes."""
        low, high = self.bounds
        return high if math.isfinite(high) and low in (0, -high) else None


@dataclass(frozen=True)
class Network:
    model: ir.Model
    layers: list[Layer] = field(default_factory=list)
    subgraphs: list[list[Layer]] = field(default_factory=list)
    tensors: dict[str, TensorSpec] = field(default_factory=dict)

    @cached_property
    def producers(self) -> dict[str, Layer]:
        return {name: layer for layer in self.layers for name in layer.outputs}

    @cached_property
    def consumers(self) -> dict[str, list[Layer]]:
        found = defaultdict(list)
        for layer in self.layers:
            for name in dict.fromkeys(layer.inputs):
                found[name].append(layer)
        return found

    @property
    def inputs(self) -> list[str]:
        return [value.name or "" for value in self.model.graph.inputs]

    @property
    def outputs(self) -> list[str]:
        return [value.name or "" for value in self.model.graph.outputs]

    @property
    def names(self) -> list[str]:
        """Of every tensor, computed or stored."""
        return [*self.tensors, *self.model.graph.initializers]

    def shape(self, tensor: str) -> tuple[int, ...]:
        return self.tensors[tensor].shape

    def before_reshapes(self, tensor: str) -> str:
        """TIDL drops a reshape that moves nothing, and gives its name to the layer before."""
        while (layer := self.producers.get(tensor)) and layer.kind is Kind.MOVE and layer.op in RESHAPES:
            tensor = layer.inputs[0]
        return tensor

    def origin(self, tensor: str) -> str:
        """The model's own name for a tensor: TIDL's conversions of inputs have none."""
        layer = self.producers.get(tensor)
        return layer.inputs[0] if layer is not None and not layer.nodes else tensor


@dataclass(frozen=True)
class UserNames:
    network: Network
    known: Collection[str]  # the tensors of the user's model

    def of(self, tensor: str) -> str:
        """The user's name for a layer's output. A layer that edgekit added keeps its own."""
        layer = self.network.producers.get(tensor)
        merged = [name_of(node.outputs[0]) for node in reversed(layer.nodes)] if layer else []
        origin = self.network.origin(tensor)
        return next(
            (name for name in (origin, before_turning(origin)[0], *merged) if name in self.known), origin
        )

    def describe(self, tensor: str) -> str:
        layer, name = self.network.producers.get(tensor), self.of(tensor)
        if layer is None:
            return repr(name)
        if not layer.nodes:
            return f"{name!r} (its conversion to fixed point)"
        while self.of(tensor) not in self.known and (source := self.network.producers.get(tensor)):
            tensor = next(iter(source.inputs), "")
        added = "" if name in self.known else f", which edgekit added after {self.of(tensor)!r}"
        return f"{name!r} ({layer.op or 'on the Arm'}{added})"
