from rich.console import Console

from edgekit.report.results.compile import CompileResult
from edgekit.report.terminal import labelled, offload, show_table, show_warnings
from edgekit.report.terminal.outputs import show_outputs


def render(result: CompileResult, console: Console) -> None:
    for note in result.notes:
        console.print(note)
    offload.show_rewrites(console, result.rewrites)
    labelled(
        console, "Offload:", "bold", f"{offload.summary(result.offload)} (planned for SDK {result.sdk})."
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
    if result.compiled:
        labelled(
            console,
            "Compiled:",
            "bold green",
            f"{result.bundle} is verified. Next: edgekit deploy --board NAME",
        )
    else:
        labelled(
            console,
            "Not compiled:",
            "bold yellow",
            f"{result.bundle} is quantized only, without TI's tools. Get tidl_tools from TI's "
            "edgeai-tidl-tools "
            "project, and compile again with --toolchain TOOLS_DIR.",
        )
