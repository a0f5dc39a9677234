from typing import Any

import click

import edgekit
from edgekit.cli.common import Verb
from edgekit.cli.options import toolchain_options


@click.command("doctor", cls=Verb)
@click.option("--board", metavar="NAME", help="Also check this board.")
@click.option("--sdk", metavar="RELEASE", help="The SDK to check the tools for [default: as in compile].")
@toolchain_options
@click.option("--build-image", is_flag=True, help="Build the Docker image if it is missing.")
def command(**options: Any) -> object:
    """Check this machine, TI's tools and a board; list every problem with its fix."""
    return edgekit.doctor(**options)
