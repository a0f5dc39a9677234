"""Why each subgraph after the first exists, and what it costs."""

from collections.abc import Iterable, Iterator

import onnx_ir as ir

from edgekit.graph.nodes import ancestors, name_of, reads
from edgekit.tidl.offload.placement import CONSEQUENCES
from edgekit.tidl.offload.plan import Plan, bytes_of, entering, is_copy

_BESIDE = "TIDL ends a subgraph at any node of the Arm's that it meets, on another branch too"


def splits_of(plan: Plan) -> Iterator[tuple[list[ir.Node], str, int]]:
    """The nodes on the Arm before the subgraph, the cause, and the bytes copied for it in each frame."""
    offloaded = {node for nodes in plan.subgraphs for node in nodes}
    seen, handed_back = set[ir.Node](), set[ir.Value]()
    for index, nodes in enumerate(plan.subgraphs):
        entries = [value for value in entering(nodes) if value.producer()]
        earlier = ancestors(entries) - seen
        seen |= earlier
        if not index:
            continue
        between = [node for node in plan.on_arm if node in earlier]
        read = (*entries, *(value for node in between for value in reads(node)))
        exits = {value for value in read if value.producer() in offloaded} - handed_back
        handed_back |= exits
        yield between, _cause(between, plan), sum(map(bytes_of, (*entries, *exits)))


def _cause(between: Iterable[ir.Node], plan: Plan) -> str:
    for node in sorted(between, key=lambda node: (plan.on_arm[node] in CONSEQUENCES, is_copy(node))):
        return f"{node.op_type} {name_of(node)}: {plan.on_arm[node]}"
    return _BESIDE
