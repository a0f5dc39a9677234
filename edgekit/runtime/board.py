"""A board, and the folder on it that holds a bundle."""

import posixpath
import re
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace

from edgekit.bundle import Bundle
from edgekit.errors import CheckFailed, EnvironmentFault, InputError
from edgekit.hosts.base import Host
from edgekit.progress import progress
from edgekit.recipe import BoardSettings, Recipe

_SCRIPT_SECONDS = 300
_FOREIGN = 73

# In these scripts $1 is the bundle's folder and $2 is edgekit's work folder beside it.
# `.edgekit` marks a folder as ours to replace.
_PREPARE = f"""
if [ -d "$2/old" ] && [ ! -e "$1" ]; then mv "$2/old" "$1"; fi
if [ -e "$1" ] && [ ! -f "$1/.edgekit" ]; then exit {_FOREIGN}; fi
rm -rf "$2"
mkdir -p "$2/$3"
: > "$2/$3/.edgekit"
"""
# It finishes even if the connection drops. After a power cut, _PREPARE puts the old bundle back.
_SWAP = """
trap '' HUP INT TERM PIPE
sync
if [ -e "$1" ]; then mv "$1" "$2/old"; fi
mv "$2/$3" "$1" || { mv "$2/old" "$1"; exit 1; }
rm -rf "$2"
"""
_HASH = """
for file; do
    if [ -f "$file" ]; then sum=$(sha256sum < "$file"); else sum=missing; fi
    echo "sha256=$sum"
done
"""


def resolve_board(name: str, recipe: Recipe) -> BoardSettings:
    """The table of that name in edgekit.toml, or else a host as `ssh` would understand it."""
    board = recipe.boards.get(name, BoardSettings())
    return replace(board, host=board.host or name)


@dataclass(frozen=True)
class Slot:
    """The place of one bundle on a connected board."""

    host: Host
    folder: str

    def differing(self, hashes: Mapping[str, str]) -> list[str]:
        """The files that are missing there, or have another SHA-256."""
        output = self._shell(_HASH, *(f"{self.folder}/{name}" for name in hashes))
        found = dict(zip(hashes, re.findall(r"sha256=(\w+)", output), strict=False))
        return [name for name in hashes if found.get(name) != hashes[name]]

    def install(self, bundle: Bundle, hashes: Mapping[str, str]) -> int:
        """Copy these files beside the folder, check them and swap them in. Returns the bytes sent."""
        parent, name = posixpath.split(self.folder)
        work, token = posixpath.join(parent, f".{name}.deploying"), secrets.token_hex(4)
        self._shell(_PREPARE, self.folder, work, token)
        incoming = Slot(self.host, f"{work}/{token}")
        size = sum((bundle.path / file).stat().st_size for file in hashes)
        with progress(f"Copying to {self.host.name}", size) as advance:
            for file in hashes:
                self.host.put(bundle.path / file, f"{incoming.folder}/{file}", advance)
        if damaged := incoming.differing(hashes):
            raise CheckFailed(
                f"{', '.join(damaged)} arrived damaged on {self.host.name}. Its last bundle is untouched.",
                "Check the board's storage, then deploy again.",
            )
        self._shell(_SWAP, self.folder, work, token)
        return size

    def _shell(self, script: str, *arguments: str) -> str:
        done = self.host.run(["sh", "-ec", script, "edgekit", *arguments], timeout=_SCRIPT_SECONDS)
        if done.status == _FOREIGN:
            raise InputError(
                f"{self.folder} on {self.host.name} was not made by edgekit, so it is left alone.",
                "Move it away, or set another `dir` for the board in edgekit.toml.",
            )
        if done.status:
            reason = done.log.strip() or f"status {done.status}"
            raise EnvironmentFault(
                f"Cannot use {self.folder} on {self.host.name}: {reason}.",
                "Check the board's `dir`, its permissions and the free space there.",
            )
        return done.output


@contextmanager
def connect_board(settings: BoardSettings, *, accept_host_key: bool) -> Iterator[Host]:
    from edgekit.hosts.ssh import connect
    from edgekit.hosts.ssh_config import find_endpoint

    name = settings.host or ""
    endpoint = find_endpoint(name, settings.user, settings.port)
    with connect(name, endpoint, accept_host_key=accept_host_key) as host:
        yield host


@contextmanager
def open_slot(bundle: Bundle, board: BoardSettings, *, accept_host_key: bool) -> Iterator[Slot]:
    # One visible path component, whatever the manifest says.
    name = re.sub(r"^\.|[/\x00-\x1f]", "_", bundle.manifest.name) or "model"
    parent = re.sub(r"^~(/+|$)", "", board.dir)
    folder = posixpath.normpath(posixpath.join(parent, name))
    with connect_board(board, accept_host_key=accept_host_key) as link:
        yield Slot(link, f"./{folder}" if folder.startswith("-") else folder)
