"""What `eval` prints."""

import math
from collections.abc import Sequence

from edgekit.cli.terminal import BAD, DOUBTFUL, GOOD, Screen
from edgekit.evaluate.results import EvalResult, LayerError, OutputResult, Step
from edgekit.evaluate.tasks.score import ClassScore, Interval, TaskScore

_SHOWN_LAYERS = 8
_SPEED_UP = "`edgekit inspect` shows what stays on the Arm. Fewer 16-bit layers or a smaller input also help."
_MOST_CLASSES = 10


def show_eval(result: EvalResult, screen: Screen) -> None:
    screen.line(f"Compared {result.frames} frame(s) with float. Measured on {result.measured_on}.")
    show_outputs(screen, result.outputs)
    if result.task:
        show_task(screen, result.task)
    if result.on != "sim":
        _show_ladder(screen, result.ladder)
    if result.layers:
        _show_layers(screen, result.layers)
    _show_latency(screen, result)
    for note in result.notes:
        screen.labelled("Note:", "dim", note)
    screen.warnings(result.warnings)
    for failure in result.failures:
        screen.labelled("Failed:", BAD, failure)
    verdict, text = result.verdict, result.verdict.text
    for failure in result.failures:  # just shown
        text = text.replace(f" {failure}", "")
    screen.labelled("Verdict:", "bold" if verdict.stage == "none" else DOUBTFUL, text)
    screen.end(*_outcome(result), verdict.command or _next_step(result))


def _outcome(result: EvalResult) -> tuple[str, str, str]:
    figure = f"mean absolute difference {result.mad:.4g} ({'simulated' if result.on == 'sim' else result.on})"
    if not result.ok:
        return "Not passed:", BAD, f"{len(result.failures)} check(s) failed; {figure}."
    if not _has_limits(result):
        return "Result:", "bold", f"{figure}, with no limit on accuracy."
    if result.verdict.stage != "none":
        return "Result:", DOUBTFUL, f"within the limits, but see the verdict; {figure}."
    if result.task and not result.task.enough_frames:
        return "Result:", DOUBTFUL, f"within the limits, on too few frames to be sure; {figure}."
    if result.max_mad is not None:
        return "Passed:", GOOD, f"{figure}, within the limit of {result.max_mad:g}."
    return "Passed:", GOOD, f"the task's limits are met; {figure}."


def _next_step(result: EvalResult) -> str:
    if _is_too_slow(result):
        return _SPEED_UP
    if not result.ok or result.verdict.stage != "none":
        return "act on the lines above. --layers and --html FILE show more."
    if not _has_limits(result):
        return f"set {'--min or --max-drop' if result.task else '--max-mad'} to make it a gate."
    if result.task and not result.task.enough_frames:
        return "give --data more frames."
    if result.on == "board":
        return "call the bundle's infer.py from your application."
    return "measure it on a board, with `edgekit deploy --board NAME` and `edgekit eval`."


def _has_limits(result: EvalResult) -> bool:
    return result.max_mad is not None or bool(result.task and result.task.gates)


def _show_ladder(screen: Screen, steps: Sequence[Step]) -> None:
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
    screen.table(("step", "frames", "against float", "against the step before", ""), rows)


def _show_layers(screen: Screen, layers: Sequence[LayerError]) -> None:
    worst = sorted(layers, key=lambda layer: layer.local_sqnr_db)[:_SHOWN_LAYERS]
    if len(worst) < len(layers):
        screen.line(
            f"The {len(worst)} of {len(layers)} simulated layers with most local error (--json has all):"
        )
    else:
        screen.line("The simulated layers:")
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
    screen.table(("tensor", "op", "bits", "local", "accumulated", "clipped", "range used"), rows)


def _show_latency(screen: Screen, result: EvalResult) -> None:
    if latency := result.latency:
        cores = "the Arm cores, without the accelerator" if result.on == "board-cpu" else "the board"
        screen.line(f"Latency on {cores}: median {latency.median_ms:.2f} ms, worst {latency.max_ms:.2f} ms.")
        if split := latency.split:
            screen.line(
                f"Of the median: accelerator {split.accelerator_ms:.2f} ms, "
                f"copies {split.copies_ms:.2f} ms, Arm {split.arm_ms:.2f} ms."
            )
        if result.max_latency and not _is_too_slow(result):
            screen.line(f"The median is within the limit of {result.max_latency:g} ms.")
    elif result.host_time and screen.verbose:
        screen.line(f"Latency needs a board. The host took {result.host_time.median_ms:.1f} ms a frame.")


def _is_too_slow(result: EvalResult) -> bool:
    return bool(result.latency and result.max_latency and result.latency.median_ms > result.max_latency)


def show_task(screen: Screen, task: TaskScore) -> None:
    truth = "the labels" if task.labelled else "the float model's answers"
    screen.line(f"Scored {task.frames} frame(s) against {truth}, with 95% intervals.", *task.notes)
    rows: list[tuple[str, ...]] = [
        (
            metric.title,
            _figure(metric.float, metric.float_interval),
            _figure(metric.quantized, metric.quantized_interval),
            _figure(metric.drop, metric.drop_interval),
        )
        for metric in task.metrics
    ]
    # One or two frames a class say nothing.
    classes = task.per_class if task.name != "classify" or len(task.per_class) <= _MOST_CLASSES else ()
    shown = sorted(classes, key=_loss, reverse=True) if len(classes) > _MOST_CLASSES else classes
    if len(shown) > 1 and screen.verbose:
        rows += [
            (f"class {kind.name}", *map(_percent, (kind.float, kind.quantized, kind.drop)))
            for kind in shown[:_MOST_CLASSES]
        ]
    if task.labelled:
        screen.table((task.name, "float", "quantized", "drop"), rows)
    else:
        screen.table((task.name, "agreement with float"), [(row[0], row[2]) for row in rows])
    if len(shown) > _MOST_CLASSES and screen.verbose:
        screen.line(f"Of {len(shown)} classes, these drop most. --json lists them all.")
    titles = {metric.name: metric.title for metric in task.metrics}
    for gate in (gate for gate in task.gates if gate.passed):
        what, side = ("", "at least") if gate.kind == "min" else ("drop in ", "at most")
        screen.line(
            f"The {what}{titles[gate.metric]}, {gate.value:.2%}, is {side} {gate.limit:.2%}, as required."
        )


def _loss(kind: ClassScore) -> float:
    return math.inf if math.isnan(kind.drop) else kind.drop


def _percent(share: float) -> str:
    return "-" if math.isnan(share) else f"{share:.2%}"


def _figure(share: float, interval: Interval) -> str:
    return "-" if math.isnan(share) else f"{share:.2%} ({100 * interval[0]:.1f} to {100 * interval[1]:.1f})"


def show_outputs(screen: Screen, outputs: Sequence[OutputResult]) -> None:
    """Masks get a table of their own: the distance between two class numbers means nothing."""
    numbers, masks = [], []
    for o in outputs:
        if o.pixels and o.differing_pixels is not None:
            share = f"{o.differing_pixels / o.pixels:.3%}"
            masks.append((o.name, f"{o.differing_pixels:,} of {o.pixels:,}", share))
        elif math.isnan(o.sqnr_db) and o.max_abs == 0:
            numbers.append((o.name, "-", "-", "no values to compare"))
        else:
            numbers.append((o.name, f"{o.mad:.4g}", f"{o.max_abs:.4g}", f"{o.sqnr_db:.1f} dB"))
        if o.scores_sqnr_db is not None:
            numbers.append(("  its scores alone", "", "", f"{o.scores_sqnr_db:.1f} dB"))
    if numbers:
        screen.table(("output", "mean abs diff", "largest", "SQNR"), numbers)
    if masks:
        screen.table(("mask", "differing pixels", "share"), masks)
