"""What `deploy` and `pack` print."""

import shlex

from rich.console import Console
from rich.filesize import decimal

from edgekit.bundle import INFER
from edgekit.cli.terminal import labelled, show_warnings
from edgekit.workflows.deploy import DeployResult
from edgekit.workflows.pack import PackResult


def show_deploy(result: DeployResult, console: Console) -> None:
    show_warnings(console, result.warnings)
    place = f"{result.board}:{result.folder}"
    if result.rolled_back:
        labelled(console, "Rolled back", "bold green", f"{place} to an earlier deploy of {result.bundle}")
    else:
        labelled(console, "Deployed", "bold green", f"{result.bundle} to {place}")
    sent = decimal(result.sent_bytes) if result.sent_bytes else "nothing"
    console.print(
        f"{result.files} files, {decimal(result.bytes)}; sent {sent}. Their hashes match on the board."
    )
    if result.command:
        console.print(f"To run it on an input of your own, on the board:\n  {result.command}")
    labelled(console, "Next:", "bold", _next(result))


def _next(result: DeployResult) -> str:
    if result.rolled_back:
        return "Restart whatever uses the model. Another --rollback undoes this one."
    if result.plain:
        return "Give that folder to TI's apps as their model_path. `eval` needs a bundle from edgekit."
    where = "sim.onnx on the board's Arm cores, without the accelerator" if result.cpu else "it on the board"
    return f"`edgekit eval` measures {where}."


def show_pack(result: PackResult, console: Console) -> None:
    labelled(console, "Packed", "bold green", f"{result.bundle} into {result.archive}")
    console.print(f"{len(result.files)} files, {decimal(result.bytes)}, SHA-256 {result.sha256}")
    script = shlex.quote(f"{'./' * result.folder.startswith('-')}{result.folder}/{INFER}")
    command = f"python3 {script} INPUT{' --cpu' * result.cpu}"
    labelled(console, "Next:", "bold", f"unpack it on the board, and run `{command}`.")
