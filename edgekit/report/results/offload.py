from edgekit.bundle import CpuNode, Offload
from edgekit.graph.nodes import name_of
from edgekit.tidl.plan import Plan


def offload_of(plan: Plan) -> Offload:
    left = tuple(CpuNode(name_of(node), node.op_type, reason) for node, reason in plan.on_arm.items())
    return Offload(len(plan.subgraphs), plan.share, plan.crossing_bytes, sum(map(len, plan.subgraphs)), left)
