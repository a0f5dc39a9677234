"""Finding a board and connecting to it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

from edgekit.errors import InputError
from edgekit.recipe import BoardSettings, Recipe
from edgekit.runtime.board_facts import release_of

if TYPE_CHECKING:
    from edgekit.hosts.ssh import SshHost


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
