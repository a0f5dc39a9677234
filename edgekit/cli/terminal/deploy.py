"""What `deploy` and `pack` print."""

import shlex

from rich.filesize import decimal

from edgekit.bundle import INFER
from edgekit.cli.terminal import GOOD, Screen
from edgekit.workflows.deploy import DeployResult
from edgekit.workflows.pack import PackResult


def show_deploy(result: DeployResult, screen: Screen) -> None:
    screen.warnings(result.warnings)
    sent, place = (
        decimal(result.sent_bytes) if result.sent_bytes else "nothing",
        f"{result.board}:{result.folder}",
    )
    screen.line(
        f"{result.files} files, {decimal(result.bytes)}; sent {sent}. Their hashes match on the board."
    )
    if result.command:
        screen.line(f"To run it on an input of your own, on the board:\n  {result.command}")
    if result.rolled_back:
        restart = "restart whatever uses the model. Another --rollback undoes this one."
        screen.end("Rolled back", GOOD, f"{place} to an earlier deploy of {result.bundle}.", restart)
        return
    where = "sim.onnx on the board's Arm cores, without the accelerator" if result.cpu else "it on the board"
    plain = "give that folder to TI's apps as their model_path. `eval` needs a bundle from edgekit."
    screen.end(
        "Deployed",
        GOOD,
        f"{result.bundle} to {place}.",
        plain if result.plain else f"`edgekit eval` measures {where}.",
    )


def show_pack(result: PackResult, screen: Screen) -> None:
    screen.line(f"{len(result.files)} files, {decimal(result.bytes)}, SHA-256 {result.sha256}")
    script = shlex.quote(f"{'./' * result.folder.startswith('-')}{result.folder}/{INFER}")
    run = f"unpack it on the board, and run `python3 {script} INPUT{' --cpu' * result.cpu}`."
    screen.end("Packed", GOOD, f"{result.bundle} into {result.archive}.", run)
