"""Small random graphs that hold edgekit's predictions against TI's tools."""

from dataclasses import dataclass, replace
from pathlib import Path

from edgekit.bundle import MODEL, Bundle
from edgekit.compiler import build
from edgekit.compiler.preparation import NothingOffloaded
from edgekit.compiler.stages import Job
from edgekit.conformance.cases import Case
from edgekit.errors import EdgekitError
from edgekit.frontend.onnx_file import load_model
from edgekit.frontend.source import ModelSource
from edgekit.graph.session import largest_change
from edgekit.options import override
from edgekit.recipe import load_recipe
from edgekit.runners.tidl import on_emulator
from edgekit.tensors import Feed
from edgekit.tidl.artifacts import RUINED
from edgekit.tidl.offload.fusion import fusion_of
from edgekit.toolchain import Toolchain

_SECONDS = 60.0
_OF_THE_RMS = 0.02  # fusions on the Arm may tip a rounding; a wrong node changes everything


@dataclass(frozen=True)
class Failure:
    code: str
    message: str


def trial(case: Case, folder: Path, tools: Toolchain, sdk: str) -> Failure | None:
    """Leaves the case and its bundle in `folder`. NothingOffloaded if there is nothing to compare."""
    recipe = load_recipe(case.write(folder))
    recipe = replace(recipe, compile=override(recipe.compile, sdk=sdk, min_offload=0.0, timeout=_SECONDS))
    assert recipe.calib and recipe.bundle
    recipe.bundle.mkdir()
    try:
        result = build(Job.of(recipe, recipe.bundle, tools), ModelSource(recipe.model), recipe.calib)
    except NothingOffloaded:
        raise
    except EdgekitError as error:
        return Failure("compile-failed", error.cause)
    for done in (done for done in result.rewrites if not done.kept):
        return Failure("rewrite-differs", f"The rewrite {done.rule} changed the results.")
    for check in (check for check in result.checks if check.status != "confirmed" and check.code != RUINED):
        return Failure(check.code or f"{check.name}-unchecked", check.message)
    return _as_an_app(Bundle.open(recipe.bundle), tools, case.frames[0])


def _as_an_app(bundle: Bundle, tools: Toolchain, frame: Feed) -> Failure | None:
    """They leave onnxruntime's optimizations on, which a bundle with Gelu or a norm says it cannot take."""
    if any(map(fusion_of, load_model(bundle.path / MODEL).graph)):
        return None
    runs = []
    try:
        for optimized in (False, True):
            with on_emulator(bundle, tools, optimized=optimized) as session:
                runs.append([session.run(frame).outputs])
    except EdgekitError as error:
        return Failure("apps-differ", f"With onnxruntime's optimizations on: {error.cause}")
    change, output = largest_change(*runs)
    if change <= _OF_THE_RMS:
        return None
    return Failure(
        "apps-differ", f"onnxruntime's optimizations change {output!r} by {change:.2g} of its size."
    )
