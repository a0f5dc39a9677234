"""The page that `eval --html` writes."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from edgekit.bundle import Bundle, CpuNode
from edgekit.errors import CheckFailed, EnvironmentFault, InputError
from edgekit.evaluate.evidence import Evidence
from edgekit.evaluate.results import EvalResult
from edgekit.report import require_writable, write_whole
from edgekit.report.html import frames, render, without_folders

_MOST_FRAMES = 6
_PLACES = {
    "float": "Float model",
    "sim": "Simulation",
    "emulator": "TI's emulator",
    "board": "Board",
    "board-cpu": "Simulation on the Arm",
}
_WHERE = {
    "sim": "in simulation",
    "emulator": "on TI's emulator",
    "board": "on the board",
    "board-cpu": "in simulation on the board's Arm cores",
}


@contextmanager
def reserved(path: Path | None, bundle: Bundle, *, overwrite: bool) -> Iterator[None]:
    """Refuses a bad path at once. If the run breaks off, the page says so, in place of an earlier verdict."""
    if path and path.resolve().is_relative_to(bundle.path.resolve()):
        raise InputError(
            f"{path} is inside the bundle, which `compile` replaces.", "Give --html a file outside it."
        )
    if path:
        require_writable(path, "html", overwrite=overwrite)
    try:
        yield
    except (CheckFailed, EnvironmentFault) as error:
        if path:
            values = {"manifest": bundle.manifest, "error": error, "private": without_folders}
            with suppress(InputError):  # the run's own fault matters more
                write_whole(path, render("eval/stopped.html", values))
        raise


def write_page(result: EvalResult, evidence: Evidence, bundle: Bundle, path: Path, *, pictures: bool) -> int:
    """Returns how many frames the page shows as pictures."""
    manifest = bundle.manifest
    tensors = {spec.name for spec in (*manifest.inputs, *manifest.outputs)}
    tensors |= {layer.tensor for layer in result.layers}
    on_arm: dict[str, list[CpuNode]] = defaultdict(list)
    for node in manifest.offload.cpu_nodes:
        on_arm[node.reason].append(node)
    worst = [(one, frames.rows(one, manifest, evidence.task)) for one in evidence.worst[:_MOST_FRAMES]]
    if not pictures:  # masks and maps of outputs show a scene too
        worst = [
            (one, [replace(row, panels=[p for p in row.panels if not p.image]) for row in rows])
            for one, rows in worst
        ]
    pictured = sum(any(panel.image for row in rows for panel in row.panels) for _, rows in worst)
    values = {
        "pictured": pictured,
        "result": result,
        "evidence": evidence,
        "manifest": manifest,
        "headline": _headline(result),
        "where": _WHERE[result.on],
        "places": _PLACES,
        "worst": worst,
        "layers": sorted(result.layers, key=lambda layer: np.nan_to_num(layer.local_sqnr_db, nan=-np.inf)),
        "classes": sorted(result.task.per_class if result.task else (), key=lambda c: -np.nan_to_num(c.drop)),
        "milliseconds": [1000 * seconds for seconds in evidence.seconds],
        "on_arm": on_arm,
        "private": partial(without_folders, tensors=tensors),
    }
    write_whole(path, render("eval/page.html", values))
    return pictured


def _headline(result: EvalResult) -> tuple[str, str]:
    """A tone and its words. Only a limit on accuracy that was met for certain is green."""
    task, where = result.task, _WHERE[result.on]
    if not result.ok:
        return "bad", f"Failed {where}"
    if result.verdict.stage != "none":
        return "warn", f"Loses accuracy {where}"
    if task and not task.enough_frames:
        return "warn", f"Measured {where}, on too few frames to be sure"
    if result.max_mad is not None or (task and task.gates):
        return "good", f"Passed {where}"
    return "s1", f"Measured {where}, with no limit on accuracy"
