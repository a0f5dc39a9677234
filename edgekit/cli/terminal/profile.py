"""What `profile` prints."""

from collections.abc import Sequence

from rich.console import Console

from edgekit.cli.terminal import show_table, show_warnings
from edgekit.profiling import ModelProfile, ProfileResult
from edgekit.profiling.gemm import GemmTime
from edgekit.report import profile as views

_MOST_OPERATORS, _MOST_NODES = 12, 8


def show_profile(result: ProfileResult, console: Console) -> None:
    console.print(f"Measured on {result.machine}, with {views.method(result)}")
    if result.models:
        _latency(result.models, console)
        _operators(result.models, console)
    if result.gemm:
        _gemm(result.gemm, console)
    show_warnings(console, views.warnings(result.models))
    for file in result.files:
        console.print(f"Wrote {file}")


def _latency(models: Sequence[ModelProfile], console: Console) -> None:
    rows, labels = [], views.labels(models)
    for label, model in zip(labels, models, strict=True):
        time = model.latency
        figures = (time.median_ms, time.p90_ms, time.p95_ms, time.p99_ms, time.min_ms, time.max_ms)
        ratio = time.median_ms / models[0].latency.median_ms
        rows.append([label, *map(_figure, figures), f"{ratio:.2f}x" if ratio >= 0.1 else f"{ratio:.2g}x"])
    header = ["model", "median", "p90", "p95", "p99", "min", "max", "of the first"][: 7 + (len(models) > 1)]
    console.print("\nLatency in ms", style="bold")
    show_table(console, header, (row[: len(header)] for row in rows))
    for label, model in zip(labels, models, strict=True):
        console.print(
            f"{label}: {views.short(model.provider)} provider, {model.measured_on}; {views.inputs(model)}."
        )
        if split := model.latency.split:
            console.print(
                f"  Accelerator {_figure(split.accelerator_ms)} ms, copies {_figure(split.copies_ms)} ms, "
                f"Arm {_figure(split.arm_ms)} ms."
            )


def _operators(models: Sequence[ModelProfile], console: Console) -> None:
    labels, table = views.labels(models), views.by_operator(models)
    console.print("\nMilliseconds by operator type, from separate runs with the profiler on", style="bold")
    rows = [
        [op, *(f"{t.ms:8.3f} {t.share:4.0%} in {t.nodes}" if t else "" for t in totals)]
        for op, totals in table.items()
    ]
    show_table(console, ["type", *labels], rows[:_MOST_OPERATORS])
    if len(rows) > _MOST_OPERATORS:
        console.print(f"  and {len(rows) - _MOST_OPERATORS} more; --html, --xlsx, --csv and --json list all")
    for label, model in zip(labels, models, strict=True):
        console.print(f"\nSlowest of the {len(model.nodes)} node(s) of {label}", style="bold")
        rows = [
            [f"{n.ms:.3f}", f"{n.share:.0%}", n.op, f"{n.inside} > {n.name}" if n.inside else n.name]
            for n in model.nodes[:_MOST_NODES]
        ]
        show_table(console, ["ms", "share", "type", "node"], rows)


def _gemm(gemm: Sequence[GemmTime], console: Console) -> None:
    rows = [
        [
            views.short(g.provider),
            g.type,
            g.size,
            *map(_figure, (g.latency.median_ms, g.latency.p90_ms, g.gflops or 0)),
            g.status,
        ]
        for g in gemm
        if g.latency
    ]
    if rows:
        console.print("\nGemm", style="bold")
        show_table(console, ["provider", "type", "MxNxK", "median ms", "p90 ms", "GFLOP/s", "kernel"], rows)
    for status, reason in views.caveats(gemm).items():
        console.print(f"{status}: {reason}.")
    if missing := views.unsupported(gemm):
        console.print("\nUnsupported", style="bold")
        rows = [[provider, kind, ", ".join(sizes), why] for (provider, kind, why), sizes in missing.items()]
        show_table(console, ["provider", "type", "MxNxK", "reason"], rows)


def _figure(value: float) -> str:
    return f"{value:.0f}" if value >= 1000 else f"{value:.4g}"
