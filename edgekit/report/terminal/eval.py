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
_SPEED_UP = "`edgekit inspect` shows what stays on the Arm. Fewer 16-bit layers or a smaller input also help."


def render(result: EvalResult, console: Console) -> None:
    console.print(f"Compared {result.frames} frame(s) with float. Measured on {result.measured_on}.")
    show_outputs(console, result.outputs)
    too_slow = bool(result.latency and result.max_latency and result.latency.median_ms > result.max_latency)
    if latency := result.latency:
        cores = "the Arm cores, without the accelerator" if result.on == "board-cpu" else "the board"
        console.print(
            f"Latency on {cores}: median {latency.median_ms:.2f} ms, worst {latency.max_ms:.2f} ms."
        )
        if split := latency.split:
            console.print(
                f"Of the median: accelerator {split.accelerator_ms:.2f} ms, "
                f"copies {split.copies_ms:.2f} ms, Arm {split.arm_ms:.2f} ms."
            )
        if result.max_latency and not too_slow:
            console.print(f"The median is within the limit of {result.max_latency:g} ms.")
    elif result.host_time:
        console.print(f"Latency needs a board. The host took {result.host_time.median_ms:.1f} ms a frame.")
    show_warnings(console, result.warnings)
    for failure in result.failures:
        labelled(console, "Failed:", "bold red", failure)
    figure = f"mean absolute difference {result.mad:.4g} ({'simulated' if result.on == 'sim' else result.on})"
    if not result.ok:
        only_slow = too_slow and len(result.failures) == 1
        labelled(console, "Next:", "bold", _SPEED_UP if only_slow else _NEXT[result.on])
    elif result.max_mad is None:
        labelled(console, "Result:", "bold", f"{figure}. Set --max-mad to make it a gate.")
    else:
        labelled(console, "Passed:", "bold green", f"{figure}, within the limit of {result.max_mad:g}.")
