from typing import Any

import click

import edgekit
from edgekit.cli.common import PATH, Verb


@click.command("init", cls=Verb)
@click.argument("model", type=PATH)
def command(**options: Any) -> object:
    """Write a commented edgekit.toml for MODEL."""
    return edgekit.init(**options)
