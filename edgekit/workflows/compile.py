"""From a float model and frames to a verified bundle."""

from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from edgekit.boards.sdk import sdk_of_board
from edgekit.bundle import BUG_REPORT
from edgekit.bundle.atomic import require_nothing_lost, staged
from edgekit.bundle.sources import Sources
from edgekit.bundle.unconfirmed import drop_waiting, set_aside
from edgekit.commands import Compile
from edgekit.compiler import build
from edgekit.compiler.result import CompileResult
from edgekit.compiler.stages import Job
from edgekit.errors import InputError
from edgekit.frontend.pytorch import is_pytorch
from edgekit.frontend.source import Model, ModelSource
from edgekit.keywords import CompileKeywords
from edgekit.optimizer.files import files_of
from edgekit.options import PathLike
from edgekit.recipe import required
from edgekit.targets import find_sdk
from edgekit.toolchain import find_toolchain

__all__ = ["CompileResult", "compile"]


def compile(
    model: "Model | None" = None,
    calib: PathLike | None = None,
    output: PathLike | None = None,
    **keywords: Unpack[CompileKeywords],
) -> CompileResult:
    """Quantize `model` on the frames in `calib`, compile it if TI's tools are there, and write a bundle.

    What is not given comes from `config`, by default the current folder's edgekit.toml.
    If TI's tools do not do what edgekit predicted, `ok` is false and the bundle waits for `accept`.
    """
    given = Compile.of(model=model, calib=calib, output=output, **keywords)
    recipe, trust = given.recipe, given.accept_host_key
    if given.board is not None:
        flag = recipe.compile.sdk if "sdk" in given.overrides else None
        sdk = sdk_of_board(given.board, given.stored, flag, accept_host_key=trust)
        recipe = replace(recipe, compile=replace(recipe.compile, sdk=sdk))
    source, settings = ModelSource.of(given), recipe.compile
    data = required(given.calib or recipe.calib, "calibration data", "--calib DATA", "calib")
    destination = required(given.output or recipe.bundle, "folder for the bundle", "-o BUNDLE", "bundle")
    task = given.task_target
    keep = (*source.files, data, *filter(None, [settings.prototxt]))
    with staged(destination, keep) as folder:
        found = find_toolchain(
            settings.toolchain, settings.toolchain_python, find_sdk(settings.sdk), accept_host_key=trust
        )
        with found or nullcontext() as tools:
            if not given.overwrite:
                require_nothing_lost(destination, compiled=tools is not None)
            sources = Sources.of(destination, data, _model_files(source))
            result = build(Job.of(recipe, folder, tools, task), source, data)
        sources.write(folder)
        if not result.ok:
            held = set_aside(folder, destination, keep)
            report = held / BUG_REPORT
            return replace(result, bundle=held, bug_report=report if report.exists() else None)
    drop_waiting(destination, keep)
    return replace(result, bundle=destination)


def _model_files(source: ModelSource) -> set[Path]:
    if isinstance(source.model, Path) and not is_pytorch(source.model):
        with suppress(InputError):  # loading it says what is wrong
            return files_of(source.model)
    return set(source.files)
