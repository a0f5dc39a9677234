from rich.console import Console

from edgekit.report.results.compile import CompileResult
from edgekit.report.terminal import labelled, offload, show_table, show_warnings
from edgekit.report.terminal.outputs import show_outputs
from edgekit.shell import quoted


def render(result: CompileResult, console: Console) -> None:
    for note in result.notes:
        console.print(note)
    offload.show_rewrites(console, result.rewrites)
    basis = "compiled" if result.compiled else "planned"
    labelled(
        console, "Offload:", "bold", f"{offload.summary(result.offload)} ({basis} for SDK {result.sdk})."
    )
    offload.show_reasons(console, result.offload)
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
