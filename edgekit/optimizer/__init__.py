"""Preparing a model for hosts other than the accelerator, in a fixed order: fuse, fp16, loop, embed."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import onnx_ir as ir

from edgekit.errors import CheckFailed, InputError
from edgekit.graph.session import TOLERANCE, Session
from edgekit.optimizer import files
from edgekit.optimizer.embedding import Embedded
from edgekit.optimizer.fp16 import MOST_CHANGE, Fp16Request, Halved, halve
from edgekit.optimizer.fusion import Fused, fuse
from edgekit.optimizer.loop import LIMIT, Looped
from edgekit.optimizer.running import Reference, session_of, unseeded
from edgekit.optimizer.samples import open_samples
from edgekit.optimizer.wrapping import Wrapping
from edgekit.recipe import Preprocess

PRODUCER = "edgekit"
_MOST_WEIGHT_LEFT = 0.9  # after fp16, without a warning


@dataclass(frozen=True, kw_only=True)
class Agreement:
    """The written file against the original, in onnxruntime on this machine's CPU."""

    frames: int
    random: bool  # false if the frames are the user's
    change: float  # RMS, as a share of the output's own, on the worst frame
    output: str  # the one that changed most
    limit: float


@dataclass(frozen=True, kw_only=True)
class OptimizedModel:
    source: str
    output: Path
    opset: int  # read back from the file
    bytes_before: int
    bytes_after: int
    fused: Fused | None
    check: Agreement  # of the model inside, if there is a loop or embedded preprocessing
    fp16: Halved | None
    loop: Looped | None
    embedded: Embedded | None
    warnings: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class OptimizeResult:
    output: Path
    models: tuple[OptimizedModel, ...]
    copied: tuple[str, ...]  # a folder's other files
    notes: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Steps:
    fuse: bool
    opset: int | None
    data: Path | None
    shape: Mapping[str, tuple[int, ...]]
    preprocess: Preprocess
    fp16: Fp16Request | None
    wrapping: Wrapping


def optimize_model(model: ir.Model, source: str, size: int, steps: Steps, path: Path) -> OptimizedModel:
    """Write the result to `path`, then load that file and compare it with the original."""
    _require_tensors(model.graph)
    frames = open_samples(model, steps.data, steps.shape, steps.preprocess)
    warnings = list(frames.warnings)
    # A step that changes the inputs replaces `reference`; one that rounds raises `limit`.
    reference, limit = Reference.of(model, frames, guessed=steps.data is None), TOLERANCE
    model = steps.wrapping.prepared(model, steps.shape, steps.preprocess)
    fused = None
    if steps.fuse:  # it adds the random frames itself
        model, fused = fuse(model, reference.frames if steps.data or steps.shape else [])

    halved = None
    if steps.fp16:
        unrolled = steps.wrapping.unrolled(model, reference.frames)
        weights = files.weight_bytes(model)
        model, halved, reference = halve(model, steps.fp16, reference)
        if unrolled:
            warnings += steps.wrapping.drift(model, reference.frames, unrolled)
        if not halved.nodes:
            warnings.append("Nothing became fp16: every node had to stay float32.")
        elif weights and (share := files.weight_bytes(model) / weights) > _MOST_WEIGHT_LEFT:
            warnings.append(f"fp16 saves little here: the weights take {share:.0%} of what they did.")
        limit = max(MOST_CHANGE, 2 * halved.change)  # the CPU rounds elsewhere than the step's judge

    random, wrapped = steps.data is None, None
    if steps.wrapping:  # its inputs are about to change, so this is the last chance to compare
        check = _checked(lambda: session_of(model), reference, limit, random=random)
        wrapped = steps.wrapping.apply(model, steps.shape, steps.preprocess, reference, frames.paths)
        warnings += wrapped.warnings

    model.producer_name, model.producer_version = PRODUCER, None
    written = files.save(model, path)
    opset = _opset(path, steps.opset)
    if wrapped:
        _checked(lambda: _reopened(path, wrapped.library), wrapped.reference, LIMIT, random=random)
    else:
        check = _checked(lambda: _reopened(path), reference, limit, random=random)
    return OptimizedModel(
        source=source,
        output=path,
        opset=opset,
        bytes_before=size,
        bytes_after=sum(file.stat().st_size for file in written),
        check=check,
        fused=fused,
        fp16=halved,
        loop=wrapped.loop if wrapped else None,
        embedded=wrapped.embedded if wrapped else None,
        warnings=tuple(warnings),
    )


def _require_tensors(graph: ir.Graph) -> None:
    for value in graph.outputs:
        if value.type is not None and not isinstance(value.type, ir.TensorType):
            raise InputError(
                f"The output {value.name!r} is no tensor, so edgekit cannot compare it.",
                "Export the model with tensor outputs.",
            )


def _opset(path: Path, wanted: int | None) -> int:
    """Read back, since PyTorch's exporter keeps its own opset when it cannot convert."""
    found = files.load(path).opset_imports[""]
    if wanted not in (None, found):
        raise CheckFailed(
            f"Opset {wanted} was asked for, but the file has opset {found}.",
            f"Nothing was written. Ask for opset {found}, or leave --opset out.",
        )
    return found


def _reopened(path: Path, library: str | None = None) -> Session:
    model = files.load(path)
    return session_of(model, library) if unseeded(model) else Session(path, frugal=True, library=library)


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
