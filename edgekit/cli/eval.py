from typing import Any

import click

import edgekit
from edgekit.cli.common import PATH, Verb
from edgekit.cli.options import toolchain_options
from edgekit.cli.task_options import task_options


@click.command("eval", cls=Verb)
@click.argument("bundle", type=PATH, required=False)
@click.option("--data", type=PATH, metavar="DATA", help="Images or arrays [default: the check frames].")
@click.option("--on", type=click.Choice(["sim", "emulator", "board"]), help="[default: board once deployed]")
@click.option("--board", metavar="NAME", help="A table in edgekit.toml, or an SSH host.")
@click.option("--name", metavar="NAME", help="The bundle's folder on the board [default: as deployed].")
@click.option("--cpu", is_flag=True, help="Run the simulation on the board's Arm cores.")
@click.option("--max-mad", type=float, metavar="X", help="Fail above this mean absolute difference.")
@click.option("--max-latency", type=float, metavar="MS", help="Fail above this median latency on the board.")
@task_options
@click.option("--layers", is_flag=True, help="Show each layer's error.")
@click.option("--html", type=PATH, metavar="FILE", help="Write a report that opens offline.")
@click.option("--timeout", type=float, metavar="SECONDS", help="Give up on a silent board [default: 300].")
@toolchain_options
def command(**options: Any) -> object:
    """Compare a BUNDLE with its float model, and find where it loses accuracy."""
    return edgekit.eval(**options)
