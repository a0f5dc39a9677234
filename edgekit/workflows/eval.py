"""Whether a bundle still does its job, and where it lost accuracy."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from edgekit.boards import last_deployment, resolve_board
from edgekit.bundle import CALIBRATION, CHECK_FRAMES, CHECK_RESULTS, FLOAT, SCALES, SIM, Bundle
from edgekit.data.frames import open_frames
from edgekit.errors import CheckFailed, EnvironmentFault, InputError
from edgekit.evaluate.advice import Commands
from edgekit.evaluate.diagnosis import Diagnosis
from edgekit.evaluate.ladder import Evaluation, Place, board_place, emulator_place, simulator_place
from edgekit.evaluate.results import EvalResult
from edgekit.evaluate.summary import evidence_of, result_of
from edgekit.evaluate.tasks import open_task
from edgekit.graph.session import Session
from edgekit.recipe import (
    BoxFormat,
    CompileSettings,
    Layout,
    PathLike,
    Recipe,
    TaskName,
    load_recipe,
    override,
    required,
)
from edgekit.report.html.eval import reserved, write_page
from edgekit.runners.tidl import StaleDeployment
from edgekit.targets import find_sdk
from edgekit.tidl.artifacts import MISMATCHES, Findings
from edgekit.tidl.artifacts.verification import check_hashes, verify_folder
from edgekit.toolchain import Toolchain, find_toolchain


@dataclass(frozen=True, kw_only=True)
class Where:
    on: str | None
    board: str | None
    name: str | None
    cpu: bool
    timeout: float | None
    accept_host_key: bool

    def __post_init__(self) -> None:
        if self.on not in (None, "sim", "emulator", "board"):
            raise InputError(f"`on` is {self.on!r}.", "Make it one of sim, emulator, board.")
        if self.on in ("sim", "emulator") and (self.board or self.cpu):
            raise InputError(f"--on {self.on} does not go with --board or --cpu.", "Leave one of them out.")
        if self.board == "":
            raise InputError("--board is empty.", "Name a board, or leave the flag out.")

    def top(self, bundle: Bundle, recipe: Recipe) -> tuple[Place, str | None]:
        """The ladder's last step, and the name of its board."""
        if self.on == "emulator":
            return self.emulator(bundle, recipe.compile), None
        if self.on == "sim" or not (
            self.on or self.board or self.cpu or self.name or last_deployment(bundle)
        ):
            return simulator_place(bundle), None
        board, cpu = self._board(bundle)
        target = override(resolve_board(board, recipe), timeout=self.timeout)
        place = board_place(bundle, target, name=self.name, cpu=cpu, accept_host_key=self.accept_host_key)
        return place, board

    def emulator(self, bundle: Bundle, settings: CompileSettings) -> Place:
        _require_compiled(bundle)
        return emulator_place(bundle, _toolchain(bundle, settings, self.accept_host_key))

    def _board(self, bundle: Bundle) -> tuple[str, bool]:
        """The board, and whether to run on its Arm cores."""
        board, cpu = self.board, self.cpu
        if board is None:
            deployment = last_deployment(bundle)
            if deployment is None:
                raise InputError(
                    f"{bundle.path} has not been deployed since it was compiled.",
                    "Run `edgekit deploy --board NAME` first, or use the simulator with --on sim.",
                )
            board, cpu = deployment.board, cpu or deployment.cpu
        if not cpu:
            _require_compiled(bundle)
        return board, cpu


def require_intact(bundle: Bundle, place: Place) -> None:
    findings = verify_folder(bundle.path)[1] if place.uses_artifacts else Findings()
    optional = [name for name in (SCALES, CALIBRATION) if name in bundle.manifest.files]
    check_hashes(bundle, [FLOAT, SIM, CHECK_FRAMES, CHECK_RESULTS, *optional], findings)
    # Measuring is how the user decides on a bundle that edgekit mispredicted.
    if fault := next((fault for fault in findings.faults if fault.code not in MISMATCHES), None):
        raise CheckFailed(f"{bundle.path} cannot be trusted: {fault.message}", fault.remedy)


@contextmanager
def _toolchain(bundle: Bundle, settings: CompileSettings, accept_host_key: bool) -> Iterator[Toolchain]:
    sdk = find_sdk(bundle.manifest.sdk_tag or bundle.manifest.sdk)
    found = find_toolchain(
        settings.toolchain, settings.toolchain_python, sdk, accept_host_key=accept_host_key
    )
    if found is None:
        raise EnvironmentFault(
            "The emulator is part of TI's tools, and none were found.",
            "Pass --toolchain with a folder, docker or ssh://HOST, or use the simulator with --on sim.",
        )
    with found:
        yield found


def _require_compiled(bundle: Bundle) -> None:
    if not bundle.manifest.compiled:
        raise CheckFailed(
            f"{bundle.path} is not compiled, so TIDL cannot run it.",
            "Compile with TI's tools, or use --on sim, or --cpu for the board's Arm cores.",
        )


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
            evaluation = Evaluation.to(place, opened, frames, reference, job)
        except StaleDeployment as error:
            again = commands.deploy(cpu=not place.uses_artifacts)
            raise CheckFailed(f"The board is at fault: {error.cause}", f"Run: {again}") from error
        if place.name == "board" and (toolchain or evaluation.top.loss(settings)):
            evaluation.emulate(where.emulator(opened, tools))
        diagnosis = Diagnosis(evaluation, frames, job, settings, commands)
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
