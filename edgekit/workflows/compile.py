"""From a float model and frames to a verified bundle."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Literal

from edgekit.boards.sdk import sdk_of_board
from edgekit.bundle import BUG_REPORT
from edgekit.bundle.atomic import staged
from edgekit.bundle.unconfirmed import drop_waiting, set_aside
from edgekit.compiler import build
from edgekit.compiler.result import CompileResult
from edgekit.frontend.source import Model, ModelSource
from edgekit.recipe import (
    Interpolation,
    Method,
    PadPosition,
    PathLike,
    Resize,
    load_recipe,
    override,
    required,
)
from edgekit.targets import find_sdk
from edgekit.toolchain import find_toolchain

__all__ = ["CompileResult", "compile"]


def compile(
    model: "Model | None" = None,
    calib: PathLike | None = None,
    output: PathLike | None = None,
    *,
    method: Method | None = None,
    sdk: str | None = None,
    board: str | None = None,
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
    tidl_options: Mapping[str, object] | None = None,
    toolchain: PathLike | None = None,
    toolchain_python: PathLike | None = None,
    timeout: float | None = None,
    accept_host_key: bool = False,
    config: PathLike | None = None,
) -> CompileResult:
    """Quantize `model` on the frames in `calib`, compile it if TI's tools are there, and write a bundle.

    What is not given comes from `config`, by default the current folder's edgekit.toml.
    If TI's tools do not do what edgekit predicted, `ok` is false and the bundle waits for `accept`.
    """
    recipe = override(load_recipe(config), calib=calib, bundle=output)
    if board is not None:
        flag = sdk and override(recipe.compile, sdk=sdk).sdk
        sdk = sdk_of_board(board, recipe, flag, accept_host_key=accept_host_key)
    recipe = replace(
        recipe,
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
            tidl_options={**recipe.compile.tidl_options, **(tidl_options or {})},
            toolchain=toolchain,
            toolchain_python=toolchain_python,
            timeout=timeout,
        ),
    )
    origin = ModelSource.of(recipe, model, weights, example_inputs)
    data = required(recipe.calib, "calibration data", "--calib DATA", "calib")
    destination = required(recipe.bundle, "folder for the bundle", "-o BUNDLE", "bundle")
    settings = recipe.compile
    keep = (*origin.files, data, *filter(None, [settings.prototxt]))
    with staged(destination, keep) as folder:
        target = find_sdk(settings.sdk)
        found = find_toolchain(
            settings.toolchain, settings.toolchain_python, target, accept_host_key=accept_host_key
        )
        with found or nullcontext() as tools:
            result = build(recipe, origin, data, folder, tools)
        if not result.ok:
            held = set_aside(folder, destination, keep)
            return replace(result, bundle=held, bug_report=held / BUG_REPORT)
    drop_waiting(destination, keep)
    return replace(result, bundle=destination)
