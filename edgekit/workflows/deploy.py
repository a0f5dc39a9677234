"""Check a bundle and copy it to a board."""

from pathlib import Path

from edgekit.bundle import Bundle
from edgekit.errors import CheckFailed
from edgekit.recipe import PathLike, load_recipe, required
from edgekit.report.results.deploy import DeployResult
from edgekit.runtime.board import open_slot, resolve_board
from edgekit.runtime.deployments import Deployment, record_deployment
from edgekit.runtime.payload import deployed_files
from edgekit.workflows.verify import verify

__all__ = ["DeployResult", "deploy"]


def deploy(
    bundle: PathLike | None = None,
    *,
    board: str | None = None,
    cpu: bool = False,
    accept_host_key: bool = False,
    config: PathLike | None = None,
) -> DeployResult:
    """Verify `bundle`, copy it to `board`, check its hashes there and swap it in whole.

    `board` is a table in edgekit.toml or an SSH host, and defaults to the file's only board.
    `cpu` prepares a run of sim.onnx on the Arm cores, which needs no compiled bundle.
    `accept_host_key` trusts a board that known_hosts does not list. A changed key is always refused.
    """
    recipe = load_recipe(config)
    path = recipe.bundle if bundle is None else Path(bundle).expanduser()
    opened = Bundle.open(required(path, "bundle", "BUNDLE", "bundle"))
    if board is None and len(recipe.boards) == 1:
        [board] = recipe.boards
    board = required(board, "board", "--board", "[boards.NAME]")

    if opened.manifest.compiled and not (verdict := verify(opened.path, config=config)).ok:
        raise CheckFailed(
            f"{opened.path} fails verification: {' '.join(fault.message for fault in verdict.faults)}",
            "Nothing was copied. Compile again; `edgekit verify` gives the details.",
        )
    files = deployed_files(opened, cpu=cpu)
    with open_slot(opened, resolve_board(board, recipe), accept_host_key=accept_host_key) as slot:
        size = slot.install(opened, files)

    warnings = []
    try:
        record_deployment(opened, Deployment(board, cpu))
    except OSError as error:
        warnings.append(f"Cannot note the board in {opened.path}: {error.strerror}. Give `eval` --board.")
    return DeployResult(
        bundle=opened.path,
        board=board,
        folder=slot.folder,
        cpu=cpu,
        files=len(files),
        bytes=size,
        warnings=tuple(warnings),
    )
