"""A task's score. Its warnings and failures are shown with those of the whole result."""

import math

from rich.console import Console

from edgekit.evaluate.tasks.score import ClassScore, Interval, TaskScore
from edgekit.report.terminal import show_table

_MOST_CLASSES = 10


def show_task(console: Console, task: TaskScore) -> None:
    truth = "the labels" if task.labelled else "the float model's answers"
    console.print(f"Scored {task.frames} frame(s) against {truth}, with 95% intervals.", *task.notes)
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
    if len(shown) > 1:
        rows += [
            (f"class {kind.name}", *map(_percent, (kind.float, kind.quantized, kind.drop)))
            for kind in shown[:_MOST_CLASSES]
        ]
    if task.labelled:
        show_table(console, (task.name, "float", "quantized", "drop"), rows)
    else:
        show_table(console, (task.name, "agreement with float"), [(row[0], row[2]) for row in rows])
    if len(shown) > _MOST_CLASSES:
        console.print(f"Of {len(shown)} classes, these drop most. --json lists them all.")
    titles = {metric.name: metric.title for metric in task.metrics}
    for gate in (gate for gate in task.gates if gate.passed):
        what, side = ("", "at least") if gate.kind == "min" else ("drop in ", "at most")
        console.print(
            f"The {what}{titles[gate.metric]}, {gate.value:.2%}, is {side} {gate.limit:.2%}, as required."
        )


def _loss(kind: ClassScore) -> float:
    return math.inf if math.isnan(kind.drop) else kind.drop


def _percent(share: float) -> str:
    return "-" if math.isnan(share) else f"{share:.2%}"


def _figure(share: float, interval: Interval) -> str:
    return "-" if math.isnan(share) else f"{share:.2%} ({100 * interval[0]:.1f} to {100 * interval[1]:.1f})"
