"""A profile arranged side by side, for the terminal, a CSV file, a workbook or a page."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from edgekit.profiling import ModelProfile, ProfileResult
from edgekit.profiling.gemm import GemmTime
from edgekit.profiling.operators import OperatorTime
from edgekit.report import write_whole
from edgekit.report.html import render, without_folders
from edgekit.report.spreadsheets import Cell, Tables, to_csv, to_xlsx


def short(provider: str) -> str:
    return provider.removesuffix("ExecutionProvider")


def method(result: ProfileResult) -> str:
    threads = f", on {result.threads} thread(s)" if result.threads else ""
    return (
        f"onnxruntime {result.onnxruntime}{threads}: {result.runs} run(s) after {result.warmup} of warm-up, "
        "with the profiler off."
    )


def labels(models: Sequence[ModelProfile]) -> list[str]:
    several = len({model.provider for model in models}) > 1
    return [f"{model.name} on {short(model.provider)}" if several else model.name for model in models]


def inputs(model: ModelProfile) -> str:
    sizes = ", ".join(f"{name} {list(shape)}" for name, shape in model.shapes.items())
    return f"{sizes or 'no input'}, {f'from {model.data.name}' if model.data else 'random'}"


def by_operator(models: Sequence[ModelProfile]) -> dict[str, list[OperatorTime | None]]:
    """Each type's time in each model. The types with the largest share of any model come first."""
    tables = [{total.op: total for total in model.operators} for model in models]
    totals = sorted((total for model in models for total in model.operators), key=lambda total: -total.share)
    return {total.op: [table.get(total.op) for table in tables] for total in totals}


def unsupported(gemm: Sequence[GemmTime]) -> dict[tuple[str, str, str], list[str]]:
    """Sizes, by provider, type and reason."""
    sizes: dict[tuple[str, str, str], list[str]] = {}
    for one in gemm:
        if one.status == "unsupported":
            sizes.setdefault((short(one.provider), one.type, one.reason), []).append(one.size)
    return sizes


def caveats(gemm: Sequence[GemmTime]) -> dict[str, str]:
    return {one.status: one.reason for one in gemm if one.latency and one.reason}


def warnings(models: Sequence[ModelProfile]) -> list[str]:
    return list(dict.fromkeys(warning for model in models for warning in model.warnings))


def write_profile(result: ProfileResult, path: Path, kind: str) -> None:
    if kind == "html":
        content: str | bytes = render(
            "profile/page.html",
            {"result": result, "views": _VIEWS, "private": without_folders},
        )
    else:
        content = to_csv(_tables(result)) if kind == "csv" else to_xlsx(_tables(result))
    write_whole(path, content, kind)


def _tables(result: ProfileResult) -> Tables:
    tables: dict[str, list[dict[str, Cell]]] = {"latency": [], "operators": [], "nodes": [], "gemm": []}
    method: dict[str, Cell] = {
        key: getattr(result, key) for key in ("onnxruntime", "runs", "warmup", "threads")
    }
    for model in result.models:
        which = {"model": model.name, "provider": model.provider, "measured_on": model.measured_on}
        notes = {"inputs": inputs(model), "warnings": " ".join(model.warnings)}
        tables["latency"].append(which | _flat(asdict(model.latency)) | method | notes)
        tables["operators"] += [which | asdict(total) for total in model.operators]
        for node in map(asdict, model.nodes):
            tables["nodes"].append(
                which | {"node": node.pop("name"), "node_provider": node.pop("provider")} | node
            )
    tables["gemm"] = [_flat(asdict(one)) | {"measured_on": result.machine} | method for one in result.gemm]
    return {title: rows for title, rows in tables.items() if rows}


def _flat(fields: dict[str, Any]) -> dict[str, Cell]:
    cells: dict[str, Cell] = {}
    for key, value in fields.items():
        if value is not None:
            cells |= _flat(value) if isinstance(value, dict) else {key: value}
    return cells


_VIEWS = {
    view.__name__: view
    for view in (short, method, labels, inputs, by_operator, unsupported, caveats, warnings)
}
