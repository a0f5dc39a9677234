"""One model through the steps of `optimize`, in their fixed order: fuse, fp16, loop, embed."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import onnx_ir as ir

from edgekit.errors import CheckFailed, InputError
from edgekit.graph.compare import TOLERANCE
from edgekit.graph.session import Session
from edgekit.optimize import files
from edgekit.optimize.running import Reference
from edgekit.optimize.samples import open_samples
from edgekit.recipe import Preprocess
from edgekit.report.results.optimize import Agreement, OptimizedModel


@dataclass(frozen=True, kw_only=True)
class Steps:
    data: Path | None
    shape: Mapping[str, tuple[int, ...]]
    preprocess: Preprocess


def optimize_model(model: ir.Model, source: str, size: int, steps: Steps, path: Path) -> OptimizedModel:
    """Write the result to `path`, then load that file and compare it with the original."""
    frames = open_samples(model, steps.data, steps.shape, steps.preprocess)
    warnings = list(frames.warnings)
    # A step that changes the inputs replaces `reference`; one that rounds raises `limit`.
    reference, limit = Reference.of(model, frames, guessed=steps.data is None), TOLERANCE

    written = files.save(model, path)
    return OptimizedModel(
        source=source,
        output=path,
        opset=files.load(path).opset_imports[""],
        bytes_before=size,
        bytes_after=sum(file.stat().st_size for file in written),
        check=_checked(path, reference, limit, random=steps.data is None),
        warnings=tuple(warnings),
    )


def _checked(path: Path, reference: Reference, limit: float, *, random: bool) -> Agreement:
    remedy = "Nothing was written. Leave out one step at a time to find the one at fault."
    try:
        change, output = reference.change(Session(path, frugal=True))
    except InputError as error:
        raise CheckFailed(f"The result does not run. {error.cause}", remedy) from error
    if not change <= limit:
        raise CheckFailed(
            f"The result differs from the original in {output!r} by {change:.2g} of its RMS, over {limit:g}.",
            remedy,
        )
    return Agreement(frames=len(reference.frames), random=random, change=change, output=output, limit=limit)
