"""The whole job on a small model that ships with edgekit."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

from edgekit.commands import Demo
from edgekit.compiler.result import CompileResult
from edgekit.errors import InputError
from edgekit.evaluate.results import EvalResult
from edgekit.keywords import DemoKeywords
from edgekit.options import PathLike
from edgekit.recipe import FILE_NAME, load_recipe
from edgekit.resources import asset
from edgekit.workflows.compile import compile
from edgekit.workflows.eval import eval
from edgekit.workflows.verify import VerifyResult, verify

_MODEL = "roadnet.onnx"
_BUNDLE = "bundle"
_ELSEWHERE = "Name a new folder: `edgekit demo DIR`."


@dataclass(frozen=True)
class DemoResult:
    ok: bool
    folder: Path
    compile: CompileResult
    verify: VerifyResult | None  # None without TI's tools, which leaves nothing to verify
    eval: EvalResult | None  # None if verification failed


def demo(folder: PathLike | None = None, **keywords: Unpack[DemoKeywords]) -> DemoResult:
    """Copy the demo to `folder`, by default ./edgekit-demo, then compile and evaluate it without a board.

    `config` stands in for the demo's own settings.
    """
    given = Demo.of(folder=folder, **keywords)
    home = given.folder
    _unpack(asset("calib/demo"), home)
    config = given.config or home / FILE_NAME
    shared: dict[str, Any] = {**keywords, "config": config}
    built = compile(home / _MODEL, home / "calib", home / _BUNDLE, **shared)
    verified = verify(built.bundle, config=config) if built.compiled else None
    if verified and not verified.ok:
        return DemoResult(False, home, built, verified, None)
    scored = eval(built.bundle, data=home / "test", on="emulator" if built.compiled else "sim", **shared)
    return DemoResult(scored.ok, home, built, verified, scored)


def _unpack(source: Path, home: Path) -> None:
    """Copy the files that are missing. Those of an earlier run stay as the user left them."""
    names = [_BUNDLE, *sorted(path.name for path in source.iterdir())]
    taken = [name for name in names if os.path.lexists(home / name)]
    if taken and not _holds_the_demo(source, home):
        raise InputError(f"{home / taken[0]} exists, and is not the demo's.", _ELSEWHERE)
    try:
        # The model goes first, so that a copy that was interrupted is known as the demo.
        for path in (source / _MODEL, *source.rglob("*.*")):
            if not os.path.lexists(copy := home / path.relative_to(source)):
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, copy)
    except OSError as error:
        raise InputError(f"Cannot write the demo to {home}: {error.strerror}.", _ELSEWHERE) from error


def _holds_the_demo(source: Path, home: Path) -> bool:
    """False too once its settings name another model: the bundle there is then the user's."""
    model, settings = home / _MODEL, home / FILE_NAME
    if not model.is_file() or model.read_bytes() != (source / _MODEL).read_bytes():
        return False
    return not settings.exists() or load_recipe(settings).model == model
