"""What `compile`, `inspect`, `verify`, `accept` and `conform` print."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import groupby

from rich.console import Console

from edgekit.bundle import CpuNode, Offload
from edgekit.cli.terminal import labelled, show_table, show_warnings
from edgekit.cli.terminal.eval import show_outputs
from edgekit.compiler.result import CompileResult
from edgekit.rewrite import Rewrite
from edgekit.shell import quoted
from edgekit.workflows.accept import AcceptResult
from edgekit.workflows.conform import ConformResult
from edgekit.workflows.inspect import InspectResult
from edgekit.workflows.verify import VerifyResult


def show_compile(result: CompileResult, console: Console) -> None:
    for note in result.notes:
        console.print(note)
    show_rewrites(console, result.rewrites)
    basis = "compiled" if result.compiled else "planned"
    labelled(console, "Offload:", "bold", f"{summary(result.offload)} ({basis} for SDK {result.sdk}).")
    show_reasons(console, result.offload)
    cost = result.quantization
    if result.method == "static" or cost.wide_layers:
        widened = (
            f"{cost.wide_layers} in 16 bits ({cost.wide_share:.1%} of the work)"
            if cost.wide_layers
            else "none in 16 bits"
        )
        labelled(console, "Cost of accuracy:", "bold", f"{cost.added_layers} layer(s) added, {widened}.")
    if cost.worst_layers:
        losses = [(loss.tensor, f"{loss.share:.0%}", loss.cause, loss.remedy) for loss in cost.worst_layers]
        show_table(console, ("loses most (predicted)", "of the noise", "in its", "what would help"), losses)
    expected = result.expected
    seen = "held back from calibration" if expected.held_back else "that calibration also saw"
    labelled(
        console,
        "Expected error:",
        "bold",
        f"simulated, on {expected.frames} of {result.frames} frame(s), {seen}.",
    )
    show_outputs(console, expected.outputs)
    show_warnings(console, result.warnings)
    _show_checks(result, console)
    if not result.ok:
        _show_hold(result, console)
    elif result.compiled:
        gaps = sum(check.status == "unchecked" for check in result.checks)
        but = f", but {gaps} prediction(s) could not be checked" if gaps else ""
        labelled(
            console,
            "Compiled:",
            "bold green",
            f"{result.bundle} is verified{but}. Next: edgekit deploy {quoted(result.bundle)} --board NAME",
        )
    else:
        labelled(
            console,
            "Not compiled:",
            "bold yellow",
            f"{result.bundle} is quantized only, without TI's tools. Compile again with --toolchain docker, "
            "ssh://HOST, or the tidl_tools folder of TI's edgeai-tidl-tools. "
            "`edgekit doctor` checks the set-up.",
        )


def _show_checks(result: CompileResult, console: Console) -> None:
    for check in result.checks:
        label, style = {
            "confirmed": ("Confirmed:", "green"),
            "unchecked": ("Not checked:", "yellow"),
            "failed": (f"Fault {check.code}:", "bold red"),
        }[check.status]
        labelled(console, label, style, check.message)


def _show_hold(result: CompileResult, console: Console) -> None:
    labelled(
        console, "Bug report:", "bold", f"please attach {result.bug_report}. It has no weights or frames."
    )
    labelled(
        console,
        "Not confirmed:",
        "bold red",
        f"the new bundle waits in {result.bundle}, and any earlier one is untouched.",
    )
    labelled(
        console,
        "Next:",
        "bold",
        f"measure it with `edgekit eval {quoted(result.bundle)} --on emulator`. "
        f"If it will do, run `edgekit accept {quoted(result.bundle)}`.",
    )


def show_inspect(result: InspectResult, console: Console) -> None:
    console.print(f"Predicted for SDK {result.sdk}, from TI's documentation and source.")
    for note in result.notes:
        console.print(note)
    labelled(console, "Before:", "bold", f"{summary(result.before)}.")
    show_reasons(console, result.before, most=20)
    show_rewrites(console, result.rewrites)
    labelled(console, "After:", "bold", f"{summary(result.after)}.")
    show_reasons(console, result.after, most=20)
    show_warnings(console, result.warnings)
    if not result.ok:
        labelled(
            console, "Failed:", "bold red", f"the share is below the minimum of {result.min_offload:.1%}."
        )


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


def show_verify(result: VerifyResult, console: Console) -> None:
    for note in result.notes:
        labelled(console, "Note:", "dim", note)
    for remedy, faults in groupby(result.faults, lambda fault: fault.remedy):
        for fault in faults:
            labelled(console, f"Fault {fault.code}:", "bold red", fault.message)
        labelled(console, "Next:", "bold", remedy)
    if not result.ok:
        labelled(console, "Failed:", "bold red", f"{result.path} is not fit for the TDA4VM's accelerator.")
        return
    share = f" of {result.total_nodes}" if result.total_nodes else ""
    labelled(
        console,
        "Verified:",
        "bold green",
        f"{result.path} is {result.bits}-bit, for the TDA4VM with SDK {result.sdk or 'unknown'}; "
        f"{result.offloaded_nodes}{share} nodes offloaded in {result.subgraphs} subgraph(s).",
    )


def show_accept(result: AcceptResult, console: Console) -> None:
    for fault in result.accepted:
        labelled(console, f"Accepted {fault.code}:", "yellow", fault.message)
    labelled(
        console,
        "In place:",
        "bold",
        f"{result.bundle}. Judge it on the emulator or a board, since the simulation may be wrong. "
        f"Next: edgekit deploy {quoted(result.bundle)} --board NAME",
    )


def show_conform(result: ConformResult, console: Console) -> None:
    for found in result.disagreements:
        labelled(console, f"Seed {found.seed}, {found.code}:", "bold red", found.message)
        console.print(f"  {', '.join(found.operators)}: {found.folder}")
    count = result.agreed + len(result.disagreements)
    tried = f"{count} graph(s), seeds {result.first_seed} to {result.last_seed}"
    if result.skipped:
        labelled(console, "Note:", "dim", f"{result.skipped} other graph(s) had nothing for the accelerator.")
    if result.ok:
        labelled(
            console, "Agreed:", "bold green", f"TI's tools of SDK {result.sdk} did as predicted on {tried}."
        )
    else:
        labelled(console, "Failed:", "bold red", f"{len(result.disagreements)} disagreement(s) in {tried}.")
        labelled(
            console,
            "Next:",
            "bold",
            "Check that --sdk names these tools' release. If so, report those folders.",
        )
