from itertools import groupby

from rich.console import Console

from edgekit.report.results.verify import VerifyResult
from edgekit.report.terminal import labelled


def render(result: VerifyResult, console: Console) -> None:
    for note in result.notes:
        labelled(console, "Note:", "dim", note)
    for remedy, faults in groupby(result.faults, lambda fault: fault.remedy):
        for fault in faults:
            labelled(console, f"Fault {fault.code}:", "bold red", fault.message)
        labelled(console, "Next:", "bold", remedy)
    if not result.ok:
        labelled(console, "Failed:", "bold red", f"{result.path} is not fit for the TDA4VM's accelerator.")
        return
    share = f" of {result.total_nodes}" if result.total_nodes else ""
    labelled(
        console,
        "Verified:",
        "bold green",
        f"{result.path} is {result.bits}-bit, for the TDA4VM with SDK {result.sdk or 'unknown'}; "
        f"{result.offloaded_nodes}{share} nodes offloaded in {result.subgraphs} subgraph(s).",
    )
