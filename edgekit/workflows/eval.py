import statistics
from pathlib import Path
from typing import Literal

from edgekit.bundle import CHECK_FRAMES, FLOAT, SIM, Bundle
from edgekit.data.frames import open_frames
from edgekit.errors import CheckFailed, EnvironmentFault, InputError
from edgekit.evaluate import places, verdict
from edgekit.evaluate.comparison import Comparison, compare
from edgekit.graph.session import Session
from edgekit.recipe import CompileSettings, PathLike, Recipe, load_recipe, override, required
from edgekit.report.results.eval import EvalResult, Latency, OutputResult
from edgekit.runtime.board import resolve_board
from edgekit.runtime.deployments import last_deployment
from edgekit.runtime.toolchain import Toolchain, find_toolchain
from edgekit.targets import find_sdk
from edgekit.tidl.faults import Findings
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
    cpu: bool = False,
    max_mad: float | None = None,
    toolchain: PathLike | None = None,
    toolchain_python: PathLike | None = None,
    accept_host_key: bool = False,
    config: PathLike | None = None,
) -> EvalResult:
    """Measure how far a bundle's results lie from its float model's.

    It runs on the board if one is named or the bundle was deployed, and else on the simulator.
    """
    recipe = override(load_recipe(config), bundle=bundle)
    settings = override(recipe.eval, data=data, max_mad=max_mad)
    _check_options(on, board, cpu, settings.max_mad)
    opened = Bundle.open(required(recipe.bundle, "bundle", "BUNDLE", "bundle"))
    if on == "emulator":
        _require_compiled(opened)
        tools = override(recipe.compile, toolchain=toolchain, toolchain_python=toolchain_python)
        place = places.emulator(opened, _toolchain(opened, tools))
    elif on == "board" or (on is None and (board or cpu or last_deployment(opened))):
        place = _board(opened, recipe, board, cpu, accept_host_key)
    else:
        place = places.simulator(opened)
    _require_intact(opened, place, with_check_frames=settings.data is None)

    manifest, source = opened.manifest, settings.data or opened.path / CHECK_FRAMES
    frames = open_frames(source, manifest.inputs, manifest.preprocess)
    reference = Session(opened.path / FLOAT)
    with place.running as run:
        comparison = compare(manifest, frames, reference.run, run)
    warnings = frames.warnings if settings.data else [_NO_DATA]
    return _result(opened, place, source, comparison, settings.max_mad, warnings)


def _check_options(on: str | None, board: str | None, cpu: bool, max_mad: float | None) -> None:
    if on not in (None, "sim", "emulator", "board"):
        raise InputError(f"`on` is {on!r}.", "Make it one of sim, emulator, board.")
    if on in ("sim", "emulator") and (board or cpu):
        raise InputError(f"--on {on} does not go with --board or --cpu.", "Leave one of them out.")
    if board == "":
        raise InputError("--board is empty.", "Name a board, or leave the flag out.")
    if max_mad is not None and max_mad < 0:
        raise InputError(f"`max_mad` is {max_mad:g}.", "Make it 0 or more.")


def _toolchain(bundle: Bundle, settings: CompileSettings) -> Toolchain:
    found = find_toolchain(settings.toolchain, settings.toolchain_python, find_sdk(bundle.manifest.sdk))
    if found is None:
        raise EnvironmentFault(
            "The emulator is part of TI's tools, and none were found.",
            "Pass --toolchain TOOLS_DIR, or use the simulator with --on sim.",
        )
    return found


def _board(
    bundle: Bundle, recipe: Recipe, name: str | None, cpu: bool, accept_host_key: bool
) -> places.Place:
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
    return places.board(bundle, resolve_board(name, recipe), cpu=cpu, accept_host_key=accept_host_key)


def _require_compiled(bundle: Bundle) -> None:
    if not bundle.manifest.compiled:
        raise CheckFailed(
            f"{bundle.path} is not compiled, so TIDL cannot run it.",
            "Compile with TI's tools, or use --on sim, or --cpu for the board's Arm cores.",
        )


def _require_intact(bundle: Bundle, place: places.Place, *, with_check_frames: bool) -> None:
    findings = verify_folder(bundle.path)[1] if place.uses_artifacts else Findings()
    check_hashes(bundle, [FLOAT, SIM, CHECK_FRAMES] if with_check_frames else [FLOAT, SIM], findings)
    if findings.faults:
        fault = findings.faults[0]
        raise CheckFailed(f"{bundle.path} cannot be trusted: {fault.message}", fault.remedy)


def _result(
    bundle: Bundle,
    place: places.Place,
    source: Path,
    comparison: Comparison,
    max_mad: float | None,
    warnings: list[str],
) -> EvalResult:
    broken = tuple(verdict.broken_outputs(comparison))
    failures = (*broken, *verdict.missed_limits(comparison, max_mad))
    seconds = comparison.seconds
    # A run that computes nothing can be very fast.
    timing = None if broken else Latency(1000 * statistics.median(seconds), 1000 * max(seconds))
    return EvalResult(
        ok=not failures,
        bundle=bundle.path,
        on=place.name,
        measured_on=place.description,
        data=source,
        frames=len(seconds),
        mad=comparison.total.mad,
        max_mad=max_mad,
        outputs=tuple(map(OutputResult.of, comparison.outputs)),
        latency=timing if place.is_board else None,
        host_time=None if place.is_board else timing,
        failures=failures,
        warnings=(*warnings, *verdict.cautions(comparison)),
    )
