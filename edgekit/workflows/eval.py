import statistics
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from edgekit.bundle import CHECK_FRAMES, FLOAT, SIM, Bundle
from edgekit.data.frames import open_frames
from edgekit.errors import CheckFailed, EnvironmentFault, InputError
from edgekit.evaluate import places, verdict
from edgekit.evaluate.comparison import Comparison, compare
from edgekit.graph.session import Session
from edgekit.recipe import (
    BoardSettings,
    CompileSettings,
    EvalSettings,
    PathLike,
    Recipe,
    load_recipe,
    override,
    required,
)
from edgekit.report.results.eval import EvalResult, Latency, OutputResult
from edgekit.runtime.board import resolve_board
from edgekit.runtime.deployments import last_deployment
from edgekit.runtime.latency import median_split
from edgekit.runtime.toolchain import Toolchain, find_toolchain
from edgekit.targets import find_sdk
from edgekit.tidl.faults import MISMATCHES, Findings, faults_of
from edgekit.tidl.verification import check_hashes, verify_folder

__all__ = ["EvalResult", "eval"]

_NO_DATA = (
    "No --data was given, so these figures come from the bundle's few check frames. "
    "Calibration saw them: judge the model on other frames."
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
    timeout: float | None = None,
    toolchain: PathLike | None = None,
    toolchain_python: PathLike | None = None,
    accept_host_key: bool = False,
    config: PathLike | None = None,
) -> EvalResult:
    """Measure how far a bundle's results lie from its float model's.

    It runs on the board if one is named or the bundle was deployed, and else on the simulator.
    On a board, `name` is the bundle's folder, `max_latency` limits the median in milliseconds, and
    `timeout` is how many seconds it may stay silent.
    """
    recipe = override(load_recipe(config), bundle=bundle)
    settings = override(recipe.eval, data=data, max_mad=max_mad, max_latency=max_latency)
    _check_options(on, board, cpu, settings.max_mad)
    opened = Bundle.open(required(recipe.bundle, "bundle", "BUNDLE", "bundle"))
    if on == "emulator":
        _require_compiled(opened)
        tools = override(recipe.compile, toolchain=toolchain, toolchain_python=toolchain_python)
        place = places.emulator(opened, _toolchain(opened, tools, accept_host_key))
    elif on == "board" or (on is None and (board or cpu or name or last_deployment(opened))):
        target, cpu = _board(opened, recipe, board, cpu)
        target = override(target, timeout=timeout)
        place = places.board(opened, target, name=name, cpu=cpu, accept_host_key=accept_host_key)
    else:
        place = places.simulator(opened)
    if max_latency is not None and not place.is_board:
        raise InputError("--max-latency needs a board.", "Deploy the bundle, or leave the flag out.")
    _require_intact(opened, place, with_check_frames=settings.data is None)

    manifest, source = opened.manifest, settings.data or opened.path / CHECK_FRAMES
    frames = open_frames(source, manifest.inputs, manifest.preprocess)
    reference = Session(opened.path / FLOAT)
    with place.running as run:
        comparison = compare(manifest, frames, reference.run, run)
    warnings = frames.warnings if settings.data else [_NO_DATA]
    return _result(opened, place, source, comparison, settings, warnings)


def _check_options(on: str | None, board: str | None, cpu: bool, max_mad: float | None) -> None:
    if on not in (None, "sim", "emulator", "board"):
        raise InputError(f"`on` is {on!r}.", "Make it one of sim, emulator, board.")
    if on in ("sim", "emulator") and (board or cpu):
        raise InputError(f"--on {on} does not go with --board or --cpu.", "Leave one of them out.")
    if board == "":
        raise InputError("--board is empty.", "Name a board, or leave the flag out.")
    if max_mad is not None and max_mad < 0:
        raise InputError(f"`max_mad` is {max_mad:g}.", "Make it 0 or more.")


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


def _board(bundle: Bundle, recipe: Recipe, name: str | None, cpu: bool) -> tuple[BoardSettings, bool]:
    """The board, and whether to run on its Arm cores."""
    if name is None:
        deployment = last_deployment(bundle)
        if deployment is None:
            raise InputError(
                f"{bundle.path} has not been deployed since it was compiled.",
                "Run `edgekit deploy --board NAME` first, or use the simulator with --on sim.",
            )
        name, cpu = deployment.board, cpu or deployment.cpu
    if not cpu:
        _require_compiled(bundle)
    return resolve_board(name, recipe), cpu


def _require_compiled(bundle: Bundle) -> None:
    if not bundle.manifest.compiled:
        raise CheckFailed(
            f"{bundle.path} is not compiled, so TIDL cannot run it.",
            "Compile with TI's tools, or use --on sim, or --cpu for the board's Arm cores.",
        )


def _require_intact(bundle: Bundle, place: places.Place, *, with_check_frames: bool) -> None:
    findings = verify_folder(bundle.path)[1] if place.uses_artifacts else Findings()
    check_hashes(bundle, [FLOAT, SIM, CHECK_FRAMES] if with_check_frames else [FLOAT, SIM], findings)
    # Measuring is how the user decides on a bundle that edgekit mispredicted.
    if fault := next((fault for fault in findings.faults if fault.code not in MISMATCHES), None):
        raise CheckFailed(f"{bundle.path} cannot be trusted: {fault.message}", fault.remedy)


def _mispredictions(bundle: Bundle) -> list[str]:
    return [f"A check failed at compile time: {fault.message}" for fault in faults_of(bundle.manifest.checks)]


def _result(
    bundle: Bundle,
    place: places.Place,
    source: Path,
    comparison: Comparison,
    limits: EvalSettings,
    warnings: list[str],
) -> EvalResult:
    broken = tuple(verdict.broken_outputs(comparison))
    failures = [*broken, *verdict.missed_limits(comparison, limits.max_mad)]
    seconds = comparison.seconds
    # A run that computes nothing can be very fast.
    median, limit = 1000 * statistics.median(seconds), limits.max_latency
    timing = None if broken else Latency(median, 1000 * max(seconds), median_split(place.splits))
    if limit and not place.is_board:
        warnings = [*warnings, f"The latency limit of {limit:g} ms was not checked: that needs a board."]
    elif limit and timing and median > limit:
        failures.append(f"The median latency, {median:.4g} ms, is above the limit of {limit:g} ms.")
    return EvalResult(
        ok=not failures,
        bundle=bundle.path,
        on=place.name,
        measured_on=place.description,
        data=source,
        frames=len(seconds),
        mad=comparison.total.mad,
        max_mad=limits.max_mad,
        max_latency=limit if place.is_board else None,
        outputs=tuple(map(OutputResult.of, comparison.outputs)),
        latency=timing if place.is_board else None,
        host_time=None if place.is_board else timing,
        failures=tuple(failures),
        warnings=(*warnings, *verdict.cautions(comparison), *_mispredictions(bundle)),
    )
