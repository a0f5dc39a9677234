"""Whether a bundle still does its job, and where it lost accuracy."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from edgekit.bundle import CHECK_FRAMES, FLOAT, Bundle
from edgekit.data.frames import open_frames
from edgekit.errors import CheckFailed, InputError
from edgekit.evaluate.diagnosis import Diagnosis
from edgekit.evaluate.diagnosis.commands import Commands
from edgekit.evaluate.ladder import Climb
from edgekit.evaluate.tasks import open_task
from edgekit.graph.session import Session
from edgekit.recipe import BoxFormat, Layout, PathLike, Recipe, TaskName, load_recipe, override, required
from edgekit.report.html.eval import reserved, write_page
from edgekit.report.results.eval import EvalResult
from edgekit.runtime.inference import StaleDeployment
from edgekit.workflows.eval.result import evidence_of, result_of
from edgekit.workflows.eval.where import Where, require_intact

__all__ = ["EvalResult", "eval"]


def eval(
    bundle: PathLike | None = None,
    *,
    data: PathLike | None = None,
    on: Literal["sim", "emulator", "board"] | None = None,
    board: str | None = None,
    name: str | None = None,
    cpu: bool = False,
    max_mad: float | None = None,
    max_latency: float | None = None,
    task: TaskName | None = None,
    labels: PathLike | None = None,
    classes: PathLike | None = None,
    task_output: Sequence[str] | None = None,
    min: Mapping[str, float] | None = None,
    max_drop: Mapping[str, float] | None = None,
    ignore_index: Sequence[int] | int | None = None,
    layout: Layout | None = None,
    box_format: BoxFormat | None = None,
    confidence: float | None = None,
    layers: bool = False,
    html: PathLike | None = None,
    timeout: float | None = None,
    toolchain: PathLike | None = None,
    toolchain_python: PathLike | None = None,
    accept_host_key: bool = False,
    config: PathLike | None = None,
) -> EvalResult:
    """Measure how far a bundle's results lie from its float model's, and name the stage at fault.

    It runs on the board if one is named or the bundle was deployed, and else on the simulator.
    On a board, `name` is the bundle's folder, `max_latency` limits the median in milliseconds, and
    `timeout` is how many seconds it may stay silent. `min` and `max_drop` limit a task's metrics, by name.
    `layers` measures each layer's error even if no accuracy is lost, and `html` names a page to write.
    """
    recipe = override(load_recipe(config), bundle=bundle)
    recipe, notes = _without_other_labels(recipe, data, labels)
    settings = override(
        recipe.eval,
        data=data,
        max_mad=max_mad,
        max_latency=max_latency,
        task=task,
        labels=labels,
        classes=classes,
        task_output=task_output,
        min=min,
        max_drop=max_drop,
        ignore_index=ignore_index,
        layout=layout,
        box_format=box_format,
        confidence=confidence,
    )
    tools = override(recipe.compile, toolchain=toolchain, toolchain_python=toolchain_python)
    where = Where(on=on, board=board, name=name, cpu=cpu, timeout=timeout, accept_host_key=accept_host_key)
    opened = Bundle.open(required(recipe.bundle, "bundle", "BUNDLE", "bundle"))
    manifest, source = opened.manifest, settings.data or opened.path / CHECK_FRAMES
    page = None if html is None else Path(html)
    with reserved(page, opened):
        place, board = where.top(opened, replace(recipe, compile=tools))
        if max_latency is not None and not place.is_board:
            raise InputError("--max-latency needs a board.", "Deploy the bundle, or leave the flag out.")
        require_intact(opened, place)
        frames = open_frames(source, manifest.inputs, manifest.preprocess)
        reference = Session(opened.path / FLOAT)
        job = open_task(settings, manifest, frames, reference.run)
        commands = Commands(opened, recipe, config, source, tools, board, name)
        try:
            climb = Climb.to(place, opened, frames, reference, job)
        except StaleDeployment as error:
            again = commands.deploy(cpu=not place.uses_artifacts)
            raise CheckFailed(f"The board is at fault: {error.cause}", f"Run: {again}") from error
        if place.name == "board" and (toolchain or climb.top.loss(settings)):
            climb.emulate(where.emulator(opened, tools))
        diagnosis = Diagnosis(climb, frames, job, settings, commands)
        result = result_of(diagnosis, with_layers=layers or page is not None)
        result = replace(result, warnings=(*notes, *result.warnings))
        if page:
            write_page(result, evidence_of(diagnosis), opened, page)
    return result


def _without_other_labels(
    recipe: Recipe, data: PathLike | None, labels: PathLike | None
) -> tuple[Recipe, list[str]]:
    """Other frames may have the same names as those that the recipe's labels describe."""
    stored = recipe.eval
    if labels or not (data and stored.data and stored.labels):
        return recipe, []
    if Path(data).expanduser().resolve() == stored.data.resolve():
        return recipe, []
    note = f"The labels under [eval] belong to {stored.data.name}, and were left out. Pass --labels."
    return replace(recipe, eval=replace(stored, labels=None)), [note]
