from typing import Any

import click

import edgekit
from edgekit.cli.common import PATH, Verb


@click.command("accept", cls=Verb)
@click.argument("bundle", type=PATH, required=False)
def command(**options: Any) -> object:
    """Use a BUNDLE although TI's tools did not do what edgekit predicted."""
    return edgekit.accept(**options)
