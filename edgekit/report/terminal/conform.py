from rich.console import Console

from edgekit.report.results.conform import ConformResult
from edgekit.report.terminal import labelled


def render(result: ConformResult, console: Console) -> None:
    for found in result.disagreements:
        labelled(console, f"Seed {found.seed}, {found.code}:", "bold red", found.message)
        console.print(f"  {', '.join(found.operators)}: {found.folder}")
    count = result.agreed + len(result.disagreements)
    tried = f"{count} graph(s), seeds {result.first_seed} to {result.last_seed}"
    if result.skipped:
        labelled(console, "Note:", "dim", f"{result.skipped} other graph(s) had nothing for the accelerator.")
    if result.ok:
        labelled(
            console, "Agreed:", "bold green", f"TI's tools of SDK {result.sdk} did as predicted on {tried}."
        )
    else:
        labelled(console, "Failed:", "bold red", f"{len(result.disagreements)} disagreement(s) in {tried}.")
        labelled(
            console,
            "Next:",
            "bold",
            "Check that --sdk names these tools' release. If so, report those folders.",
        )
