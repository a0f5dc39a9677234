"""Results for a terminal. Each ends in one line that says what happened, and what to do next."""

import sys
from collections.abc import Iterable, Sequence
from importlib import import_module
from typing import TextIO

from rich.console import Console
from rich.table import Table
from rich.text import Text

from edgekit.errors import EdgekitError
from edgekit.shell import printable

GOOD, DOUBTFUL, BAD = "bold green", "bold yellow", "bold red"
# The module that has `show_VERB`, where it is not named after the verb.
_MODULES = {
    **dict.fromkeys(("inspect", "verify", "accept", "conform"), "compile"),
    **dict.fromkeys(("demo", "init", "doctor", "match"), "setup"),
    "pack": "deploy",
}


class Screen:
    def __init__(self, stream: TextIO, *, verbose: bool = False) -> None:
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
        # Without markup, brackets in users' names stay text; without wrapping, commands can be copied.
        width = None if stream.isatty() else 160
        self._console = Console(
            file=stream, markup=False, emoji=False, highlight=False, soft_wrap=True, width=width
        )
        self.verbose = verbose

    def line(self, *texts: str, style: str | None = None) -> None:
        self._console.print(*map(printable, texts), style=style)

    def labelled(self, label: str, style: str, text: str) -> None:
        self._console.print(Text.assemble((printable(label), style), " ", printable(text)))

    def warnings(self, warnings: Iterable[str]) -> None:
        for warning in warnings:
            self.labelled("Warning:", "yellow", warning)

    def table(self, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
        table = Table(box=None, padding=(0, 0, 0, 2), header_style="dim")
        for title in header:
            table.add_column(Text(printable(title)), overflow="fold")
        for row in rows:
            table.add_row(*map(Text, map(printable, row)))
        for segments in self._console.render_lines(table, pad=False):
            line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
            line.rstrip()  # rich pads the last column too
            self._console.print(line)

    def end(self, label: str, style: str, outcome: str, next_step: str) -> None:
        step = ("Next:", "bold"), " ", printable(next_step)
        self._console.print(Text.assemble((label, style), " ", printable(outcome), " ", *step))


def show(verb: str, result: object, stream: TextIO, *, verbose: bool) -> None:
    module = import_module(f"{__name__}.{_MODULES.get(verb, verb)}")
    getattr(module, f"show_{verb}")(result, Screen(stream, verbose=verbose))


def show_error(error: EdgekitError) -> None:
    screen = Screen(sys.stderr)
    screen.labelled("Error:", BAD, error.cause)
    screen.labelled("Next:", "bold", error.remedy)
