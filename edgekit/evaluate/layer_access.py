"""The fixed-point tensors that `sim.onnx` shares with the user's model, and a way to read them."""

import math
from collections import defaultdict
from collections.abc import Collection, Container, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir

from edgekit.bundle import FLOAT, SCALES, SIM, Bundle
from edgekit.frontend.clean import clean
from edgekit.frontend.onnx_file import load_model
from edgekit.graph.draft import pruned
from edgekit.graph.nodes import before_turning
from edgekit.graph.session import Session
from edgekit.quantize.channels import channel_axis
from edgekit.targets import find_sdk
from edgekit.tensors import Array, Feed
from edgekit.tidl.simulate.writer import holds_integers

_FUSED = ("Relu", "Clip", "BatchNormalization")
_MOVING = ("Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity")
_FLAT_BEYOND = {"Sigmoid": 7.0, "Tanh": 3.5}  # there they are within 0.002 of their limits
_ALL = (-math.inf, math.inf)


@dataclass(frozen=True, eq=False)
class SharedLayer:
    name: str  # the user's
    simulated: str  # differs where a float tensor is converted, or has its channels moved to the front
    op: str  # of the node that does the work, not of its activation
    bits: int
    low: float
    high: float
    factors: Array  # per channel: sim.onnx's values times these are float's
    span: tuple[float, float]  # beyond it, the tensor's readers tell no values apart

    def saturated(self, values: Array) -> Array:
        return values if self.span == _ALL else values.clip(*self.span)

    @property
    def entry(self) -> str:
        """The tensor of `sim.onnx` that `stored` values stand for."""
        return self.simulated if self._image else self.name

    def stored(self, values: Array) -> Array:
        """Float's values in the units and layout of `sim.onnx`."""
        stored = np.asarray(values / self.scales(values), np.float32)
        return stored.reshape(-1, self._image[1]).T.reshape(self._image) if self._image else stored

    def restored(self, stored: Array, shape: tuple[int, ...]) -> Array:
        values = (stored.reshape(self._image[1], -1).T if self._image else stored).reshape(shape)
        return np.asarray(values * self.scales(values))

    @property
    def _image(self) -> tuple[int, ...]:
        return () if self.simulated == self.name else before_turning(self.simulated)[1]

    def scales(self, values: Array) -> Array:
        if self.factors.size == 1:
            return np.asarray(self.factors[0])
        if self._image:
            return self.factors
        return self.factors.reshape(-1, *[1] * (values.ndim - 1 - channel_axis(values.shape)))


def shared_layers(bundle: Bundle) -> Iterator[SharedLayer]:
    inputs = {spec.name for spec in bundle.manifest.inputs if spec.dtype == "float32"}
    original = onnx.load(bundle.path / FLOAT).graph
    made, outputs = _producers(original), {value.name for value in original.output}
    readers = defaultdict(list)
    for node in original.node:
        for name in node.input:
            readers[name].append(node)
    graph = onnx.load(bundle.path / SIM).graph
    producers, stored = _producers(graph), {tensor.name: tensor for tensor in graph.initializer}
    with np.load(bundle.path / SCALES) as archive:
        factors = {name: archive[name].ravel() for name in archive.files}
    found: dict[str, str] = {}
    for tensor, node in producers.items():
        source = node.input[0] if node.op_type == "DequantizeLinear" else ""
        if source in producers and holds_integers(source, tensor):
            own = [name for name in (tensor, before_turning(tensor)[0]) if name in made]
            found.setdefault(own[0] if own else _converted(producers, tensor), tensor)
    for name, tensor in found.items():
        if name in made or name in inputs:
            step, zero = (onnx.numpy_helper.to_array(stored[part]) for part in producers[tensor].input[1:])
            limits = np.iinfo(zero.dtype)
            op = _behind(made, name, _FUSED, found)[0].op_type if name in made else "Input"
            low, high = limits.min * float(step), limits.max * float(step)
            span = _ALL if name in outputs else _span(readers[name])
            scales = factors.get(tensor, factors.get(name, np.ones(1, "f")))
            yield SharedLayer(name, tensor, op, limits.bits, low, high, scales, span)


def nodes_behind(bundle: Bundle, tensor: str) -> list[onnx.NodeProto]:
    """The nodes of the layer that computes a tensor, under the names that `compile` knows them by."""
    model = clean(load_model(bundle.path / FLOAT), find_sdk(bundle.manifest.sdk))
    made = _producers(ir.to_proto(model).graph)
    return _behind(made, tensor, _FUSED + _MOVING, ()) if tensor in made else []


def _span(readers: Sequence[onnx.NodeProto]) -> tuple[float, float]:
    ops = [node.op_type for node in readers]
    if len(ops) == 1 and ops[0] in _FLAT_BEYOND:
        return -_FLAT_BEYOND[ops[0]], _FLAT_BEYOND[ops[0]]
    is_silu = ops == ["Sigmoid", "Mul"] and readers[0].output[0] in readers[1].input
    return (-_FLAT_BEYOND["Sigmoid"], math.inf) if is_silu else _ALL


def _producers(graph: onnx.GraphProto) -> dict[str, onnx.NodeProto]:
    return {name: node for node in graph.node for name in node.output if name}


def _behind(
    made: dict[str, onnx.NodeProto], tensor: str, skipped: Container[str], ends: Container[str]
) -> list[onnx.NodeProto]:
    nodes = [made[tensor]]
    while nodes[0].op_type in skipped and (source := nodes[0].input[0]) in made and source not in ends:
        nodes.insert(0, made[source])
    return nodes


def _converted(producers: dict[str, onnx.NodeProto], tensor: str) -> str:
    """The float tensor that `tensor` is the conversion of, which the simulator rounds with a Sign."""
    rounding = producers.get(producers[producers[tensor].input[0]].input[0])
    sign = producers.get(rounding.input[-1]) if rounding else None
    return sign.input[0] if sign and sign.op_type == "Sign" else ""


class LayerReader:
    """Runs a model, and returns `tensors` as its own nodes compute them.

    Whatever reads one of the float tensors in `given` takes it from the feed instead. Each layer then
    works on inputs from elsewhere, so that a difference stays in the layer that caused it.
    """

    def __init__(self, path: Path, tensors: Collection[str], given: Collection[str] = ()) -> None:
        model = onnx.load(path)
        graph = model.graph
        taken = {name for node in graph.node for name in (*node.input, *node.output)}
        suffix = "/computed"
        while any(name + suffix in taken for name in given):
            suffix += "_"
        renamed = {name: name + suffix for name in given}
        for node in graph.node:
            node.output[:] = [renamed.get(name, name) for name in node.output]
        self._sources = {name: renamed.get(name, name) for name in tensors}
        del graph.output[:]
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in self._sources.values())
        graph.input.extend(
            onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in given
        )
        self._session = Session(pruned(model), frugal=True)

    def run(self, feed: Feed) -> Feed:
        results = self._session.run(feed)
        return {name: results[source] for name, source in self._sources.items()}
