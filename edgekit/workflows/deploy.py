"""Check a bundle and copy it to a board."""

import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

from edgekit.boards import Deployment, deployed_name, record_deployment, resolve_board
from edgekit.boards.remote_folder import folder_name
from edgekit.boards.upload import FileSet, Upload, writable_folder
from edgekit.bundle import INFER, MANIFEST, Bundle
from edgekit.bundle.sources import require_current
from edgekit.commands import Deploy
from edgekit.errors import CheckFailed, InputError
from edgekit.keywords import DeployKeywords
from edgekit.options import PathLike
from edgekit.recipe import BoardSettings, required
from edgekit.tidl.artifacts import faults_of
from edgekit.workflows.verify import verify


@dataclass(frozen=True, kw_only=True)
class DeployResult:
    bundle: Path  # after a rollback, where the restored one came from
    board: str
    folder: str  # on the board: absolute, or relative to the login's home
    cpu: bool = False
    plain: bool = False  # in the layout of TI's zoo, without a manifest
    rolled_back: bool = False
    files: int
    bytes: int
    sent_bytes: int = 0
    command: str | None = None  # runs the model, on the board
    warnings: tuple[str, ...] = ()


def deploy(bundle: PathLike | None = None, **keywords: Unpack[DeployKeywords]) -> DeployResult:
    """Verify `bundle`, send the board the files that it lacks, check their hashes and swap them in whole."""
    given = Deploy.of(bundle=bundle, **keywords)
    recipe, name, cpu, trust = given.recipe, given.name, given.cpu, given.accept_host_key
    board = next(iter(recipe.boards)) if given.board is None and len(recipe.boards) == 1 else given.board
    if name is not None and name != folder_name(name):
        raise InputError(f"--name is {name!r}.", "Give a folder's name, without a slash or a leading dot.")
    if given.rollback and name is not None:
        board = required(board, "board", "--board", "[boards.NAME]")
        return _roll_back(board, resolve_board(board, recipe), name, trust)

    path = given.bundle_path
    ours = Bundle.open(path) if cpu or not path.is_dir() or (path / MANIFEST).exists() else None
    board = required(board, "board", "--board", "[boards.NAME]")
    settings = resolve_board(board, recipe)
    folder = folder_name(name or (deployed_name(ours) if ours else path.resolve().name))
    if given.rollback:
        return _roll_back(board, settings, folder, trust)

    if not given.allow_stale:
        require_current(path)
    files = _checked(path, ours, cpu, given.config)
    upload = Upload(files, settings, folder, cpu, replace_other=name is not None)
    placed = upload.run(accept_host_key=trust)
    warnings = [*upload.warnings, *(_record(ours, Deployment(board, cpu, folder)) if ours else ())]
    return DeployResult(
        bundle=path,
        board=board,
        folder=placed,
        cpu=cpu,
        plain=ours is None,
        files=len(files.hashes),
        bytes=sum(map(files.size, files.hashes)),
        sent_bytes=upload.sent_bytes,
        command=_infer_command(settings, placed, cpu) if ours and INFER in files.hashes else None,
        warnings=tuple(warnings),
    )


def _checked(path: Path, ours: Bundle | None, cpu: bool, config: PathLike | None) -> FileSet:
    if ours and not ours.manifest.compiled:
        for fault in () if ours.manifest.accepted else faults_of(ours.manifest.checks):
            raise CheckFailed(
                f"{path} fails verification: {fault.message}", f"Nothing was copied. {fault.remedy}"
            )
        return FileSet.of_bundle(ours, cpu=cpu)
    verdict = verify(path, config=config)
    if ours is None and any(fault.code == "no-artifacts" for fault in verdict.faults):
        raise InputError(
            f"{path} is not a bundle: it has neither a {MANIFEST} nor TIDL's artifacts.",
            "Name a folder that `edgekit compile` wrote, or a model from TI's zoo.",
        )
    if not verdict.ok:
        raise CheckFailed(
            f"{path} fails verification: {' '.join(fault.message for fault in verdict.faults)}",
            f"Nothing was copied. {verdict.faults[0].remedy}",
        )
    return FileSet.of_bundle(ours, cpu=cpu) if ours else FileSet.of_folder(path, verdict.sdk)


def _roll_back(board: str, settings: BoardSettings, name: str, accept_host_key: bool) -> DeployResult:
    with writable_folder(name, settings, accept_host_key=accept_host_key) as remote, remote.locked():
        label = remote.roll_back()
        sizes = [file.size for file in remote.survey(label.hashes).values()]
    return DeployResult(
        bundle=Path(label.origin or name),
        board=board,
        folder=remote.folder,
        rolled_back=True,
        plain=MANIFEST not in label.hashes,
        files=len(sizes),
        bytes=sum(sizes),
    )


def _record(bundle: Bundle, deployment: Deployment) -> list[str]:
    try:
        record_deployment(bundle, deployment)
    except (OSError, InputError) as error:
        reason = getattr(error.__cause__ or error, "strerror", error)
        return [f"Cannot note the board in {bundle.path}: {reason}. Give `eval` --board and --name."]
    return []


def _infer_command(board: BoardSettings, folder: str, cpu: bool) -> str:
    script = ("" if folder.startswith("/") else "~/") + shlex.quote(f"{folder}/{INFER}")
    sudo = "sudo " if board.sudo and not cpu else ""
    return f"{sudo}{shlex.quote(board.python)} {script} INPUT{' --cpu' if cpu else ''}"
