"""From a planned ONNX graph to TIDL's layers."""

import math
from dataclasses import replace
from graphlib import TopologicalSorter

import numpy as np
import onnx_ir as ir

from edgekit.graph.folding import affine_of
from edgekit.graph.nodes import (
    attribute,
    clip_bounds,
    data,
    is_image,
    name_of,
    only_consumer,
    op_of,
    parameter,
    per_channel,
    reads,
    shape_of,
    spec_of,
    variables,
)
from edgekit.targets import Sdk
from edgekit.tensors import Array
from edgekit.tidl.layers import Kind, Layer, Network
from edgekit.tidl.offload.fusion import NORM, fusion_of
from edgekit.tidl.offload.operators import LAYER_KINDS
from edgekit.tidl.offload.plan import Plan, entering, leaving


def kind_of(node: ir.Node) -> Kind | None:
    """The layer that an accepted node becomes, if edgekit knows that layer's arithmetic."""
    op, computed = op_of(node), variables(node)
    if fusion := fusion_of(node):
        return Kind.NORM if fusion.op == NORM else Kind.TABLE
    if op == "Cast":
        if op_of(data(node).producer()) == "ArgMax":
            return Kind.INDEX if node.outputs[0].dtype == ir.DataType.UINT8 else None
        takes_pixels = data(node).is_graph_input() and data(node).dtype == ir.DataType.UINT8
        return Kind.INPUT if takes_pixels and node.outputs[0].dtype == ir.DataType.FLOAT else None
    if not computed or any(value.dtype != ir.DataType.FLOAT for value in computed):
        return None
    rank = len(shape_of(computed[0]))
    if affine_of(node) is not None:
        return Kind.SCALE if rank == 4 else None
    if op in ("Add", "Mul") and _stored_operand(node) is not None:
        return Kind[op.upper()]
    if op in ("Add", "Mul", "Concat"):
        same_rank = all(len(shape_of(value)) == rank for value in computed)
        return Kind[op.upper()] if len(computed) == len(node.inputs) and same_rank else None
    if op in ("Max", "Min"):
        return Kind.EXTREME if list(map(shape_of, computed)) == [shape_of(node.outputs[0])] * 2 else None
    if op == "MatMul" and len(computed) == 2:
        stacks = {shape_of(value)[:-2] for value in computed}
        return Kind.PRODUCT if all(map(is_image, computed)) and len(stacks) == 1 else None
    if op == "MatMul":
        return Kind.CONV if np.ndim(parameter(node, 1)) == rank == 2 else None
    if op == "Pow" and data(node, 1).dtype != ir.DataType.FLOAT:
        return None
    if op == "Resize":
        return Kind.MOVE if attribute(node, "mode", "nearest") == "nearest" else Kind.INTERPOLATE
    if op == "PRelu" and (rank not in (2, 4) or _slopes(node) is None):
        return None
    return LAYER_KINDS.get(op)


def merges_clip(layer: Layer, sdk: Sdk) -> bool:
    """Whether a Relu or Clip that alone reads this layer becomes part of it."""
    if layer.op == "ConvTranspose":
        return sdk.release >= (11, 2)
    return layer.kind in (Kind.CONV, Kind.SCALE, Kind.ADD, Kind.MUL, Kind.CONCAT)


def lower(model: ir.Model, plan: Plan, sdk: Sdk) -> Network:
    network = Network(model)
    for value in (*model.graph.inputs, *(value for node in model.graph for value in node.outputs)):
        network.tensors[name_of(value)] = spec_of(value)
    for nodes in _in_running_order(model, plan):
        if nodes[0] in plan.on_arm:
            network.layers.append(_arm_layer(nodes))
        else:
            start = len(network.layers)
            _lower_subgraph(network, nodes, sdk)
            network.subgraphs.append(network.layers[start:])
    return network


def _in_running_order(model: ir.Model, plan: Plan) -> list[list[ir.Node]]:
    """The subgraphs, and between them the longest runs of Arm nodes that can go at once."""
    position = {node: index for index, node in enumerate(model.graph)}
    groups = {group[0]: sorted(group, key=position.__getitem__) for group in plan.subgraphs}
    leader = {node: first for first, group in groups.items() for node in group}
    sorter: TopologicalSorter[ir.Node] = TopologicalSorter()
    for node in model.graph:
        own, sources = leader.get(node, node), (value.producer() for value in reads(node))
        sorter.add(own, *(leader.get(s, s) for s in sources if s is not None and leader.get(s, s) is not own))
    sorter.prepare()
    order: list[list[ir.Node]] = []
    ready: list[ir.Node] = []
    while sorter.is_active():
        ready += sorter.get_ready()
        in_arm_run = bool(order) and order[-1][0] in plan.on_arm
        ready.remove(chosen := min(ready, key=lambda n: ((n in plan.on_arm) != in_arm_run, position[n])))
        if chosen in plan.on_arm and in_arm_run:
            order[-1].append(chosen)
        else:
            order.append(groups.get(chosen, [chosen]))
        sorter.done(chosen)
    return order


def _arm_layer(nodes: list[ir.Node]) -> Layer:
    inside = set(nodes)
    read = [v for node in nodes for v in reads(node) if v.const_value is None and v.producer() not in inside]
    inputs, outputs = dict.fromkeys(map(name_of, read)), map(name_of, leaving(nodes))
    return Layer(Kind.ARM, tuple(nodes), tuple(inputs), tuple(outputs))


def _lower_subgraph(network: Network, nodes: list[ir.Node], sdk: Sdk) -> None:
    converted = {}
    for value in entering(nodes):
        if value.dtype == ir.DataType.FLOAT:
            name = f"{value.name}@{len(network.layers)}"
            while name in network.names:
                name += "_"
            converted[value] = name
            network.tensors[name] = replace(spec_of(value), name=name)
            network.layers.append(Layer(Kind.INPUT, (), (name_of(value),), (name,)))
    left = dict.fromkeys(nodes)
    for node in nodes:
        if node in left:
            layer = _layer(node, tuple(converted.get(value, name_of(value)) for value in variables(node)))
            for part in layer.nodes[1:]:
                del left[part]
            while (reader := only_consumer(layer.nodes[-1].outputs[0])) in left and reader is not None:
                if (merged := _merge(layer, reader, sdk)) is None:
                    break
                layer = merged
                del left[reader]
            network.layers.append(layer)


def _layer(node: ir.Node, inputs: tuple[str, ...]) -> Layer:
    kind = kind_of(node)
    assert kind is not None, f"{node.name} has no layer, and belongs on the Arm"
    if fusion := fusion_of(node):
        return Layer(kind, fusion.nodes, inputs, (name_of(fusion.nodes[-1].outputs[0]),), fused=fusion.op)
    layer = Layer(kind, (node,), inputs, tuple(map(name_of, node.outputs)))
    if kind in (Kind.ADD, Kind.MUL):
        return replace(layer, weights=_stored_operand(node))
    if kind is Kind.CONV:
        return replace(layer, weights=parameter(node, 1), bias=parameter(node, 2))
    if kind is Kind.PRELU:
        return replace(layer, weights=_slopes(node))
    if (affine := affine_of(node)) is not None:
        return replace(layer, weights=affine[0].astype(np.float32), bias=affine[1].astype(np.float32))
    if kind is Kind.SCALE:
        return replace(layer, weights=np.ones(1, np.float32), bounds=clip_bounds(node))
    return layer


def _merge(layer: Layer, reader: ir.Node, sdk: Sdk) -> Layer | None:
    joined = replace(layer, nodes=(*layer.nodes, reader), outputs=(name_of(reader.outputs[0]),))
    if op_of(reader) in ("Relu", "Clip"):
        low, high = clip_bounds(reader)
        is_plain_relu = (low, high) == (0, math.inf) and layer.kind is Kind.CONV
        if merges_clip(layer, sdk) or is_plain_relu:
            return replace(joined, bounds=(max(low, layer.bounds[0]), min(high, layer.bounds[1])))
    is_gate = layer.op == "Sigmoid" and len(layer.nodes) == 1 and op_of(reader) == "Mul"
    if is_gate and data(layer.node) in reader.inputs and sdk.release >= (11, 2):
        return joined
    return None


def _stored_operand(node: ir.Node) -> Array | None:
    values, x = parameter(node, 1), data(node)
    fits = np.ndim(values) == 4 and is_image(x) and shape_of(x) == shape_of(node.outputs[0])
    return values if fits and np.isfinite(values).all() else None


def _slopes(node: ir.Node) -> Array | None:
    slopes = parameter(node, 1, np.array(attribute(node, "alpha", 0.01), np.float32))
    return slopes.reshape(1) if slopes.size == 1 else per_channel(slopes, shape_of(data(node)))
