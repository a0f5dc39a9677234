"""How TIDL groups the nodes that it accepts into subgraphs. Follows its source of 9.x and 11.2."""

from collections import deque
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby

import onnx_ir as ir

from edgekit.graph.nodes import RESHAPES, multiply_accumulates, name_of, op_of, reads, size_of, variables
from edgekit.targets import Sdk
from edgekit.tidl.offload.operators import refusal

# TIDL's files have room for more, but beyond these its importer and its provider overrun their buffers.
_MAX_INPUTS, _MAX_OUTPUTS = 16, 32
MAX_SUBGRAPHS = 16
_MAX_NODES = 864
_MAX_LAYERS = 1536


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
        return sum(size_of(value) * int((value.dtype or ir.DataType.FLOAT).itemsize) for value in crossing)


def plan_offload(model: ir.Model, sdk: Sdk, denied: Mapping[str, str]) -> Plan:
    """The partition that TIDL makes when the nodes named in `denied` are on its deny list."""
    reasons = {node: refusal(node, sdk) or denied.get(name_of(node)) for node in model.graph}
    for op in denied_types(model, sdk, denied):
        why = f"SDK {sdk.name} can keep one {op} on the Arm only with all the others"
        reasons |= {node: reasons[node] or why for node in model.graph if node.op_type == op}
    groups = partition(model.graph, {node for node, reason in reasons.items() if reason is None}, sdk)
    if crowding := [name_of(node) for group in groups for node in _crowding(group)]:
        why = f"would give a subgraph more than TIDL's {_MAX_INPUTS} inputs or {_MAX_OUTPUTS} outputs"
        return plan_offload(model, sdk, {**denied, **dict.fromkeys(crowding, why)})
    for group in sorted(groups, key=_work, reverse=True)[MAX_SUBGRAPHS:]:
        groups.remove(group)
        reasons.update(dict.fromkeys(group, f"TIDL runs {MAX_SUBGRAPHS} subgraphs, and others do more work"))
    offloaded = {node for group in groups for node in group}
    alone = "TIDL makes no subgraph of reshapes and casts alone"
    return Plan(groups, {node: reason or alone for node, reason in reasons.items() if node not in offloaded})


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
    if sdk.release >= (11, 0):
        return [part for group in groups for part in _cut_to_size(group)]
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


def _cut_to_size(group: list[ir.Node]) -> list[list[ir.Node]]:
    size = len(group) // -(-len(group) // _MAX_NODES) + 1
    return [group[start : start + size] for start in range(0, len(group), size)]


def capacity_warnings(plan: Plan, sdk: Sdk) -> Iterator[str]:
    for nodes in plan.subgraphs:
        # Relu and Clip mostly merge into the layer before. Each end gets a data layer and a conversion.
        layers = sum(len(node.outputs) for node in nodes if op_of(node) not in ("Relu", "Clip"))
        layers += 2 * (len(entering(nodes)) + len(leaving(nodes)))
        if layers > _MAX_LAYERS:
            yield (
                f"The subgraph that starts at {name_of(nodes[0])!r} has about {layers} layers, and TIDL of "
                f"SDK {sdk.name} holds {_MAX_LAYERS}, so TI's compiler is likely to fail. "
                "Shorten the model, or split it with --keep-on-arm NODE."
            )
