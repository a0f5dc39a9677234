from pathlib import Path
from typing import Any

import click

import edgekit
from edgekit.cli.common import PATH, Verb
from edgekit.cli.options import assignments, names, preprocess_options, shapes


@click.command("profile", cls=Verb)
@click.argument("models", type=PATH, nargs=-1, metavar="[MODEL]...")
@click.option(
    "--data", type=PATH, metavar="DATA", help="Frames [default: a bundle's own, else a random one]."
)
@click.option("--shape", callback=shapes, multiple=True, metavar="NAME=1,3,H,W", help="Fix an input's size.")
@click.option("--board", metavar="NAME", help="Measure there: a table in edgekit.toml, or an SSH host.")
@click.option("--cpu", is_flag=True, help="Run a bundle's simulation on the board's Arm cores.")
@click.option("--runs", type=int, metavar="N", help="Timed runs [default: 50].")
@click.option("--warmup", type=int, metavar="N", help="Runs before those, left out [default: 5].")
@click.option("--threads", type=int, metavar="N", help="For each node [default: one a core].")
@names("--provider", "NAME", "Such as cpu (default) or CUDAExecutionProvider. Can be repeated.")
@click.option(
    "--provider-option",
    "provider_options",
    callback=assignments,
    multiple=True,
    metavar="[NAME:]KEY=VALUE",
    help="For every provider, or the one named.",
)
@click.option("--custom-ops", type=PATH, multiple=True, metavar="LIBRARY", help="Load custom operators.")
@click.option(
    "--optimization",
    type=click.Choice(["all", "extended", "basic", "none"]),
    help="onnxruntime's own fusions in an ONNX file [default: all].",
)
@click.option("--gemm", is_flag=True, help="Time one Gemm over sizes, types and providers.")
@names("--sizes", "N|MxNxK", "For --gemm [default: 64,256,1024].")
@names("--types", "TYPE", "For --gemm: float32, float64, float16, bfloat16, float8 [default: all].")
@click.option("--csv", type=PATH, metavar="FILE", help="Write every figure as one table.")
@click.option("--xlsx", type=PATH, metavar="FILE", help="Write a workbook.")
@click.option("--html", type=PATH, metavar="FILE", help="Write a page with plots that opens offline.")
@click.option("--timeout", type=float, metavar="SECONDS", help="Give up on a silent board [default: 300].")
@click.option("--accept-host-key", is_flag=True, help="Trust a board that known_hosts does not list yet.")
@preprocess_options
def command(models: tuple[Path, ...], **options: Any) -> object:
    """Time each MODEL, an ONNX file or a bundle: whole, by operator type and by node."""
    return edgekit.profile(*models, **options)
