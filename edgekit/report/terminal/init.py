from rich.console import Console

from edgekit.report.results.init import InitResult
from edgekit.report.terminal import labelled


def render(result: InitResult, console: Console) -> None:
    labelled(console, "Wrote", "bold green", f"{result.config}. Before `edgekit compile`, edit it:")
    for number, step in enumerate(result.next_steps, 1):
        console.print(f"  {number}. {step}")
