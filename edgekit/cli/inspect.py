from typing import Any

import click

import edgekit
from edgekit.cli.common import PATH, Verb
from edgekit.cli.options import head_options, model_options, offload_options


@click.command("inspect", cls=Verb)
@click.argument("model", type=PATH, required=False)
@model_options
@offload_options
@head_options
def command(**options: Any) -> object:
    """Show what of MODEL would run on the accelerator."""
    return edgekit.inspect(**options)
