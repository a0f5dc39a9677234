"""How long models take, and where the time goes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path

from edgekit.boards import resolve_board
from edgekit.errors import CheckFailed, InputError
from edgekit.profiling import ProfileResult, profile_model
from edgekit.profiling.gemm import SIZES, TYPES, parse_sizes, parse_types, time_gemm
from edgekit.profiling.machine import open_machine, setups_on
from edgekit.profiling.subjects import Subject, names_of, open_bundle, open_file
from edgekit.recipe import (
    Interpolation,
    Optimization,
    PadPosition,
    PathLike,
    Recipe,
    Resize,
    load_recipe,
    override,
    required,
)
from edgekit.report import require_writable
from edgekit.report.profile import write_profile
from edgekit.tidl.artifacts.verification import verify_folder

__all__ = ["ProfileResult", "profile"]


def profile(
    *models: PathLike,
    data: PathLike | None = None,
    shape: Mapping[str, Sequence[int]] | None = None,
    board: str | None = None,
    cpu: bool = False,
    runs: int | None = None,
    warmup: int | None = None,
    threads: int | None = None,
    provider: Sequence[str] | None = None,
    provider_options: Mapping[str, object] | None = None,
    custom_ops: Sequence[PathLike] | PathLike | None = None,
    optimization: Optimization | None = None,
    gemm: bool = False,
    sizes: Sequence[str | int] | None = None,
    types: Sequence[str] | None = None,
    csv: PathLike | None = None,
    xlsx: PathLike | None = None,
    html: PathLike | None = None,
    timeout: float | None = None,
    accept_host_key: bool = False,
    mean: Sequence[float] | float | None = None,
    std: Sequence[float] | float | None = None,
    bgr: bool | None = None,
    resize: Resize | None = None,
    interpolation: Interpolation | None = None,
    pad_color: Sequence[int] | int | None = None,
    pad_position: PadPosition | None = None,
    crop_share: float | None = None,
    config: PathLike | None = None,
) -> ProfileResult:
    """Time each of `models`, ONNX files or bundles, on each `provider`: whole, by operator type and by node.

    On a `board`, a bundle runs on the accelerator unless `cpu` is set, and an ONNX file on the Arm cores.
    `gemm` times one matrix product over `sizes` and `types`. `csv`, `xlsx` and `html` name files to write.
    """
    recipe = load_recipe(config)
    settings = override(
        recipe.profile,
        runs=runs,
        warmup=warmup,
        threads=threads,
        provider=provider,
        provider_options=provider_options or None,
        custom_ops=custom_ops or None,
        optimization=optimization,
    )
    preprocess = override(
        recipe.preprocess,
        mean=mean,
        std=std,
        bgr=bgr,
        resize=resize,
        interpolation=interpolation,
        pad_color=pad_color,
        pad_position=pad_position,
        crop_share=crop_share,
    )
    recipe = replace(recipe, preprocess=preprocess, compile=override(recipe.compile, shape=shape))
    if cpu and board is None:
        raise InputError("--cpu means a board's Arm cores.", "Name one with --board, or leave --cpu out.")
    if (sizes or types) and not gemm:
        raise InputError("--sizes and --types belong to --gemm.", "Add --gemm, or size inputs with --shape.")
    sweep = list(product(parse_types(types or list(TYPES)), parse_sizes(sizes or SIZES))) if gemm else []
    files = _files_to_write(csv=csv, xlsx=xlsx, html=html)
    if not models and not gemm:
        models = (required((recipe.bundle if board else None) or recipe.model, "model", "MODEL", "model"),)
    subjects = _subjects(models, recipe, data, on_board=board is not None, cpu=cpu)
    if unknown := set(shape or ()).difference(
        *(subject.frames[0] for subject in subjects if not subject.bundle)
    ):
        raise InputError(f"No ONNX file here has an input named {min(unknown)!r}.", "Check --shape.")
    target = None if board is None else override(resolve_board(board, recipe), timeout=timeout)
    counts = settings.runs, settings.warmup
    with (
        open_machine(target, accept_host_key=accept_host_key) as machine,
        setups_on(machine, settings) as setups,
    ):
        result = ProfileResult(
            machine=machine.host.name,
            onnxruntime=machine.version,
            runs=settings.runs,
            warmup=settings.warmup,
            threads=settings.threads,
            models=tuple(
                profile_model(machine, subject, setup, *counts)
                for subject in subjects
                for setup in (setups if subject.model else setups[:1])  # TIDL is the provider
            ),
            gemm=tuple(time_gemm(machine, setup, *case, *counts) for setup in setups for case in sweep),
            files=tuple(files.values()),
        )
    for kind, path in files.items():
        write_profile(result, path, kind)
    return result


def _files_to_write(**given: PathLike | None) -> dict[str, Path]:
    files = {kind: Path(path).expanduser() for kind, path in given.items() if path is not None}
    if len({path.resolve() for path in files.values()}) < len(files):
        raise InputError("Two of --csv, --xlsx and --html name the same file.", "Give each its own.")
    for kind, path in files.items():
        require_writable(path, kind)
    return files


def _subjects(
    models: Sequence[PathLike], recipe: Recipe, data: PathLike | None, *, on_board: bool, cpu: bool
) -> list[Subject]:
    """All are opened before any is timed, so that a slip in the last costs no waiting."""
    paths, subjects = [Path(model).expanduser() for model in models], []
    source = None if data is None else Path(data).expanduser()
    for name, path in zip(names_of(paths), paths, strict=True):
        if not path.is_dir():
            subjects.append(open_file(name, path, source, recipe.compile.shape, recipe.preprocess))
            continue
        subjects.append(open_bundle(name, path, source, on_board=on_board, cpu=cpu))
        if on_board and not cpu and (faults := verify_folder(path)[1].faults):
            raise CheckFailed(f"{path} fails verification: {faults[0].message}", faults[0].remedy)
    return subjects
