from typing import Any

import click

import edgekit
from edgekit.cli.common import PATH, Verb


@click.command("pack", cls=Verb)
@click.argument("bundle", type=PATH, required=False)
@click.option("-o", "--output", type=PATH, required=True, metavar="ARCHIVE", help="A .tar.gz, .tar or .zip.")
@click.option("--cpu", is_flag=True, help="Pack sim.onnx for the Arm cores; needs no compiled bundle.")
def command(**options: Any) -> object:
    """Verify BUNDLE and archive what a board needs of it."""
    return edgekit.pack(**options)
