from rich.console import Console

from edgekit.report.results.inspect import InspectResult
from edgekit.report.terminal import labelled, offload, show_warnings


def render(result: InspectResult, console: Console) -> None:
    console.print(f"Predicted for SDK {result.sdk}, from TI's documentation and source.")
    for note in result.notes:
        console.print(note)
    labelled(console, "Before:", "bold", f"{offload.summary(result.before)}.")
    offload.show_reasons(console, result.before, most=20)
    offload.show_rewrites(console, result.rewrites)
    labelled(console, "After:", "bold", f"{offload.summary(result.after)}.")
    offload.show_reasons(console, result.after, most=20)
    show_warnings(console, result.warnings)
    if not result.ok:
        labelled(
            console, "Failed:", "bold red", f"the share is below the minimum of {result.min_offload:.1%}."
        )
