from typing import Any

import click

import edgekit
from edgekit.cli.common import PATH, Verb
from edgekit.cli.options import (
    assignments,
    head_options,
    model_options,
    names,
    offload_options,
    preprocess_options,
    toolchain_options,
)


@click.command("compile", cls=Verb)
@click.argument("model", type=PATH, required=False)
@click.option("--calib", type=PATH, metavar="DATA", help="A folder of images, an .npy or an .npz.")
@click.option("-o", "--output", type=PATH, metavar="BUNDLE", help="The folder to write.")
@click.option("--method", type=click.Choice(["static", "tidl"]), help="Who quantizes [default: static].")
@click.option("--max-16bit", type=float, metavar="SHARE", help="Widen up to this share of the work, 0 to 1.")
@names("--layer-16bit", "NAME", "Widen a layer, named by its node or output.")
@click.option("--bits", type=click.Choice([8, 16]), help="For the whole model [default: 8].")
@model_options
@preprocess_options
@offload_options
@head_options
@click.option("--board", metavar="NAME", help="Compile for the SDK of this board.")
@click.option(
    "--tidl-option",
    "tidl_options",
    multiple=True,
    callback=assignments,
    metavar="KEY=VALUE",
    help="Pass an option to TIDL. Can be repeated.",
)
@toolchain_options
@click.option("--timeout", type=float, metavar="SECONDS", help="For TI's compiler [default: 7200].")
def command(**options: Any) -> object:
    """Quantize MODEL to int8 and compile it with TIDL."""
    return edgekit.compile(**options)
