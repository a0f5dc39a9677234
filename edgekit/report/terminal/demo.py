from rich.console import Console

from edgekit.report.results.demo import DemoResult
from edgekit.report.terminal import labelled
from edgekit.report.terminal.compile import render as render_compile
from edgekit.report.terminal.eval import render as render_eval
from edgekit.report.terminal.verify import render as render_verify


def render(result: DemoResult, console: Console) -> None:
    console.print("$ edgekit compile", style="bold")
    render_compile(result.compile, console)
    if result.verify:
        console.print("\n$ edgekit verify", style="bold")
        render_verify(result.verify, console)
    if result.eval:
        console.print(f"\n$ edgekit eval --on {result.eval.on}", style="bold")
        render_eval(result.eval, console)
    console.print()
    labelled(console, "Next:", "bold", f"these commands work in {result.folder}.")
    console.print("For your own model, start with `edgekit init MODEL`.")
