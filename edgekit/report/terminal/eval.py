from rich.console import Console

from edgekit.report.results.eval import EvalResult
from edgekit.report.terminal import labelled, show_warnings
from edgekit.report.terminal.outputs import show_outputs

_NEXT = {
    "sim": "Check the preprocessing, and compile again from calibration frames that are like these.",
    "emulator": "Run again with --on sim. If that passes, the loss arose in TI's compiler.",
    "board": "Run again with --on sim, then --on emulator. The first to fail is the stage at fault.",
    "board-cpu": "Run again with --on sim. If that passes, the board's onnxruntime is at fault.",
}


def render(result: EvalResult, console: Console) -> None:
    console.print(f"Compared {result.frames} frame(s) with float. Measured on {result.measured_on}.")
    show_outputs(console, result.outputs)
    if latency := result.latency:
        cores = "the Arm cores, without the accelerator" if result.on == "board-cpu" else "the board"
        console.print(
            f"Latency on {cores}: median {latency.median_ms:.2f} ms, worst {latency.max_ms:.2f} ms."
        )
    elif result.host_time:
        console.print(f"Latency needs a board. The host took {result.host_time.median_ms:.1f} ms a frame.")
    show_warnings(console, result.warnings)
    for failure in result.failures:
        labelled(console, "Failed:", "bold red", failure)
    figure = f"mean absolute difference {result.mad:.4g} ({'simulated' if result.on == 'sim' else result.on})"
    if not result.ok:
        labelled(console, "Next:", "bold", _NEXT[result.on])
    elif result.max_mad is None:
        labelled(console, "Result:", "bold", f"{figure}. Set --max-mad to make it a gate.")
    else:
        labelled(console, "Passed:", "bold green", f"{figure}, within the limit of {result.max_mad:g}.")
