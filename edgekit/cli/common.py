"""What every command shares: `--json`, `--config`, printing and exit codes."""

import contextlib
import json
import os
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from edgekit.errors import EdgekitError, EnvironmentFault, InputError

PATH = click.Path(path_type=Path)


class Verb(click.Command):
    """A command whose callback returns a result; a result whose `ok` is false exits with 1."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.params += [
            click.Option(["--config"], type=PATH, metavar="FILE", help="Settings [default: ./edgekit.toml]."),
            click.Option(["--json", "as_json"], is_flag=True, help="Print one JSON object on stdout."),
        ]

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        as_json = "--json" in args
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            if as_json:
                _print_error_json(InputError(error.format_message(), f"See `{ctx.command_path} --help`."))
            raise

    def invoke(self, ctx: click.Context) -> None:
        from edgekit.cli import terminal
        from edgekit.report import to_json

        as_json = ctx.params.pop("as_json")
        try:
            with contextlib.redirect_stdout(sys.stderr):
                result = _guarded(lambda: click.Command.invoke(self, ctx))
        except EdgekitError as error:
            terminal.show_error(error)
            if as_json:
                _print_error_json(error)
            ctx.exit(error.exit_code)
        terminal.show(self.name or "", result, sys.stderr if as_json else sys.stdout)
        if as_json:
            click.echo(to_json(result))
        ctx.exit(0 if getattr(result, "ok", True) else 1)


def _guarded(work: Callable[[], object]) -> object:
    """Run `work`, and give a cause and a next step to the faults that can strike anywhere."""
    # As an exception, a termination unwinds like Ctrl-C: children end and staging folders go.
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return work()
    except KeyboardInterrupt as error:
        raise EnvironmentFault(
            "Interrupted. The last finished result is untouched.", "Run the command again."
        ) from error
    except MemoryError as error:
        raise EnvironmentFault(
            "This machine ran out of memory.", "Close other programs, or use a smaller input size."
        ) from error
    except OSError as error:
        if os.environ.get("EDGEKIT_DEBUG"):
            raise
        where = f": {error.filename}" if error.filename else ""
        raise EnvironmentFault(
            f"{error.strerror or error}{where}.", "Check the path, its permissions and the free disk space."
        ) from error
    finally:
        signal.signal(signal.SIGTERM, previous)


def _print_error_json(error: EdgekitError) -> None:
    click.echo(json.dumps({"ok": False, "error": {"cause": error.cause, "remedy": error.remedy}}))
