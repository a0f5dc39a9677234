"""How TIDL groups the nodes that it accepts into subgraphs. Follows its source of 9.x and 11.2."""

from collections import deque
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import groupby

import onnx_ir as ir

from edgekit.errors import CheckFailed
from edgekit.graph.nodes import (
    RESHAPES,
    attribute,
    multiply_accumulates,
    name_of,
    op_of,
    reads,
    size_of,
    variables,
)
from edgekit.targets import Sdk
from edgekit.tidl.offload.fusion import whole_layer
from edgekit.tidl.offload.operators import refusal

# TIDL's files have room for more, but beyond these its importer and its provider overrun their buffers.
_MAX_INPUTS, _MAX_OUTPUTS = 16, 32
MAX_SUBGRAPHS = 16
CUT_AT = 864  # nodes, from SDK 11.0, unless TIDL is told otherwise
MAX_LAYERS = 1536
COPY = "...->..."  # the Einsum with which edgekit steers the partition


@dataclass(frozen=True)
class Plan:
    subgraphs: list[list[ir.Node]]
    on_arm: dict[ir.Node, str]  # with the reason

    @property
    def denied(self) -> dict[str, str]:
        return {name_of(node): reason for node, reason in self.on_arm.items()}

    @property
    def share(self) -> float:
        """Of the multiply-accumulates, how much the accelerator does."""
        offloaded = sum(map(_work, self.subgraphs))
        total = offloaded + _work(list(self.on_arm))
        return offloaded / total if total else float(bool(self.subgraphs))

    @property
    def crossing_bytes(self) -> int:
        """What is copied to and from the accelerator for each frame."""
        crossing = [value for nodes in self.subgraphs for value in (*entering(nodes), *leaving(nodes))]
        return sum(map(bytes_of, crossing))


def bytes_of(value: ir.Value) -> int:
    return size_of(value) * int((value.dtype or ir.DataType.FLOAT).itemsize)


def plan_offload(model: ir.Model, sdk: Sdk, denied: Mapping[str, str]) -> Plan:
    """The partition that TIDL makes when the nodes named in `denied` are on its deny list."""
    reasons = {node: refusal(node, sdk) or denied.get(name_of(node)) for node in model.graph}
    reasons |= {node: denied[name_of(node)] for node in model.graph if is_copy(node) and node.name in denied}
    for op in denied_types(model, sdk, denied):
        why = f"SDK {sdk.name} can keep one {op} on the Arm only with all the others"
        reasons |= {node: reasons[node] or why for node in model.graph if node.op_type == op}
    groups = partition(model.graph, {node for node, reason in reasons.items() if reason is None}, sdk)
    if crowding := [name_of(n) for group in groups for node in _crowding(group) for n in whole_layer(node)]:
        why = f"would give a subgraph more than TIDL's {_MAX_INPUTS} inputs or {_MAX_OUTPUTS} outputs"
        return plan_offload(model, sdk, {**denied, **dict.fromkeys(crowding, why)})
    for group in sorted(groups, key=_work, reverse=True)[MAX_SUBGRAPHS:]:
        groups.remove(group)
        reasons.update(dict.fromkeys(group, f"TIDL runs {MAX_SUBGRAPHS} subgraphs, and others do more work"))
    offloaded = {node for group in groups for node in group}
    alone = "TIDL makes no subgraph of reshapes and casts alone"
    return Plan(groups, {node: reason or alone for node, reason in reasons.items() if node not in offloaded})


def is_copy(node: ir.Node) -> bool:
    return op_of(node) == "Einsum" and attribute(node, "equation") == COPY


def denied_types(model: ir.Model, sdk: Sdk, denied: Mapping[str, str]) -> list[str]:
    """For a release whose deny list holds operators, and not nodes."""
    if denies_by_name(sdk):
        return []
    return sorted({node.op_type for node in model.graph if node.name in denied and not refusal(node, sdk)})


def denies_by_name(sdk: Sdk) -> bool:
    return sdk.release >= (8, 5)


def entering(nodes: list[ir.Node]) -> list[ir.Value]:
    inside = set(nodes)
    return list(dict.fromkeys(v for node in nodes for v in variables(node) if v.producer() not in inside))


def leaving(nodes: list[ir.Node]) -> list[ir.Value]:
    inside = set(nodes)
    values = [value for node in nodes for value in node.outputs]
    return [value for value in values if value.is_graph_output() or not inside.issuperset(value.consumers())]


def _crowding(nodes: list[ir.Node]) -> list[ir.Node]:
    """One node on the Arm ends the subgraph, so the next starts with room for its own inputs."""
    if excess := set(entering(nodes)[_MAX_INPUTS:]):
        return [next(node for node in nodes if not excess.isdisjoint(node.inputs))]
    excess = set(leaving(nodes)[_MAX_OUTPUTS:])
    return [node for node in nodes if not excess.isdisjoint(node.outputs)]


def _work(nodes: list[ir.Node]) -> int:
    return sum(map(multiply_accumulates, nodes))


def partition(graph: ir.Graph, accepted: Collection[ir.Node], sdk: Sdk) -> list[list[ir.Node]]:
    """Unbroken runs of accepted nodes, each joined to the run that it alone depends on."""
    groups: list[list[ir.Node]] = []
    owner: dict[ir.Node | None, int] = {}
    for is_accepted, nodes in groupby(visiting_order(graph, sdk), key=accepted.__contains__):
        run = list(nodes)
        if not is_accepted or all(op_of(node) in RESHAPES | {"Cast"} for node in run):
            continue
        sources = {value.producer() for node in run for value in variables(node)} - set(run)
        owners = {owner.get(source, -1) for source in sources}
        index = owners.pop() if len(owners) == 1 and -1 not in owners else len(groups)
        if index == len(groups):
            groups.append([])
        groups[index] += run
        owner.update(dict.fromkeys(run, index))
    return groups


def visiting_order(graph: ir.Graph, sdk: Sdk) -> list[ir.Node]:
    """File order at first; later releases go breadth first, from one root at a time."""
    if sdk.release < (10, 0):
        return list(graph)
    readers: dict[ir.Value, list[ir.Node]] = {}
    waiting = dict.fromkeys(graph, 0)
    for node in graph:
        for value in reads(node):
            if value.producer() is not None:
                readers.setdefault(value, []).append(node)
                waiting[node] += 1
    order = []
    for root in [node for node in graph if not waiting[node]]:
        queue = deque([root])
        while queue:
            order.append(node := queue.popleft())
            for reader in (reader for value in node.outputs for reader in readers.get(value, ())):
                waiting[reader] -= 1
                if not waiting[reader]:
                    queue.append(reader)
    return order


def layer_count(nodes: list[ir.Node]) -> int:
    """An estimate. Relu and Clip mostly merge into the layer before, and each end gets two layers."""
    own = (node for node in nodes if op_of(node) not in ("Relu", "Clip") and whole_layer(node)[0] is node)
    return sum(len(node.outputs) for node in own) + 2 * (len(entering(nodes)) + len(leaving(nodes)))


def require_capacity(plan: Plan) -> None:
    for nodes in (nodes for nodes in plan.subgraphs if layer_count(nodes) > MAX_LAYERS):
        raise CheckFailed(
            f"The subgraph that starts at {name_of(nodes[0])!r} has about {layer_count(nodes)} layers, "
            f"and TIDL holds {MAX_LAYERS}.",
            "Split it with --keep-on-arm NODE.",
        )
