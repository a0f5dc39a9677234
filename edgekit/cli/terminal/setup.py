"""What `demo`, `init`, `doctor` and `match` print."""

import json
from itertools import groupby

from edgekit.cli.terminal import BAD, GOOD, Screen
from edgekit.cli.terminal.compile import show_compile, show_verify
from edgekit.cli.terminal.eval import show_eval
from edgekit.commands import Match
from edgekit.workflows.demo import DemoResult
from edgekit.workflows.doctor import DoctorResult
from edgekit.workflows.init import InitResult
from edgekit.workflows.match import MatchResult


def show_demo(result: DemoResult, screen: Screen) -> None:
    screen.line("$ edgekit compile", style="bold")
    show_compile(result.compile, screen)
    if result.verify:
        screen.line("\n$ edgekit verify", style="bold")
        show_verify(result.verify, screen)
    if result.eval:
        screen.line(f"\n$ edgekit eval --on {result.eval.on}", style="bold")
        show_eval(result.eval, screen)
    screen.line()
    label, style = ("Done:", GOOD) if result.ok else ("Failed:", BAD)
    screen.end(
        label,
        style,
        f"the demo is in {result.folder}, where you can repeat these commands.",
        "for your own model, `edgekit init MODEL`.",
    )


def show_init(result: InitResult, screen: Screen) -> None:
    for number, step in enumerate(result.next_steps, 1):
        screen.line(f"{number}. {step}")
    screen.end("Wrote", GOOD, f"{result.config}.", "edit it as above, then run `edgekit compile`.")


def show_doctor(result: DoctorResult, screen: Screen) -> None:
    for area, checks in groupby(result.checks, lambda check: check.area):
        screen.line(f"Toolchain for SDK {result.sdk}" if area == "toolchain" else area.title(), style="bold")
        for check in checks:
            if check.remedy is None:
                screen.labelled("  ok     ", "green", check.message)
            else:
                screen.labelled("  problem", BAD, check.message)
                screen.labelled("      fix", "bold", check.remedy)
    if result.ok:
        screen.end("Ready:", GOOD, "these checks found no problem.", "`edgekit compile`.")
    else:
        screen.end(
            "Not ready:", BAD, f"{sum(not c.ok for c in result.checks)} problem(s).", "apply each fix above."
        )


def show_match(result: MatchResult, screen: Screen) -> None:
    screen.warnings(result.warnings)
    apart = f"edgekit's tensor is {result.difference:.2f} pixel levels from yours (root mean square)"
    if result.ok:
        screen.end("Agrees:", GOOD, f"{apart}.", "compile with these settings.")
        return
    left, options = f"{result.changed_difference:.2f} levels", Match.options()
    flags = " ".join(word for key, value in result.changes.items() for word in options[key].words(value))
    if result.solved:
        screen.line(f"These settings leave {left}. In edgekit.toml they go under [preprocess]:")
        for key, value in result.changes.items():
            screen.line(f"  {key} = {json.dumps(value)}")
        mend = f"compile with {flags}"
    else:
        screen.line("No settings reproduce it." + (flags and f" The nearest leave {left}: {flags}"))
        mend = (
            "check that the tensor is of this image, without augmentation. If it is, save your pipeline's "
            "tensors as an .npy, and give that to --calib and --data."
        )
    screen.end("Differs:", BAD, f"{apart}; up to {result.tolerance:g} is rounding.", mend)
