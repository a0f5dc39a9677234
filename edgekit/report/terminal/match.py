import json
from typing import Any

from rich.console import Console

from edgekit.report.results.match import MatchResult
from edgekit.report.terminal import labelled, show_warnings


def render(result: MatchResult, console: Console) -> None:
    apart = f"edgekit's tensor is {result.difference:.2f} pixel levels from yours (root mean square)"
    if result.ok:
        labelled(console, "Agrees:", "bold green", f"{apart}.")
    else:
        labelled(console, "Differs:", "bold red", f"{apart}; up to {result.tolerance:g} is rounding.")
    left = f"{result.changed_difference:.2f} levels"
    flags = " ".join(_flag(key, value) for key, value in result.changes.items())
    if result.solved and result.changes:
        labelled(console, "Next:", "bold", f"compile with these settings, which leave {left}:")
        console.print(f"  {flags}\nor put them in edgekit.toml, under [preprocess]:")
        for key, value in result.changes.items():
            console.print(f"  {key} = {json.dumps(value)}")
    elif not result.solved:
        console.print("No settings reproduce it." + (flags and f" The nearest leave {left}: {flags}"))
        labelled(
            console,
            "Next:",
            "bold",
            "check that the tensor is of this image, without augmentation. If it is, save your pipeline's "
            "tensors as an .npy, and give that to --calib and --data.",
        )
    show_warnings(console, result.warnings)


def _flag(key: str, value: Any) -> str:
    if key == "bgr":
        return "--bgr" if value else "--rgb"
    text = ",".join(f"{part:.10g}" for part in value) if isinstance(value, tuple) else value
    return f"--{key.replace('_', '-')} {text}"
