"""Whether a bundle still does its job, and where it lost accuracy."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Unpack

from edgekit.boards import last_deployment, resolve_board
from edgekit.bundle import CALIBRATION, CHECK_FRAMES, CHECK_RESULTS, FLOAT, SCALES, SIM, Bundle
from edgekit.bundle.sources import require_current
from edgekit.commands import Eval
from edgekit.data.frames import Frames, open_frames, without_masks
from edgekit.errors import CheckFailed, EnvironmentFault, InputError
from edgekit.evaluate.advice import Commands, Retry
from edgekit.evaluate.diagnosis import Diagnosis
from edgekit.evaluate.fingerprints import own_frames
from edgekit.evaluate.ladder import (
    SIMULATION,
    Evaluation,
    Place,
)
from edgekit.evaluate.results import EvalResult
from edgekit.evaluate.summary import evidence_of, result_of
from edgekit.evaluate.tasks import open_task
from edgekit.keywords import EvalKeywords
from edgekit.options import PathLike, override
from edgekit.progress import quietly
from edgekit.recipe import (
    EvalSettings,
)
from edgekit.report.html.eval import reserved, write_page
from edgekit.runners import Runner, float_runner, on_simulator, tidl
from edgekit.runners.tidl import StaleDeployment
from edgekit.targets import find_sdk
from edgekit.tidl.artifacts import ACCEPTABLE, Findings
from edgekit.tidl.artifacts.verification import check_hashes, verify_folder
from edgekit.toolchain import find_toolchain


def eval(bundle: PathLike | None = None, **keywords: Unpack[EvalKeywords]) -> EvalResult:
    """Measure how far a bundle's results lie from its float model's, and name the stage at fault.

    It runs on the board if one is named or the bundle was deployed, and else on the simulator.
    """
    given = Eval.of(bundle=bundle, **keywords)
    if given.on in ("sim", "emulator") and (given.board or given.cpu):
        raise InputError(f"--on {given.on} does not go with --board or --cpu.", "Leave one of them out.")
    if given.board == "":
        raise InputError("--board is empty.", "Name a board, or leave the flag out.")
    settings, notes = _without_other_labels(given)
    opened, page = Bundle.open(given.bundle_path), given.html
    manifest = opened.manifest
    with reserved(page, opened, overwrite=given.overwrite):
        place, board = _top_place(opened, given)
        if "max_latency" in given.overrides and not place.is_board:
            raise InputError("--max-latency needs a board.", "Deploy the bundle, or leave the flag out.")
        _require_intact(opened, place)
        if not given.allow_stale:
            require_current(opened.path)
        source, frames, are_real = _frames(opened, settings.data)
        reference = float_runner(opened)
        job = open_task(settings, manifest, frames, lambda frame: reference.run(frame).outputs)
        commands = Commands(
            opened, given.stored, given.config, source, given.recipe.compile, board, given.name
        )
        try:
            evaluation = Evaluation.to(place, opened, frames, reference, job)
        except StaleDeployment as error:
            again = commands.deploy(cpu=not place.uses_artifacts)
            raise CheckFailed(f"The board is at fault: {error.cause}", f"Run: {again}") from error
        if place.name == "board" and ("toolchain" in given.overrides or evaluation.top.loss(settings)):
            evaluation.emulate(_emulator(opened, given))
        diagnosis = Diagnosis(evaluation, frames, job, settings, commands, partial(_retry, given.config))
        result = result_of(diagnosis, with_layers=given.layers or page is not None, are_real=are_real)
        result = replace(result, warnings=(*notes, *result.warnings))
        if page and (
            count := write_page(result, evidence_of(diagnosis), opened, page, pictures=given.pictures)
        ):
            note = f"{page} embeds pictures of {count} of your frames. --no-pictures leaves them out."
            result = replace(result, notes=(note,))
    return result


def _retry(config: Path | None, retry: Retry, calib: Path, folder: Path) -> Path:
    from edgekit.workflows.compile import compile

    keywords: Any = retry.keywords | {"toolchain": "none", "config": config}
    with quietly():
        return compile(retry.model, calib, folder, **keywords).bundle


def _frames(bundle: Bundle, data: Path | None) -> tuple[Path, Frames, bool]:
    if data is None:
        return own_frames(bundle)
    frames = open_frames(data, bundle.manifest.inputs, bundle.manifest.preprocess)
    return data, without_masks(frames, data, needs_pictures=False), True


def _without_other_labels(given: Eval) -> tuple[EvalSettings, list[str]]:
    """Other frames may have the same names as those that the file's labels describe."""
    stored, settings = given.stored.eval, given.recipe.eval
    if "labels" in given.overrides or not (settings.data and stored.data and stored.labels):
        return settings, []
    if settings.data.resolve() == stored.data.resolve():
        return settings, []
    note = f"The labels under [eval] belong to {stored.data.name}, and were left out. Pass --labels."
    return replace(settings, labels=None), [note]


def _top_place(bundle: Bundle, given: Eval) -> tuple[Place, str | None]:
    """The ladder's last step, and the name of its board."""
    board, cpu = given.board, given.cpu
    if given.on == "emulator":
        return _emulator(bundle, given), None
    if given.on == "sim" or not (given.on or board or cpu or given.name or last_deployment(bundle)):
        return Place("sim", SIMULATION, on_simulator(bundle)), None
    if board is None:
        if (deployment := last_deployment(bundle)) is None:
            raise InputError(
                f"{bundle.path} has not been deployed since it was compiled.",
                "Run `edgekit deploy --board NAME` first, or use the simulator with --on sim.",
            )
        board, cpu = deployment.board, cpu or deployment.cpu
    target = override(resolve_board(board, given.recipe), timeout=given.timeout)
    runner = tidl.on_board(bundle, target, name=given.name, cpu=cpu, accept_host_key=given.accept_host_key)
    if cpu:
        return Place("board-cpu", f"the Arm cores of {target.host}, running the simulation", runner), board
    _require_compiled(bundle)
    return Place("board", f"the board {target.host}, with TIDL", runner), board


def _emulator(bundle: Bundle, given: Eval) -> Place:
    @contextmanager
    def runner() -> Iterator[Runner]:
        settings, sdk = given.recipe.compile, find_sdk(bundle.manifest.tools)
        found = find_toolchain(
            settings.toolchain, settings.toolchain_python, sdk, accept_host_key=given.accept_host_key
        )
        if found is None:
            raise EnvironmentFault(
                "The emulator is part of TI's tools, and none were found.",
                "Pass --toolchain with a folder, docker or ssh://HOST, or use the simulator with --on sim.",
            )
        with found, tidl.on_emulator(bundle, found) as loaded:
            yield loaded

    _require_compiled(bundle)
    return Place("emulator", "TI's host emulation of the TDA4VM", runner())


def _require_intact(bundle: Bundle, place: Place) -> None:
    findings = verify_folder(bundle.path)[1] if place.uses_artifacts else Findings()
    check_hashes(bundle, [FLOAT, SIM, CHECK_FRAMES, CHECK_RESULTS, SCALES, CALIBRATION], findings)
    # Measuring is how the user decides on a bundle that edgekit mispredicted.
    if fault := next((fault for fault in findings.faults if fault.code not in ACCEPTABLE), None):
        raise CheckFailed(f"{bundle.path} cannot be trusted: {fault.message}", fault.remedy)


def _require_compiled(bundle: Bundle) -> None:
    if not bundle.manifest.compiled:
        raise CheckFailed(
            f"{bundle.path} is not compiled, so TIDL cannot run it.",
            "Compile with TI's tools, or use --on sim, or --cpu for the board's Arm cores.",
        )
