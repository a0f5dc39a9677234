"""What `demo`, `init`, `doctor` and `match` print."""

import json
from itertools import groupby
from typing import Any

from rich.console import Console

from edgekit.cli.terminal import labelled, show_warnings
from edgekit.cli.terminal.compile import show_compile as render_compile
from edgekit.cli.terminal.compile import show_verify as render_verify
from edgekit.cli.terminal.eval import show_eval as render_eval
from edgekit.workflows.demo import DemoResult
from edgekit.workflows.doctor import DoctorResult
from edgekit.workflows.init import InitResult
from edgekit.workflows.match import MatchResult


def show_demo(result: DemoResult, console: Console) -> None:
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


def show_init(result: InitResult, console: Console) -> None:
    labelled(console, "Wrote", "bold green", f"{result.config}. Before `edgekit compile`, edit it:")
    for number, step in enumerate(result.next_steps, 1):
        console.print(f"  {number}. {step}")


def show_doctor(result: DoctorResult, console: Console) -> None:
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


def show_match(result: MatchResult, console: Console) -> None:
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
