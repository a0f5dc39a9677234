"""What `compile`, `inspect`, `verify`, `accept` and `conform` print."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from edgekit.bundle import CpuNode, Offload
from edgekit.cli.terminal import BAD, DOUBTFUL, GOOD, Screen
from edgekit.cli.terminal.eval import show_outputs
from edgekit.compiler.result import CompileResult, Quantization
from edgekit.rewrite import Rewrite
from edgekit.shell import quoted
from edgekit.workflows.accept import AcceptResult
from edgekit.workflows.conform import ConformResult
from edgekit.workflows.inspect import InspectResult
from edgekit.workflows.verify import VerifyResult

_MOST_REASONS = 20


def show_compile(result: CompileResult, screen: Screen) -> None:
    for note in result.notes:
        screen.line(note)
    basis = "compiled" if result.compiled else "planned"
    screen.labelled("Offload:", "bold", f"{_summary(result.offload)} ({basis} for SDK {result.sdk}).")
    _show_splits(screen, result.offload)
    if screen.verbose:
        _show_reasons(screen, result.offload)
        _show_rewrites(screen, result.rewrites)
        _show_cost(screen, result.quantization)
    expected = result.expected
    seen = "held back from calibration" if expected.held_back else "that calibration also saw"
    screen.labelled(
        "Expected error:", "bold", f"simulated, on {expected.frames} of {result.frames} frame(s), {seen}."
    )
    show_outputs(screen, expected.outputs)
    screen.warnings(result.warnings)
    for check in result.checks:
        if check.status == "failed":
            screen.labelled(f"Fault {check.code}:", BAD, check.message)
        elif check.status == "unchecked":
            screen.labelled("Not checked:", "yellow", check.message)
        elif screen.verbose:
            screen.labelled("Confirmed:", "green", check.message)
    _end_compile(result, screen)


def _end_compile(result: CompileResult, screen: Screen) -> None:
    word = quoted(result.bundle)
    if not result.ok:
        if result.bug_report:
            screen.labelled(
                "Bug report:", "bold", f"please attach {result.bug_report}. It has no weights or frames."
            )
        flags = "--on emulator" if result.bug_report else "--data FRAMES"
        screen.end(
            "Not confirmed:",
            BAD,
            f"the new bundle waits in {result.bundle}, and any earlier one is untouched.",
            f"measure it with `edgekit eval {word} {flags}`. If it will do, run `edgekit accept {word}`.",
        )
    elif result.compiled:
        gaps = sum(check.status == "unchecked" for check in result.checks)
        checks = (
            f"but {gaps} prediction(s) could not be checked"
            if gaps
            else "and TI's tools confirm every prediction"
        )
        screen.end(
            "Compiled:",
            DOUBTFUL if gaps else GOOD,
            f"{result.bundle} is verified, {checks}.",
            f"edgekit deploy {word} --board NAME",
        )
    else:
        screen.end(
            "Not compiled:",
            DOUBTFUL,
            f"{result.bundle} is quantized only, without TI's tools.",
            f"`edgekit eval {word}` measures it in simulation. For a board, compile again with --toolchain "
            "docker, ssh://HOST or a tidl_tools folder.",
        )


def show_inspect(result: InspectResult, screen: Screen) -> None:
    for note in result.notes:
        screen.line(note)
    screen.labelled("Before:", "bold", f"{_summary(result.before)}.")
    if screen.verbose:
        _show_reasons(screen, result.before)
    _show_rewrites(screen, result.rewrites)
    screen.labelled("After:", "bold", f"{_summary(result.after)}.")
    _show_reasons(screen, result.after)
    _show_splits(screen, result.after)
    screen.warnings(result.warnings)
    outcome = f"with SDK {result.sdk}, {_share(result.after)} of the work runs on the accelerator"
    onwards = "`edgekit compile`, with about 32 frames as --calib."
    if result.ok and (splits := result.after.splits):
        cost = f"{len(splits)} split(s) copy {sum(split.bytes for split in splits):,} bytes a frame"
        screen.end("Predicted:", DOUBTFUL, f"{outcome}, but {cost}.", f"remove their causes, or {onwards}")
    elif result.ok and result.after.subgraphs:
        screen.end("Predicted:", GOOD, f"{outcome}, in one subgraph.", onwards)
    else:
        mend = "change the nodes that stay on the Arm, or end the model before them with --cut."
        if result.ok:
            screen.end("Predicted:", DOUBTFUL, f"SDK {result.sdk} offloads nothing.", mend)
        else:
            screen.end("Failed:", BAD, f"the share is below the minimum of {result.min_offload:.1%}.", mend)


def show_verify(result: VerifyResult, screen: Screen) -> None:
    for note in result.notes:
        screen.labelled("Note:", "dim", note)
    for fault in result.faults:
        screen.labelled(f"Fault {fault.code}:", BAD, fault.message)
    if not result.ok:
        remedies = " ".join(dict.fromkeys(fault.remedy for fault in result.faults))
        screen.end("Failed:", BAD, f"{result.path} is not fit for the TDA4VM's accelerator.", remedies)
        return
    share = f" of {result.total_nodes}" if result.total_nodes else ""
    screen.end(
        "Verified:",
        GOOD,
        f"{result.path} is {result.bits}-bit, for the TDA4VM with SDK {result.sdk or 'unknown'}; "
        f"{result.offloaded_nodes}{share} nodes offloaded in {result.subgraphs} subgraph(s).",
        f"edgekit deploy {quoted(result.path)} --board NAME",
    )


def show_accept(result: AcceptResult, screen: Screen) -> None:
    for fault in result.accepted:
        screen.labelled(f"Accepted {fault.code}:", "yellow", fault.message)
    outcome = f"{result.bundle}. Judge it on the emulator or a board, since the simulation may be wrong."
    screen.end("In place:", "bold", outcome, f"edgekit deploy {quoted(result.bundle)} --board NAME")


def show_conform(result: ConformResult, screen: Screen) -> None:
    for found in result.disagreements:
        screen.labelled(f"Seed {found.seed}, {found.code}:", BAD, found.message)
        screen.line(f"  {', '.join(found.operators)}: {found.folder}")
    count = result.agreed + len(result.disagreements)
    tried = f"{count} graph(s), seeds {result.first_seed} to {result.last_seed}"
    if result.skipped:
        screen.labelled("Note:", "dim", f"{result.skipped} other graph(s) had nothing for the accelerator.")
    if result.ok:
        more = f"`edgekit compile`, or more graphs with --seed {result.last_seed + 1}."
        screen.end("Agreed:", GOOD, f"TI's tools of SDK {result.sdk} did as predicted on {tried}.", more)
    else:
        mend = "check that --sdk names these tools' release. If so, report those folders."
        screen.end("Failed:", BAD, f"{len(result.disagreements)} disagreement(s) in {tried}.", mend)


def _show_cost(screen: Screen, cost: Quantization) -> None:
    share = f" ({cost.wide_share:.1%} of the work)" if cost.wide_layers else ""
    screen.labelled(
        "Cost of accuracy:",
        "bold",
        f"{cost.added_layers} layer(s) added, {cost.wide_layers or 'none'} in 16 bits{share}.",
    )
    if losses := [(loss.tensor, f"{loss.share:.0%}", loss.cause, loss.remedy) for loss in cost.worst_layers]:
        screen.table(("loses most (predicted)", "of the noise", "in its", "to widen it"), losses)


def _share(offload: Offload) -> str:
    return f"{min(offload.mac_share, 0.999) if offload.mac_share < 1 else 1:.1%}"


def _summary(offload: Offload) -> str:
    return (
        f"{offload.subgraphs} subgraph(s), {_share(offload)} of the multiply-accumulates, "
        f"{offload.crossing_bytes / 1e6:.2f} MB copied a frame, {len(offload.cpu_nodes)} node(s) on the Arm"
    )


def _show_reasons(screen: Screen, offload: Offload) -> None:
    """The Arm's nodes, gathered by reason."""
    by_reason: dict[str, list[CpuNode]] = defaultdict(list)
    for node in offload.cpu_nodes:
        by_reason["\n  ".join([node.reason, *(f"declined by {why}" for why in node.declined)])].append(node)
    rows = [(_nodes(nodes), reason) for reason, nodes in by_reason.items()]
    shown = rows if screen.verbose else rows[:_MOST_REASONS]
    if shown:
        screen.table(("on the Arm", "why"), shown)
    if len(rows) > len(shown):
        screen.line(f"  ... and {len(rows) - len(shown)} more reasons, which --verbose lists.")


def _show_splits(screen: Screen, offload: Offload) -> None:
    if rows := [(str(k), f"{split.bytes:,}", split.cause) for k, split in enumerate(offload.splits, 1)]:
        screen.table(("split", "bytes a frame", "cause"), rows)


def _show_rewrites(screen: Screen, rewrites: Sequence[Rewrite]) -> None:
    if kept := [f"{done.rule} ({len(done.nodes)})" for done in rewrites if done.kept]:
        screen.labelled("Rewrites:", "bold", f"{', '.join(kept)}.")


def _nodes(nodes: list[CpuNode]) -> str:
    if len(nodes) == 1:
        return f"{nodes[0].op} {nodes[0].name}"
    return ", ".join(f"{count} {op}" for op, count in Counter(node.op for node in nodes).items())
