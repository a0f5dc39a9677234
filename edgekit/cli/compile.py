from typing import Any

import click

import edgekit
from edgekit.cli.common import PATH, Verb


def _numbers(context: click.Context, option: click.Parameter, text: str | None) -> list[float] | None:
    try:
        return None if text is None else [float(part) for part in text.split(",")]
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a list of numbers, such as 123.7,116.3,103.5") from None


def _shapes(
    context: click.Context, option: click.Parameter, texts: tuple[str, ...]
) -> dict[str, list[int]] | None:
    try:
        pairs = [text.rsplit("=", 1) for text in texts]
        return {name: [int(size) for size in sizes.split(",")] for name, sizes in pairs} or None
    except ValueError:
        raise click.BadParameter("write it as NAME=1,3,224,224") from None


@click.command("compile", cls=Verb)
@click.argument("model", type=PATH, required=False)
@click.option("--calib", type=PATH, metavar="DATA", help="A folder of images, an .npy or an .npz.")
@click.option("-o", "--output", type=PATH, metavar="BUNDLE", help="The folder to write.")
@click.option("--method", type=click.Choice(["static", "tidl"]), help="Who quantizes [default: static].")
@click.option("--sdk", metavar="RELEASE", help="The board's SDK [default: 11.2].")
@click.option("--toolchain", metavar="auto|none|TOOLS_DIR", help="Where TI's tools are [default: auto].")
@click.option("--toolchain-python", metavar="PYTHON", help="The interpreter that has TI's onnxruntime.")
@click.option("--timeout", type=float, metavar="SECONDS", help="For TI's compiler [default: 7200].")
@click.option("--mean", callback=_numbers, metavar="R,G,B", help="Taken from pixels of 0 to 255.")
@click.option("--std", callback=_numbers, metavar="R,G,B", help="Divides the pixels after that.")
@click.option("--bgr/--rgb", default=None, help="The model's channel order [default: rgb].")
@click.option("--resize", type=click.Choice(["stretch", "crop", "letterbox"]), help="[default: stretch]")
@click.option("--shape", callback=_shapes, multiple=True, metavar="NAME=1,3,H,W", help="Fix an input's size.")
def command(**options: Any) -> object:
    """Quantize MODEL to int8 and compile it with TIDL."""
    return edgekit.compile(**options)
