"""From a model, or a folder of them, to checked copies for the Arm cores or a GPU host."""

from dataclasses import replace
from pathlib import Path
from typing import Unpack

from edgekit.bundle.atomic import require_own, staged_file
from edgekit.commands import Optimize
from edgekit.errors import InputError
from edgekit.frontend.onnx_file import parse
from edgekit.frontend.pytorch import is_pytorch
from edgekit.frontend.source import Model, ModelSource
from edgekit.keywords import OptimizeKeywords
from edgekit.optimizer import PRODUCER, OptimizeResult, Steps, files, optimize_model
from edgekit.optimizer.folder import optimize_folder
from edgekit.optimizer.fp16 import Fp16Request
from edgekit.optimizer.wrapping import Wrapping
from edgekit.options import PathLike
from edgekit.progress import stage


def optimize(
    model: "Model | None" = None, *, output: PathLike, **keywords: Unpack[OptimizeKeywords]
) -> OptimizeResult:
    """Write `model` to `output` after the steps that are asked for, if it still gives the same results.

    `model` is ONNX, PyTorch, or a folder of ONNX models and other files. It is never changed.
    """
    given = Optimize.of(model=model, output=output, **keywords)
    fp16 = Fp16Request(
        block_ops=given.block_ops,
        block_nodes=given.block_nodes,
        half_io=given.fp16_io,
        tolerance=given.tolerance,
    )
    steps = Steps(
        fuse=given.fuse,
        opset=given.opset,
        fp16=fp16.checked(asked=given.fp16, has_data=given.data is not None),
        wrapping=Wrapping(states=given.loop, timestep=given.timestep, embeds=given.embed_preprocessing),
        data=given.data,
        shape=given.recipe.compile.shape,
        preprocess=given.recipe.preprocess,
    )
    source, destination = ModelSource.of(given), given.output
    if given.opset is not None and not is_pytorch(source.model):
        raise InputError(
            f"--opset is for exporting from PyTorch, and {source.name} is ONNX.", "Leave it out."
        )
    if isinstance(source.model, Path) and source.model.is_dir():
        result = optimize_folder(source.model, steps, destination)
    else:
        result = _optimize_file(source, steps, destination, overwrite=given.overwrite)
    if given.fuse or given.fp16 or steps.wrapping or is_pytorch(source.model):
        return result
    idle = "Nothing was optimized: name a step with --fuse, --fp16, --loop or --embed-preprocessing."
    return replace(result, notes=(*result.notes, idle))


def _optimize_file(
    source: ModelSource, steps: Steps, destination: Path, *, overwrite: bool
) -> OptimizeResult:
    if destination.suffix.lower() != ".onnx":
        raise InputError(
            f"One model becomes one file, and {destination} does not end in .onnx.", "Give -o OUT.onnx."
        )
    onnx_file = source.model if isinstance(source.model, Path) and not is_pytorch(source.model) else None
    own_files = files.files_of(onnx_file) if onnx_file else set()
    keep = [*source.files, *own_files, *filter(None, [steps.data])]
    with (
        staged_file(destination, keep, files.side_file(destination)) as path,
        stage(f"Optimizing {source.name}"),
    ):
        if not overwrite:
            require_own(destination, _is_optimized, "an optimized model")
            require_own(files.side_file(destination), lambda _: _is_optimized(destination), "a side file")
        model, notes = source.load(steps.shape, read_onnx=files.load, opset=steps.opset)
        size = sum(file.stat().st_size for file in own_files) or files.weight_bytes(model)
        done = optimize_model(model, source.name, size, steps, path)
    models = (replace(done, output=destination),)
    return OptimizeResult(output=destination, models=models, copied=(), notes=tuple(notes))


def _is_optimized(path: Path) -> bool:
    try:
        model = parse(path)
    except InputError:
        return False
    return (
        model.producer_name == PRODUCER and model.graph.name != "subgraph"
    )  # as a bundle's sim.onnx is named
