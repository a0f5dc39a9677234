import shlex

from rich.console import Console
from rich.filesize import decimal

from edgekit.bundle import INFER
from edgekit.report.results.pack import PackResult
from edgekit.report.terminal import labelled


def render(result: PackResult, console: Console) -> None:
    labelled(console, "Packed", "bold green", f"{result.bundle} into {result.archive}")
    console.print(f"{len(result.files)} files, {decimal(result.bytes)}, SHA-256 {result.sha256}")
    script = shlex.quote(f"{'./' * result.folder.startswith('-')}{result.folder}/{INFER}")
    command = f"python3 {script} INPUT{' --cpu' * result.cpu}"
    labelled(console, "Next:", "bold", f"unpack it on the board, and run `{command}`.")
