from collections import Counter, defaultdict
from collections.abc import Sequence

from rich.console import Console

from edgekit.bundle import CpuNode, Offload
from edgekit.report.terminal import labelled, show_table
from edgekit.rewrite.driver import Rewrite


def summary(offload: Offload) -> str:
    share = 100 * offload.mac_share
    return (
        f"{offload.subgraphs} subgraph(s), {min(share, 99.9) if share < 100 else share:.1f}% of the "
        f"multiply-accumulates, {offload.crossing_bytes / 1e6:.2f} MB copied a frame, "
        f"{len(offload.cpu_nodes)} node(s) on the Arm"
    )


def show_reasons(console: Console, offload: Offload, most: int = 8) -> None:
    """The Arm's nodes, gathered by reason."""
    by_reason: dict[str, list[CpuNode]] = defaultdict(list)
    for node in offload.cpu_nodes:
        by_reason[node.reason].append(node)
    rows = [(_nodes(nodes), reason) for reason, nodes in by_reason.items()]
    if rows:
        show_table(console, ("on the Arm", "why"), rows[:most])
    if len(rows) > most:
        console.print(f"  ... and {len(rows) - most} more reasons; --json lists every node.")


def show_rewrites(console: Console, rewrites: Sequence[Rewrite]) -> None:
    if kept := [f"{done.rule} ({len(done.nodes)})" for done in rewrites if done.kept]:
        labelled(console, "Rewrites:", "bold", f"{', '.join(kept)}.")


def _nodes(nodes: list[CpuNode]) -> str:
    if len(nodes) == 1:
        return f"{nodes[0].op} {nodes[0].name}"
    return ", ".join(f"{count} {op}" for op, count in Counter(node.op for node in nodes).items())
