"""Where each node runs, and why."""

from collections.abc import Mapping
from dataclasses import dataclass

import onnx_ir as ir

from edgekit.graph.nodes import multiply_accumulates, name_of, size_of, variables
from edgekit.targets import Sdk
from edgekit.tidl.operators import refusal
from edgekit.tidl.partition import MAX_SUBGRAPHS, partition

# TIDL's files have room for more, but beyond these its importer and its provider overrun their buffers.
_MAX_INPUTS, _MAX_OUTPUTS = 16, 32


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
