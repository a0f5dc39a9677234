from typing import Any

import click

import edgekit
from edgekit.cli.common import PATH, Verb
from edgekit.cli.options import toolchain_options


@click.command("demo", cls=Verb)
@click.argument("folder", type=PATH, required=False, metavar="[DIR]")
@toolchain_options
def command(**options: Any) -> object:
    """Quantize and evaluate a small model, offline.

    The model, its frames and an edgekit.toml are left in DIR [default: ./edgekit-demo].
    """
    return edgekit.demo(**options)
