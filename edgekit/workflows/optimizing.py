"""One model through the steps of `optimize`, in their fixed order: fuse, fp16, loop, embed."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import onnx_ir as ir

from edgekit.errors import CheckFailed, InputError
from edgekit.graph.compare import TOLERANCE
from edgekit.graph.session import Session
from edgekit.optimize import files
from edgekit.optimize.loop_check import LIMIT
from edgekit.optimize.running import Reference, session_of
from edgekit.optimize.samples import open_samples
from edgekit.recipe import Preprocess
from edgekit.report.results.optimize import Agreement, OptimizedModel
from edgekit.workflows.optimize_wrapping import Wrapping


@dataclass(frozen=True, kw_only=True)
class Steps:
    data: Path | None
    shape: Mapping[str, tuple[int, ...]]
    preprocess: Preprocess
    wrapping: Wrapping


def optimize_model(model: ir.Model, source: str, size: int, steps: Steps, path: Path) -> OptimizedModel:
    """Write the result to `path`, then load that file and compare it with the original."""
    frames = open_samples(model, steps.data, steps.shape, steps.preprocess)
    warnings = list(frames.warnings)
    # A step that changes the inputs replaces `reference`; one that rounds raises `limit`.
    reference, limit = Reference.of(model, frames, guessed=steps.data is None), TOLERANCE
    model = steps.wrapping.prepared(model, steps.shape, steps.preprocess)

    random, wrapped = steps.data is None, None
    if steps.wrapping:  # its inputs are about to change, so this is the last chance to compare
        check = _checked(lambda: session_of(model), reference, limit, random=random)
        wrapped = steps.wrapping.apply(model, steps.shape, steps.preprocess, reference, frames.paths)
        warnings += wrapped.warnings

    written = files.save(model, path)
    if wrapped:
        _checked(
            lambda: Session(path, frugal=True, library=wrapped.library),
            wrapped.reference,
            LIMIT,
            random=random,
        )
    else:
        check = _checked(lambda: Session(path, frugal=True), reference, limit, random=random)
    return OptimizedModel(
        source=source,
        output=path,
        opset=files.load(path).opset_imports[""],
        bytes_before=size,
        bytes_after=sum(file.stat().st_size for file in written),
        check=check,
        loop=wrapped.loop if wrapped else None,
        embedded=wrapped.embedded if wrapped else None,
        warnings=tuple(warnings),
    )


def _checked(load: Callable[[], Session], reference: Reference, limit: float, *, random: bool) -> Agreement:
    remedy = "Nothing was written. Leave out one step at a time to find the one at fault."
    try:
        change, output = reference.change(load())
    except InputError as error:
        raise CheckFailed(f"The result does not run. {error.cause}", remedy) from error
    if not change <= limit:
        raise CheckFailed(
            f"The result differs from the original in {output!r} by {change:.2g} of its RMS, over {limit:g}.",
            remedy,
        )
    return Agreement(frames=len(reference.frames), random=random, change=change, output=output, limit=limit)
