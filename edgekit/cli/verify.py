from typing import Any

import click

import edgekit
from edgekit.cli.common import PATH, Verb


@click.command("verify", cls=Verb)
@click.argument("bundle", type=PATH, required=False)
@click.option("--bits", type=click.Choice([8, 16]), help="Fail unless the weights have this width.")
def command(**options: Any) -> object:
    """Check a BUNDLE, or any folder of TIDL artifacts."""
    return edgekit.verify(**options)
