"""A profile as a CSV file, a workbook or a page."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from edgekit.report import profile_views
from edgekit.report.files import write_whole
from edgekit.report.html.document import render
from edgekit.report.html.privacy import without_folders
from edgekit.report.results.profile import ProfileResult
from edgekit.report.spreadsheets import Cell, Tables, to_csv, to_xlsx


def write_profile(result: ProfileResult, path: Path, kind: str) -> None:
    if kind == "html":
        content: str | bytes = render(
            "profile/page.html", {"result": result, "views": profile_views, "private": without_folders}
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
        notes = {"inputs": profile_views.inputs(model), "warnings": " ".join(model.warnings)}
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
