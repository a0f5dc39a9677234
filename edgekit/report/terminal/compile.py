from rich.console import Console

from edgekit.report.results.compile import CompileResult
from edgekit.report.terminal import labelled, offload, show_warnings
from edgekit.report.terminal.outputs import show_outputs


def render(result: CompileResult, console: Console) -> None:
    for note in result.notes:
        console.print(note)
    offload.show_rewrites(console, result.rewrites)
    labelled(
        console, "Offload:", "bold", f"{offload.summary(result.offload)} (planned for SDK {result.sdk})."
    )
    offload.show_reasons(console, result.offload)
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
