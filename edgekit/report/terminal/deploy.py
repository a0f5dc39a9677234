from rich.console import Console
from rich.filesize import decimal

from edgekit.report.results.deploy import DeployResult
from edgekit.report.terminal import labelled, show_warnings


def render(result: DeployResult, console: Console) -> None:
    show_warnings(console, result.warnings)
    labelled(console, "Deployed", "bold green", f"{result.bundle} to {result.board}:{result.folder}")
    console.print(f"{result.files} files, {decimal(result.bytes)}; their hashes match on the board.")
    where = "sim.onnx on the board's Arm cores, without the accelerator" if result.cpu else "it on the board"
    labelled(console, "Next:", "bold", f"`edgekit eval` measures {where}.")
