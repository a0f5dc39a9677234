from typing import Any

import click

import edgekit
from edgekit.cli.common import PATH, Verb


@click.command("deploy", cls=Verb)
@click.argument("bundle", type=PATH, required=False)
@click.option("--board", metavar="NAME", help="A board in edgekit.toml, or an SSH host.")
@click.option("--name", metavar="NAME", help="Its folder on the board [default: the model's name].")
@click.option("--rollback", is_flag=True, help="Bring back what that folder held before.")
@click.option("--cpu", is_flag=True, help="Deploy sim.onnx for the Arm cores; needs no compiled bundle.")
@click.option("--accept-host-key", is_flag=True, help="Trust a board that known_hosts does not list yet.")
def command(**options: Any) -> object:
    """Verify BUNDLE, or a model from TI's zoo, and copy it to a board."""
    return edgekit.deploy(**options)
