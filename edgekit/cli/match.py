from typing import Any

import click

import edgekit
from edgekit.cli.common import PATH, Verb
from edgekit.cli.options import preprocess_options


@click.command("match", cls=Verb)
@click.argument("image", type=PATH)
@click.argument("tensor", type=PATH)
@click.option("--bundle", type=PATH, metavar="BUNDLE", help="Check its settings, not edgekit.toml's.")
@preprocess_options
def command(**options: Any) -> object:
    """Find the preprocessing that turns IMAGE into TENSOR.

    TENSOR is an .npy of what your own pipeline feeds the model for that image.
    """
    return edgekit.match(**options)
