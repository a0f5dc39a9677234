from collections.abc import Sequence

from rich.console import Console

from edgekit.evaluate.findings import LayerError, Step
from edgekit.report.results.eval import EvalResult
from edgekit.report.terminal import labelled, show_table, show_warnings
from edgekit.report.terminal.outputs import show_outputs
from edgekit.report.terminal.task import show_task

_SHOWN_LAYERS = 8
_SPEED_UP = "`edgekit inspect` shows what stays on the Arm. Fewer 16-bit layers or a smaller input also help."


def render(result: EvalResult, console: Console) -> None:
    console.print(f"Compared {result.frames} frame(s) with float. Measured on {result.measured_on}.")
    show_outputs(console, result.outputs)
    if result.task:
        show_task(console, result.task)
    if result.on != "sim":
        _show_ladder(console, result.ladder)
    if result.layers:
        _show_layers(console, result.layers)
    _show_latency(console, result)
    show_warnings(console, result.warnings)
    for failure in result.failures:
        labelled(console, "Failed:", "bold red", failure)
    if result.ok:
        _show_pass(console, result)
    verdict, text = result.verdict, result.verdict.text
    for failure in result.failures:  # just shown
        text = text.replace(f" {failure}", "")
    labelled(console, "Verdict:", "bold" if verdict.stage == "none" else "bold yellow", text)
    if verdict.command:
        labelled(console, "Try:", "bold", verdict.command)
    elif _is_too_slow(result):
        labelled(console, "Next:", "bold", _SPEED_UP)


def _show_pass(console: Console, result: EvalResult) -> None:
    figure = f"mean absolute difference {result.mad:.4g} ({'simulated' if result.on == 'sim' else result.on})"
    has_limits = result.max_mad is not None or (result.task and result.task.gates)
    if has_limits and result.verdict.stage != "none":
        labelled(console, "Result:", "bold yellow", f"within the limits, but see the verdict; {figure}.")
    elif has_limits and result.task and not result.task.enough_frames:
        labelled(
            console, "Result:", "bold yellow", f"within the limits, on too few frames to be sure; {figure}."
        )
    elif result.max_mad is not None:
        labelled(console, "Passed:", "bold green", f"{figure}, within the limit of {result.max_mad:g}.")
    elif result.task and result.task.gates:
        labelled(console, "Passed:", "bold green", f"the task's limits are met; {figure}.")
    else:
        flags = "--min or --max-drop" if result.task else "--max-mad"
        labelled(console, "Result:", "bold", f"{figure}. Set {flags} to make it a gate.")


def _show_ladder(console: Console, steps: Sequence[Step]) -> None:
    rows = [
        (
            step.place,
            str(step.frames),
            f"{step.against_float.sqnr_db:.1f} dB",
            f"{step.against_previous.sqnr_db:.1f} dB" if step.against_previous.mad else "equal",
            "loses accuracy" if step.loses else "",
        )
        for step in steps
        if step.against_float and step.against_previous
    ]
    show_table(console, ("step", "frames", "against float", "against the step before", ""), rows)


def _show_layers(console: Console, layers: Sequence[LayerError]) -> None:
    worst = sorted(layers, key=lambda layer: layer.local_sqnr_db)[:_SHOWN_LAYERS]
    if len(worst) < len(layers):
        console.print(
            f"The {len(worst)} of {len(layers)} simulated layers with most local error (--json has all):"
        )
    else:
        console.print("The simulated layers:")
    rows = [
        (
            layer.tensor,
            layer.op,
            str(layer.bits),
            f"{layer.local_sqnr_db:.1f} dB",
            f"{layer.accumulated_sqnr_db:.1f} dB",
            f"{layer.clipped:.2%}",
            f"{layer.range_used:.0%}",
        )
        for layer in layers
        if layer in worst
    ]
    show_table(console, ("tensor", "op", "bits", "local", "accumulated", "clipped", "range used"), rows)


def _show_latency(console: Console, result: EvalResult) -> None:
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
        if result.max_latency and not _is_too_slow(result):
            console.print(f"The median is within the limit of {result.max_latency:g} ms.")
    elif result.host_time:
        console.print(f"Latency needs a board. The host took {result.host_time.median_ms:.1f} ms a frame.")


def _is_too_slow(result: EvalResult) -> bool:
    return bool(result.latency and result.max_latency and result.latency.median_ms > result.max_latency)
