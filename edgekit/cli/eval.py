from typing import Any

import click

import edgekit
from edgekit.cli.common import PATH, Verb


@click.command("eval", cls=Verb)
@click.argument("bundle", type=PATH, required=False)
@click.option("--data", type=PATH, metavar="DATA", help="Images or arrays [default: the check frames].")
@click.option("--on", type=click.Choice(["sim", "emulator", "board"]), help="[default: board once deployed]")
@click.option("--board", metavar="NAME", help="A table in edgekit.toml, or an SSH host.")
@click.option("--cpu", is_flag=True, help="Run the simulation on the board's Arm cores.")
@click.option("--max-mad", type=float, metavar="X", help="Fail above this mean absolute difference.")
@click.option("--toolchain", metavar="auto|TOOLS_DIR", help="Where TI's emulator is [default: auto].")
@click.option("--toolchain-python", metavar="PYTHON", help="The interpreter that has TI's onnxruntime.")
@click.option("--accept-host-key", is_flag=True, help="Trust a board that is not in known_hosts.")
def command(**options: Any) -> object:
    """Compare a BUNDLE's results with its float model's."""
    return edgekit.eval(**options)
