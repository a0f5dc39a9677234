"""The `edgekit` command: parse, call a workflow, print."""

import atexit
import contextlib
import gc
import json
import logging
import os
import signal
import sys
from collections.abc import Callable, Iterator
from inspect import cleandoc

import click

import edgekit
from edgekit.cli.flags import parameters
from edgekit.commands import COMMANDS
from edgekit.errors import EdgekitError, EnvironmentFault, InputError
from edgekit.progress import log
from edgekit.shell import printable

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8


class Verb(click.Command):
    """Calls the function of its name. A result whose `ok` is false exits with 1."""

    def __init__(self, name: str) -> None:
        shared = [
            click.Option(["--json", "as_json"], is_flag=True, help="Print one JSON object on stdout."),
            click.Option(["-v", "--verbose"], is_flag=True, help="Show the detail, and each step."),
        ]
        command = COMMANDS[name]
        super().__init__(name, params=[*parameters(command), *shared], help=cleandoc(command.__doc__ or ""))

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

        verb, keywords = self.name or "", dict(ctx.params)
        as_json, verbose, models = (
            keywords.pop("as_json"),
            keywords.pop("verbose"),
            keywords.pop("models", ()),
        )
        try:
            with contextlib.redirect_stdout(sys.stderr), _logging(verbose):
                result = _guarded(lambda: getattr(edgekit, verb)(*models, **keywords))
        except EdgekitError as error:
            terminal.show_error(error)
            if as_json:
                _print_error_json(error)
            ctx.exit(error.exit_code)
        terminal.show(verb, result, sys.stderr if as_json else sys.stdout, verbose=verbose)
        if as_json:
            click.echo(to_json(result))
        ctx.exit(0 if getattr(result, "ok", True) else 1)


cli = click.Group(
    "edgekit",
    commands=list(map(Verb, COMMANDS)),
    help="Get a model onto TI's TDA4VM with its accuracy intact, and prove it.",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
click.version_option(package_name="edgekit")(cli)


def _share_one_heap() -> None:
    """glibc gives each thread a heap, and frames freed in one leave no room for those of another."""
    if sys.platform == "linux":
        import ctypes

        if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):  # musl has none
            mallopt(_M_ARENA_MAX, 1)
            # Memory that goes back to the system after each layer is slow to come by again.
            mallopt(_M_MMAP_THRESHOLD, 32 << 20)
            mallopt(_M_TRIM_THRESHOLD, 256 << 20)


def main() -> None:
    # Idle BLAS threads spin by default, on the cores that run frames in between.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
    _share_one_heap()
    gc.set_threshold(100_000)  # imports and graphs make many objects, and hardly any garbage
    atexit.register(gc.freeze)  # nor is it worth collecting at the end
    cli.main(prog_name="edgekit")


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        """To stderr as it is now, since a progress bar replaces it."""
        print(printable(self.format(record)), file=sys.stderr, flush=True)


@contextlib.contextmanager
def _logging(verbose: bool) -> Iterator[None]:
    handler, level = _Handler(), log.level
    log.addHandler(handler)
    log.setLevel(logging.DEBUG if verbose else logging.INFO)
    log.propagate = False  # a library may have given the root logger a handler
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)
        log.propagate = True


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
