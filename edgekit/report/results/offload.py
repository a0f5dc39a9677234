from dataclasses import dataclass

from edgekit.graph.nodes import name_of
from edgekit.tidl.plan import Plan


@dataclass(frozen=True)
class CpuNode:
    name: str
    op: str
    reason: str


@dataclass(frozen=True)
class Offload:
    subgraphs: int
    mac_share: float  # of the multiply-accumulates, from 0 to 1
    crossing_bytes: int  # to and from the accelerator, per frame
    offloaded_nodes: int
    cpu_nodes: tuple[CpuNode, ...]

    @classmethod
    def of(cls, plan: Plan) -> "Offload":
        left = tuple(CpuNode(name_of(node), node.op_type, reason) for node, reason in plan.on_arm.items())
        return cls(len(plan.subgraphs), plan.share, plan.crossing_bytes, sum(map(len, plan.subgraphs)), left)
