"""From a model, or a folder of them, to checked copies for the Arm cores or a GPU host."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from edgekit.bundle.atomic import staged_file
from edgekit.errors import InputError
from edgekit.frontend.pytorch import is_pytorch
from edgekit.frontend.source import Model, ModelSource
from edgekit.optimizer import OptimizeResult, Steps, files, optimize_model
from edgekit.optimizer.folder import optimize_folder
from edgekit.optimizer.fp16 import Fp16Request
from edgekit.optimizer.wrapping import Wrapping
from edgekit.recipe import Interpolation, PadPosition, PathLike, Resize, load_recipe, override


def optimize(
    model: "Model | None" = None,
    *,
    output: PathLike,
    fuse: bool = False,
    fp16: bool = False,
    tolerance: float | None = None,
    block_ops: Sequence[str] | str = (),
    block_nodes: Sequence[str] | str = (),
    fp16_io: bool = False,
    loop: Mapping[str, str] | None = None,
    timestep: str | None = None,
    embed_preprocessing: bool = False,
    data: PathLike | None = None,
    shape: Mapping[str, Sequence[int]] | None = None,
    weights: PathLike | None = None,
    example_inputs: object = None,
    opset: int | None = None,
    mean: Sequence[float] | float | None = None,
    std: Sequence[float] | float | None = None,
    bgr: bool | None = None,
    resize: Resize | None = None,
    interpolation: Interpolation | None = None,
    pad_color: Sequence[int] | int | None = None,
    pad_position: PadPosition | None = None,
    crop_share: float | None = None,
    config: PathLike | None = None,
) -> OptimizeResult:
    """Write `model` to `output` after the steps that are asked for, if it still gives the same results.

    `model` is ONNX, PyTorch, or a folder of ONNX models and other files. It is never changed.
    """
    recipe = load_recipe(config)
    steps = Steps(
        fuse=fuse,
        opset=opset,
        fp16=Fp16Request(
            block_ops=(block_ops,) if isinstance(block_ops, str) else tuple(block_ops),
            block_nodes=(block_nodes,) if isinstance(block_nodes, str) else tuple(block_nodes),
            half_io=fp16_io,
            tolerance=tolerance,
        ).checked(asked=fp16, has_data=data is not None),
        wrapping=Wrapping(states=dict(loop or {}), timestep=timestep, embeds=embed_preprocessing),
        data=override(recipe.eval, data=data).data if data is not None else None,
        shape=override(recipe.compile, shape=shape).shape,
        preprocess=override(
            recipe.preprocess,
            mean=mean,
            std=std,
            bgr=bgr,
            resize=resize,
            interpolation=interpolation,
            pad_color=pad_color,
            pad_position=pad_position,
            crop_share=crop_share,
        ),
    )
    origin, destination = ModelSource.of(recipe, model, weights, example_inputs), Path(output).expanduser()
    if opset is not None and not is_pytorch(origin.model):
        raise InputError(
            f"--opset is for exporting from PyTorch, and {origin.name} is ONNX.", "Leave it out."
        )
    if isinstance(origin.model, Path) and origin.model.is_dir():
        result = optimize_folder(origin.model, steps, destination)
    else:
        result = optimize_file(origin, steps, destination)
    if fuse or fp16 or steps.wrapping or is_pytorch(origin.model):
        return result
    idle = "Nothing was optimized: name a step with --fuse, --fp16, --loop or --embed-preprocessing."
    return replace(result, notes=(*result.notes, idle))


def optimize_file(origin: ModelSource, steps: Steps, destination: Path) -> OptimizeResult:
    if destination.suffix.lower() != ".onnx":
        raise InputError(
            f"One model becomes one file, and {destination} does not end in .onnx.", "Give -o OUT.onnx."
        )
    onnx_file = origin.model if isinstance(origin.model, Path) and not is_pytorch(origin.model) else None
    sources = files.files_of(onnx_file) if onnx_file else set()
    keep = [*origin.files, *sources, *filter(None, [steps.data])]
    with staged_file(destination, files.side_file(destination), keep) as path:
        model, notes = origin.load(steps.shape, read_onnx=files.load, opset=steps.opset)
        size = sum(file.stat().st_size for file in sources) or files.weight_bytes(model)
        done = optimize_model(model, origin.name, size, steps, path)
    models = (replace(done, output=destination),)
    return OptimizeResult(output=destination, models=models, copied=(), notes=tuple(notes))
