"""Results for a terminal. Each verb has a module here with `render(result, console)`."""

import sys
from collections.abc import Iterable, Sequence
from importlib import import_module
from typing import TextIO

from rich.console import Console
from rich.table import Table
from rich.text import Text

from edgekit.errors import EdgekitError


def show(verb: str, result: object, stream: TextIO) -> None:
    pages = (
        import_module(f"{__name__}.{name}")
        for name in ("compile", "eval", "deploy", "optimize", "profile", "setup")
    )
    next(getattr(page, f"show_{verb}") for page in pages if hasattr(page, f"show_{verb}"))(
        result, _console(stream)
    )


def show_error(error: EdgekitError) -> None:
    console = _console(sys.stderr)
    labelled(console, "Error:", "bold red", error.cause)
    labelled(console, "Next:", "bold", error.remedy)


def show_warnings(console: Console, warnings: Iterable[str]) -> None:
    for warning in warnings:
        labelled(console, "Warning:", "yellow", warning)


def labelled(console: Console, label: str, style: str, text: str) -> None:
    console.print(Text.assemble((label, style), " ", text))


def show_table(console: Console, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = Table(box=None, padding=(0, 0, 0, 2), header_style="dim")
    for title in header:
        table.add_column(title, overflow="fold")
    for row in rows:
        table.add_row(*map(Text, row))
    for segments in console.render_lines(table, pad=False):
        line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
        line.rstrip()  # rich pads the last column too
        console.print(line)


def _console(stream: TextIO) -> Console:
    if hasattr(stream, "reconfigure"):
        stream.reconfigure(errors="backslashreplace")
    # Without markup, brackets in users' names stay text; without wrapping, commands can be copied.
    width = None if stream.isatty() else 160
    return Console(file=stream, markup=False, emoji=False, highlight=False, soft_wrap=True, width=width)
