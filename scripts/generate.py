"""Writes what derives from edgekit's declarations: three reference pages, and the keywords' types."""

import json
import subprocess
import sys
from collections.abc import Sequence
from inspect import cleandoc
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from edgekit.cli.flags import shown_default
from edgekit.commands import COMMANDS
from edgekit.options import Option, Table, options_of
from edgekit.recipe import BoardSettings, Recipe
from edgekit.rewrite.rules import RULES
from edgekit.targets import SDKS
from edgekit.tidl.offload.operators import FIRST, LAST, OPERATORS, Limit, Release

ROOT = Path(__file__).parents[1]
MARK = "<!-- scripts/generate.py writes the rest of this page. -->"


def releases(since: Release, until: Release = LAST) -> str:
    first, *later = (sdk.name for sdk in SDKS if since <= sdk.release <= until)
    if until == LAST:
        return "all" if since == FIRST else f"from {first}"
    last = later[-1] if later else first
    return f"up to {last}" if since == FIRST else f"{first} to {last}"


def described(limit: Limit) -> str:
    when = releases(limit.since, limit.until)
    return limit.allowed if when == "all" else f"**{when}:** {limit.allowed}"


def table(title: str, heads: tuple[str, ...], rows: Sequence[tuple[str, ...]], lead: str = "") -> str:
    cells = ([cell.replace("|", "\\|") for cell in row] for row in (heads, ("---",) * len(heads), *rows))
    lines = "".join(f"| {' | '.join(row)} |\n" for row in cells)
    return f"\n## {title}\n\n" + (lead and f"{lead}\n\n") + lines


def operators() -> str:
    rows = [
        (", ".join(op.names), releases(op.since), "<br>".join(map(described, op.limits))) for op in OPERATORS
    ]
    exact, inexact = (
        [(f"`{rule.name}`", rule.summary) for rule in RULES if rule.is_exact == kind]
        for kind in (True, False)
    )
    return (
        table("Operators", ("Operator", "SDKs", "TIDL needs"), rows)
        + table("Rewrites", ("`--skip-rewrite`", "What it does"), exact)
        + table("Approximations", ("`--approximate`", "What it does"), inexact)
    )


def choices(option: Option) -> str:
    return "|".join(map(str, get_args(option.kind))) if get_origin(option.kind) is Literal else ""


def usage(option: Option) -> str:
    return " ".join([", ".join(option.flags), choices(option) or option.metavar]).strip()


def commands() -> str:
    page = ""
    for name, command in COMMANDS.items():
        rows, keys = [], command.overridden()
        for key, option in command.options().items():
            flag = option.metavar if key in command.ARGUMENTS else "" if option.kind is Any else usage(option)
            if key not in keys:
                rows.append((flag and f"`{flag}`", f"`{key}`", shown_default(option), option.help))
        page += table(name, ("Flag", "Keyword", "Default", "Meaning"), rows, cleandoc(command.__doc__))
        named = (
            f"`{key}`" if key else f"all under `[{part}]`"
            for part, _, key in (k.partition(".") for k in command.KEYS)
        )
        if keys:
            page += f"\nIt also takes these [settings](settings.md): {', '.join(named)}.\n"
    return page


def settings() -> str:
    page = ""
    for kind in (Recipe, *(kind for kind in Table.__subclasses__() if kind is not Recipe)):
        heads = ("Key", "Default", "Meaning", *(() if kind in (Recipe, BoardSettings) else ["Flag"]))
        rows = [
            (f"`{key}`", shown_default(option), option.help, f"`{usage(option)}`")[: len(heads)]
            for key, option in options_of(kind).items()
        ]
        page += table(kind.PLACE[0].upper() + kind.PLACE[1:], heads, rows, kind.__doc__)
    return page


def accepted(kind: Any) -> str:
    """The type of what a caller may give for an option that is stored as `kind`."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Literal:
        return f"Literal[{', '.join(map(json.dumps, arguments))}]"
    if origin is dict:
        return f"Mapping[str, {accepted(arguments[1])}]"
    if origin is tuple:
        return f"Sequence[{accepted(arguments[0])}] | {accepted(arguments[0])}"
    return {Any: "object", Path: "PathLike"}.get(kind, kind.__name__)


def keywords() -> str:
    text = (
        '"""The keywords of the Python API, for type checkers. scripts/generate.py writes this file."""\n\n'
        "from collections.abc import Mapping, Sequence\nfrom typing import Literal, TypedDict\n\n"
        "from edgekit.options import PathLike\n"
    )
    for name, command in COMMANDS.items():
        named = {*command.ARGUMENTS, *command.REQUIRED, *command.POSITIONAL}
        text += f"\n\nclass {name.title()}Keywords(TypedDict, total=False):\n"
        for key, option in command.options().items():
            kind = "PathLike" if key.startswith("toolchain") else accepted(option.kind)
            text += f"    {key}: {kind} | None\n" * (key not in named)
    return subprocess.run(
        [sys.executable, "-m", "ruff", "format", "-"],
        input=text,
        capture_output=True,
        text=True,
        check=True,
        cwd=ROOT,
    ).stdout


def files() -> dict[Path, str]:
    found = {ROOT / "edgekit/keywords.py": keywords()}
    for write in (commands, settings, operators):
        page = ROOT / f"docs/reference/{write.__name__}.md"
        found[page] = f"{page.read_text('utf-8').partition(MARK)[0]}{MARK}\n{write()}"
    return found


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text, "utf-8")
