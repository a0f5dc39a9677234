from itertools import groupby

from rich.console import Console

from edgekit.report.results.doctor import DoctorResult
from edgekit.report.terminal import labelled


def render(result: DoctorResult, console: Console) -> None:
    for area, checks in groupby(result.checks, lambda check: check.area):
        console.print(
            f"Toolchain for SDK {result.sdk}" if area == "toolchain" else area.title(), style="bold"
        )
        for check in checks:
            if check.remedy is None:
                labelled(console, "  ok     ", "green", check.message)
            else:
                labelled(console, "  problem", "bold red", check.message)
                labelled(console, "      fix", "bold", check.remedy)
    if result.ok:
        labelled(console, "Ready:", "bold green", "these checks found no problem.")
    else:
        labelled(console, "Not ready:", "bold red", f"{sum(not c.ok for c in result.checks)} problem(s).")
