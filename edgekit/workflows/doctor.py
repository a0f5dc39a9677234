"""Every problem of the set-up at once: this machine, TI's tools and a board."""

import os
import platform
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from importlib import import_module
from typing import Literal, Unpack

from edgekit.boards import connect_board, resolve_board
from edgekit.boards.checks import check_board
from edgekit.bundle import Bundle
from edgekit.commands import Doctor
from edgekit.errors import EdgekitError, InputError, SetupCheck
from edgekit.keywords import DoctorKeywords
from edgekit.recipe import FILE_NAME, CompileSettings, Recipe
from edgekit.targets import Sdk, find_sdk
from edgekit.toolchain.checks import examine
from edgekit.toolchain.installation import ELSEWHERE, TOOLS_VARIABLE, reach, tools_urls, wheel_url

Area = Literal["host", "toolchain", "board"]
_LIBRARIES = ("numpy", "onnx", "onnxruntime")
_LEAST_FREE = 10**9


@dataclass(frozen=True)
class Finding:
    area: Area
    ok: bool
    message: str
    remedy: str | None


@dataclass(frozen=True, kw_only=True)
class DoctorResult:
    ok: bool
    sdk: str  # what the toolchain was checked for
    checks: tuple[Finding, ...]


def doctor(**keywords: Unpack[DoctorKeywords]) -> DoctorResult:
    """Check what `compile` and `deploy` will need. Problems are in the result, and raise no error."""
    given = Doctor.of(**keywords)
    board, trust = given.board, given.accept_host_key
    host = [*_check_libraries(), *_check_folders()]
    try:
        recipe = given.stored
        find_sdk(recipe.compile.sdk)
        host += _check_files(recipe)
    except EdgekitError as error:
        recipe = Recipe()
        host.append(SetupCheck.of(error))
    settings = given.over(recipe).compile
    target = find_sdk(settings.sdk)
    checks = (
        *_findings("host", host),
        *_findings("toolchain", _check_toolchain(settings, target, trust, given.build_image)),
        *_findings("board", () if board is None else _check_board(board, recipe, target, trust)),
    )
    return DoctorResult(ok=all(check.ok for check in checks), sdk=target.label, checks=checks)


def _findings(area: Area, checks: Iterable[SetupCheck]) -> Iterator[Finding]:
    """An error ends an area's checks as its last problem, and the next area goes on."""
    try:
        for check in checks:
            yield Finding(area, check.remedy is None, check.message, check.remedy)
    except EdgekitError as error:
        yield Finding(area, False, error.cause, error.remedy)


def _check_libraries() -> Iterator[SetupCheck]:
    found = [f"Python {platform.python_version()}"]
    for name in _LIBRARIES:
        try:
            found.append(f"{name} {import_module(name).__version__}")
        except (ImportError, OSError) as error:
            yield SetupCheck(f"{name} does not load: {error}.", "Install edgekit in a fresh environment.")
    yield SetupCheck(f"{platform.system()} on {platform.machine()}, with {', '.join(found)}.")


def _check_folders() -> Iterator[SetupCheck]:
    for folder in dict.fromkeys((os.getcwd(), tempfile.gettempdir())):
        free = shutil.disk_usage(folder).free
        if not os.access(folder, os.W_OK):
            yield SetupCheck(f"{folder} cannot be written to.", "Work in a folder of your own.")
        else:
            remedy = "Free at least 1 GB there." if free < _LEAST_FREE else None
            yield SetupCheck(f"{folder} has {free / 1e9:.1f} GB free.", remedy)


def _check_files(recipe: Recipe) -> Iterator[SetupCheck]:
    model = recipe.model if recipe.model and ":" not in recipe.model.name else None  # else it is a factory
    paths = {"model": model, "weights": recipe.weights, "calib": recipe.calib, "data": recipe.eval.data}
    for key, path in paths.items():
        if path and not path.exists():
            yield SetupCheck(f"`{key}` names {path}, which does not exist.", f"Correct it in {FILE_NAME}.")


def _check_toolchain(settings: CompileSettings, sdk: Sdk, accept: bool, build: bool) -> Iterator[SetupCheck]:
    with reach(
        settings.toolchain, settings.toolchain_python, sdk, accept_host_key=accept, build=build
    ) as given:
        if given:
            yield from examine(given, sdk).checks
        elif settings.toolchain == "none":
            yield SetupCheck("The toolchain is `none`, so `compile` stops after quantizing.")
        else:
            yield SetupCheck(
                f"TI's tools were not found, as {TOOLS_VARIABLE} is not set. `compile` will only quantize.",
                f"Use {ELSEWHERE}. On x86-64 Linux, you can also unpack {tools_urls(sdk)[0]} "
                f"and pass its folder as --toolchain, with {wheel_url(sdk)} installed in the "
                f"Python {sdk.python} that --toolchain-python names.",
            )


def _check_board(name: str, recipe: Recipe, sdk: Sdk, accept_host_key: bool) -> Iterator[SetupCheck]:
    settings = resolve_board(name, recipe)
    with connect_board(settings, accept_host_key=accept_host_key) as host:
        yield SetupCheck(f"Logged in to {host.name}.")
        yield from check_board(host, settings, sdk, _built_for(recipe))
        if settings.sudo:
            host.as_root()
            yield SetupCheck("The login can use sudo.")


def _built_for(recipe: Recipe) -> Sdk | None:
    """The SDK of the project's bundle, if there is a compiled one."""
    try:
        manifest = Bundle.open(recipe.bundle).manifest if recipe.bundle else None
    except InputError:
        return None
    return find_sdk(manifest.tools) if manifest and manifest.compiled else None
