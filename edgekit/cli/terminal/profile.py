"""What `profile` prints."""

from collections.abc import Sequence

from edgekit.cli.terminal import GOOD, Screen
from edgekit.profiling import ModelProfile, ProfileResult
from edgekit.profiling.gemm import GemmTime
from edgekit.report import profile as views

_MOST_OPERATORS, _MOST_NODES = 12, 8


def show_profile(result: ProfileResult, screen: Screen) -> None:
    screen.line(f"Measured on {result.machine}, with {views.method(result)}")
    if result.models:
        _latency(result.models, screen)
        _operators(result.models, screen)
    if result.gemm:
        _gemm(result.gemm, screen)
    screen.warnings(views.warnings(result.models))
    for file in result.files:
        screen.line(f"Wrote {file}")
    timed = (
        f"{len(result.models)} model run(s) and {len(result.gemm)} Gemm case(s)"
        if result.gemm
        else f"{len(result.models)} model run(s)"
    )
    screen.end(
        "Timed",
        GOOD,
        f"{timed} on {result.machine}.",
        "--verbose lists the slowest nodes, and --html FILE plots all.",
    )


def _latency(models: Sequence[ModelProfile], screen: Screen) -> None:
    rows, labels = [], views.labels(models)
    for label, model in zip(labels, models, strict=True):
        time = model.latency
        figures = (time.median_ms, time.p90_ms, time.p95_ms, time.p99_ms, time.min_ms, time.max_ms)
        ratio = time.median_ms / models[0].latency.median_ms
        rows.append([label, *map(_figure, figures), f"{ratio:.2f}x" if ratio >= 0.1 else f"{ratio:.2g}x"])
    header = ["model", "median", "p90", "p95", "p99", "min", "max", "of the first"][: 7 + (len(models) > 1)]
    screen.line("\nLatency in ms", style="bold")
    screen.table(header, (row[: len(header)] for row in rows))
    for label, model in zip(labels, models, strict=True):
        screen.line(
            f"{label}: {views.short(model.provider)} provider, {model.measured_on}; {views.inputs(model)}."
        )
        if split := model.latency.split:
            screen.line(
                f"  Accelerator {_figure(split.accelerator_ms)} ms, copies {_figure(split.copies_ms)} ms, "
                f"Arm {_figure(split.arm_ms)} ms."
            )


def _operators(models: Sequence[ModelProfile], screen: Screen) -> None:
    labels, table = views.labels(models), views.by_operator(models)
    screen.line("\nMilliseconds by operator type, from separate runs with the profiler on", style="bold")
    rows = [
        [op, *(f"{t.ms:8.3f} {t.share:4.0%} in {t.nodes}" if t else "" for t in totals)]
        for op, totals in table.items()
    ]
    screen.table(["type", *labels], rows[:_MOST_OPERATORS])
    if len(rows) > _MOST_OPERATORS:
        screen.line(f"  and {len(rows) - _MOST_OPERATORS} more; --html, --xlsx, --csv and --json list all")
    for label, model in zip(labels, models, strict=True) if screen.verbose else ():
        screen.line(f"\nSlowest of the {len(model.nodes)} node(s) of {label}", style="bold")
        rows = [
            [f"{n.ms:.3f}", f"{n.share:.0%}", n.op, f"{n.inside} > {n.name}" if n.inside else n.name]
            for n in model.nodes[:_MOST_NODES]
        ]
        screen.table(["ms", "share", "type", "node"], rows)


def _gemm(gemm: Sequence[GemmTime], screen: Screen) -> None:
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
        screen.line("\nGemm", style="bold")
        screen.table(["provider", "type", "MxNxK", "median ms", "p90 ms", "GFLOP/s", "kernel"], rows)
    for status, reason in views.caveats(gemm).items():
        screen.line(f"{status}: {reason}.")
    if missing := views.unsupported(gemm):
        screen.line("\nUnsupported", style="bold")
        rows = [[provider, kind, ", ".join(sizes), why] for (provider, kind, why), sizes in missing.items()]
        screen.table(["provider", "type", "MxNxK", "reason"], rows)


def _figure(value: float) -> str:
    return f"{value:.0f}" if value >= 1000 else f"{value:.4g}"
