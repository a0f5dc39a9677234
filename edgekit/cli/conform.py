from typing import Any

import click

import edgekit
from edgekit.cli.common import PATH, Verb
from edgekit.cli.options import toolchain_options


@click.command("conform", cls=Verb)
@click.option("--count", type=int, default=100, help="How many graphs to try [default: 100].")
@click.option("--seed", type=int, default=0, help="That of the first graph [default: 0].")
@click.option("-o", "--output", type=PATH, help="The folder for graphs that disagree [default: conformance].")
@click.option("--sdk", metavar="RELEASE", help="The SDK that the tools belong to [default: as in compile].")
@toolchain_options
def command(**options: Any) -> object:
    """Hold edgekit's predictions against TI's tools, on small random graphs."""
    return edgekit.conform(**options)
