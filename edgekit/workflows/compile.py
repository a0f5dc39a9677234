"""From a float model and frames to a verified bundle."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal

from edgekit.recipe import Method, PathLike, Resize, load_recipe, override, required
from edgekit.report.results.compile import CompileResult
from edgekit.staging import staged
from edgekit.workflows.building import build
from edgekit.workflows.origin import Model, Origin

__all__ = ["CompileResult", "compile"]


def compile(
    model: "Model | None" = None,
    calib: PathLike | None = None,
    output: PathLike | None = None,
    *,
    method: Method | None = None,
    sdk: str | None = None,
    shape: Mapping[str, Sequence[int]] | None = None,
    weights: PathLike | None = None,
    example_inputs: object = None,
    mean: Sequence[float] | float | None = None,
    std: Sequence[float] | float | None = None,
    bgr: bool | None = None,
    resize: Resize | None = None,
    bits: Literal[8, 16] | None = None,
    max_16bit: float | None = None,
    layer_16bit: Sequence[str] | None = None,
    skip_rewrite: Sequence[str] | None = None,
    approximate: Sequence[str] | None = None,
    keep_on_arm: Sequence[str] | None = None,
    cut: Sequence[str] | None = None,
    argmax: bool | None = None,
    meta_arch_type: int | None = None,
    prototxt: PathLike | None = None,
    min_offload: float | None = None,
    toolchain: PathLike | None = None,
    toolchain_python: PathLike | None = None,
    timeout: float | None = None,
    config: PathLike | None = None,
) -> CompileResult:
    """Quantize `model` on the frames in `calib`, compile it if TI's tools are there, and write a bundle.

    What is not given comes from `config`, by default the current folder's edgekit.toml.
    """
    recipe = override(load_recipe(config), calib=calib, bundle=output)
    recipe = replace(
        recipe,
        preprocess=override(recipe.preprocess, mean=mean, std=std, bgr=bgr, resize=resize),
        compile=override(
            recipe.compile,
            method=method,
            sdk=sdk,
            shape=shape,
            bits=bits,
            max_16bit=max_16bit,
            layer_16bit=layer_16bit,
            skip_rewrite=skip_rewrite,
            approximate=approximate,
            keep_on_arm=keep_on_arm,
            cut=cut,
            argmax=argmax,
            meta_arch_type=meta_arch_type,
            prototxt=prototxt,
            min_offload=min_offload,
            toolchain=toolchain,
            toolchain_python=toolchain_python,
            timeout=timeout,
        ),
    )
    origin = Origin.of(recipe, model, weights, example_inputs)
    data = required(recipe.calib, "calibration data", "--calib DATA", "calib")
    destination = required(recipe.bundle, "folder for the bundle", "-o BUNDLE", "bundle")
    with staged(destination, keep=(*origin.files, data, *filter(None, [recipe.compile.prototxt]))) as folder:
        return replace(build(recipe, origin, data, folder), bundle=destination)
