from typing import Any

import click

import edgekit
from edgekit.cli.common import PATH, Verb
from edgekit.cli.options import model_options, preprocess_options


def _states(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    states = {source: result for source, _, result in (text.partition("=") for text in texts)}
    if len(states) < len(texts) or not all([*states, *states.values()]):
        raise click.BadParameter("write it as IN=OUT, such as sample=next_sample, once for each input")
    return states


@click.command("optimize", cls=Verb)
@click.argument("model", type=PATH, required=False)
@click.option("-o", "--output", type=PATH, required=True, metavar="OUT", help="An .onnx file, or a folder.")
@click.option("--fuse", is_flag=True, help="Make attention, LayerNorm and Gelu one node each.")
@click.option("--fp16", is_flag=True, help="Convert to fp16, except for nodes that need float32.")
@click.option("--tolerance", type=float, metavar="X", help="With --data: no output element may move by more.")
@click.option("--block-op", "block_ops", multiple=True, metavar="TYPE", help="Keep these in float32.")
@click.option("--block-node", "block_nodes", multiple=True, metavar="NAME", help="Keep this in float32.")
@click.option("--fp16-io", is_flag=True, help="Make the inputs and outputs fp16 too.")
@click.option(
    "--loop",
    callback=_states,
    multiple=True,
    metavar="IN=OUT",
    help="Loop, feeding OUT back as IN. Can be repeated.",
)
@click.option("--timestep", metavar="INPUT", help="Loop over a tensor of timesteps, which go to this input.")
@click.option("--embed-preprocessing", is_flag=True, help="Take a PNG or JPEG file's bytes. Not for boards.")
@click.option("--data", type=PATH, metavar="DATA", help="Frames for the checks [default: random ones].")
@model_options
@click.option("--opset", type=int, metavar="N", help="Export a PyTorch MODEL at this opset, or fail.")
@preprocess_options
def command(**options: Any) -> object:
    """Prepare MODEL, or a folder of models, for the Arm cores or a GPU host.

    TIDL takes neither fp16 nor fused operators: give `compile` the original.
    An ONNX model's free sizes stay free: --shape sizes the frames that check it.
    """
    return edgekit.optimize(**options)
