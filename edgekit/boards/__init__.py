"""Finding a board and connecting to it, and remembering where a bundle was last deployed."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING

from edgekit.bundle import Bundle
from edgekit.bundle.atomic import staged_file
from edgekit.errors import InputError
from edgekit.options import parse
from edgekit.recipe import BoardSettings, Recipe
from edgekit.targets import release_of

if TYPE_CHECKING:
    from edgekit.hosts.ssh import SshHost

RECORD = "deployed.json"  # written after the manifest, so not among its hashes


def resolve_board(name: str, recipe: Recipe) -> BoardSettings:
    """The table of that name in edgekit.toml, or else a host as `ssh` would understand it."""
    board = recipe.boards.get(name, BoardSettings())
    if board.sdk is not None and release_of(board.sdk) is None:
        raise InputError(f"`boards.{name}.sdk` is {board.sdk!r}.", 'Make it a release, such as "9.2".')
    return replace(board, host=board.host or name)


@contextmanager
def connect_board(settings: BoardSettings, *, accept_host_key: bool) -> Iterator["SshHost"]:
    from edgekit.hosts.ssh import connect
    from edgekit.hosts.ssh_config import find_endpoint

    name = settings.host or ""
    endpoint = find_endpoint(name, settings.user, settings.port)
    with connect(name, endpoint, accept_host_key=accept_host_key) as host:
        yield host


@dataclass(frozen=True)
class Deployment:
    board: str
    cpu: bool
    name: str | None = None  # of its folder on the board


def record_deployment(bundle: Bundle, deployment: Deployment) -> None:
    with staged_file(bundle.path / RECORD) as draft:
        draft.write_text(json.dumps(asdict(deployment)) + "\n", encoding="utf-8")


def deployed_name(bundle: Bundle) -> str:
    try:
        last = last_deployment(bundle)
    except InputError:  # deploying again is how a damaged record is mended
        last = None
    return (last and last.name) or bundle.manifest.name


def last_deployment(bundle: Bundle) -> Deployment | None:
    file = bundle.path / RECORD
    try:
        return parse(Deployment, json.loads(file.read_bytes()), str(file))
    except FileNotFoundError:
        return None
    except (ValueError, RecursionError, InputError) as error:
        raise InputError(f"{file} is damaged.", "Deploy again, or delete it.") from error
