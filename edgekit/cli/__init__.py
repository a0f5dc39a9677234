"""The `edgekit` command. Each module here parses, calls a workflow and prints."""

import os
import sys

import click

from edgekit.cli import (
    accept,
    compile,
    conform,
    demo,
    deploy,
    doctor,
    eval,
    init,
    inspect,
    match,
    optimize,
    pack,
    profile,
    verify,
)

_M_ARENA_MAX = -8

cli = click.Group(
    "edgekit",
    commands=[
        compile.command,
        verify.command,
        accept.command,
        eval.command,
        demo.command,
        init.command,
        inspect.command,
        match.command,
        deploy.command,
        pack.command,
        optimize.command,
        doctor.command,
        conform.command,
        profile.command,
    ],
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


def main() -> None:
    # Idle BLAS threads spin by default, on the cores that run frames in between.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
    _share_one_heap()
    cli.main(prog_name="edgekit")
