from rich.console import Console

from edgekit.report.results.demo import DemoResult
from edgekit.report.terminal import compile, eval, labelled, verify


def render(result: DemoResult, console: Console) -> None:
    console.print("$ edgekit compile", style="bold")
    compile.render(result.compile, console)
    if result.verify:
        console.print("\n$ edgekit verify", style="bold")
        verify.render(result.verify, console)
    if result.eval:
        console.print(f"\n$ edgekit eval --on {result.eval.on}", style="bold")
        eval.render(result.eval, console)
    console.print()
    labelled(console, "Next:", "bold", f"these commands work in {result.folder}.")
    console.print("For your own model, start with `edgekit init MODEL`.")
