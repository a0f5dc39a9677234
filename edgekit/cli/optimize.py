from typing import Any

import click

import edgekit
from edgekit.cli.common import PATH, Verb
from edgekit.cli.options import model_options, preprocess_options


@click.command("optimize", cls=Verb)
@click.argument("model", type=PATH, required=False)
@click.option("-o", "--output", type=PATH, required=True, metavar="OUT", help="An .onnx file, or a folder.")
@click.option("--data", type=PATH, metavar="DATA", help="Frames for the checks [default: random ones].")
@model_options
@preprocess_options
def command(**options: Any) -> object:
    """Prepare MODEL, or a folder of models, for the Arm cores or a GPU host.

    TIDL takes neither fp16 nor fused operators: give `compile` the original.
    """
    return edgekit.optimize(**options)
