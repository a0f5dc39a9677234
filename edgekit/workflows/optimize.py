"""From a model, or a folder of them, to checked copies for the Arm cores or a GPU host."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from edgekit.recipe import Interpolation, PadPosition, PathLike, Resize, load_recipe, override
from edgekit.report.results.optimize import OptimizeResult
from edgekit.workflows.optimize_files import optimize_file
from edgekit.workflows.optimize_wrapping import Wrapping
from edgekit.workflows.optimizing import Steps
from edgekit.workflows.origin import Model, Origin

__all__ = ["OptimizeResult", "optimize"]


def optimize(
    model: "Model | None" = None,
    *,
    output: PathLike,
    loop: Mapping[str, str] | None = None,
    timestep: str | None = None,
    embed_preprocessing: bool = False,
    data: PathLike | None = None,
    shape: Mapping[str, Sequence[int]] | None = None,
    weights: PathLike | None = None,
    example_inputs: object = None,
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
    origin, destination = Origin.of(recipe, model, weights, example_inputs), Path(output).expanduser()
    return optimize_file(origin, steps, destination)
