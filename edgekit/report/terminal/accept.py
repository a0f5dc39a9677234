from rich.console import Console

from edgekit.report.results.accept import AcceptResult
from edgekit.report.terminal import labelled
from edgekit.shell import quoted


def render(result: AcceptResult, console: Console) -> None:
    for fault in result.accepted:
        labelled(console, f"Accepted {fault.code}:", "yellow", fault.message)
    labelled(
        console,
        "In place:",
        "bold",
        f"{result.bundle}. Judge it on the emulator or a board, since the simulation may be wrong. "
        f"Next: edgekit deploy {quoted(result.bundle)} --board NAME",
    )
