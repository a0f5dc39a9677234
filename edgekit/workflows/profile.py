"""How long models take, and where the time goes."""

from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Unpack

from edgekit.boards import resolve_board
from edgekit.commands import Profile
from edgekit.errors import CheckFailed, InputError
from edgekit.keywords import ProfileKeywords
from edgekit.options import PathLike, override
from edgekit.profiling import ProfileResult, profile_model
from edgekit.profiling.gemm import SIZES, TYPES, parse_sizes, parse_types, time_gemm
from edgekit.profiling.machine import open_machine, setups_on
from edgekit.profiling.subjects import Subject, names_of, open_bundle, open_file
from edgekit.recipe import Recipe, required
from edgekit.report import require_writable
from edgekit.report.profile import write_profile
from edgekit.tidl.artifacts.verification import verify_folder

__all__ = ["ProfileResult", "profile"]


def profile(*models: PathLike, **keywords: Unpack[ProfileKeywords]) -> ProfileResult:
    """Time each of `models`, ONNX files or bundles, on each `provider`: whole, by operator type and by node.

    On a `board`, a bundle runs on the accelerator unless `cpu` is set, and an ONNX file on the Arm cores.
    `gemm` times one matrix product over `sizes` and `types`. `csv`, `xlsx` and `html` name files to write.
    """
    given = Profile.of(models=models, **keywords)
    recipe, settings, board, gemm = given.recipe, given.recipe.profile, given.board, given.gemm
    if given.cpu and board is None:
        raise InputError("--cpu means a board's Arm cores.", "Name one with --board, or leave --cpu out.")
    if (given.sizes or given.types) and not gemm:
        raise InputError("--sizes and --types belong to --gemm.", "Add --gemm, or size inputs with --shape.")
    sweep = (
        list(product(parse_types(given.types or list(TYPES)), parse_sizes(given.sizes or SIZES)))
        if gemm
        else []
    )
    files, paths = (
        _files_to_write(given.overwrite, csv=given.csv, xlsx=given.xlsx, html=given.html),
        given.models,
    )
    if not paths and not gemm:
        paths = (required((recipe.bundle if board else None) or recipe.model, "model", "MODEL", "model"),)
    subjects = _subjects(paths, recipe, given.data, on_board=board is not None, cpu=given.cpu)
    if unknown := set(given.overrides.get("shape", ())).difference(
        *(subject.frames[0] for subject in subjects if not subject.bundle)
    ):
        raise InputError(f"No ONNX file here has an input named {min(unknown)!r}.", "Check --shape.")
    target = None if board is None else override(resolve_board(board, recipe), timeout=given.timeout)
    counts = settings.runs, settings.warmup
    with (
        open_machine(target, accept_host_key=given.accept_host_key) as machine,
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


def _files_to_write(overwrite: bool, **given: Path | None) -> dict[str, Path]:
    files = {kind: path for kind, path in given.items() if path is not None}
    if len({path.resolve() for path in files.values()}) < len(files):
        raise InputError("Two of --csv, --xlsx and --html name the same file.", "Give each its own.")
    for kind, path in files.items():
        require_writable(path, kind, overwrite=overwrite)
    return files


def _subjects(
    paths: Sequence[Path], recipe: Recipe, source: Path | None, *, on_board: bool, cpu: bool
) -> list[Subject]:
    """All are opened before any is timed, so that a slip in the last costs no waiting."""
    subjects = []
    for name, path in zip(names_of(paths), paths, strict=True):
        if not path.is_dir():
            subjects.append(open_file(name, path, source, recipe.compile.shape, recipe.preprocess))
            continue
        subjects.append(open_bundle(name, path, source, on_board=on_board, cpu=cpu))
        if on_board and not cpu and (faults := verify_folder(path)[1].faults):
            raise CheckFailed(f"{path} fails verification: {faults[0].message}", faults[0].remedy)
    return subjects
