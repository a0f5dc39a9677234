"""Where a host name leads, by `~/.ssh/config`."""

import getpass
import glob
import re
import shlex
from dataclasses import dataclass, replace
from pathlib import Path

import paramiko

from edgekit.errors import InputError

PASSWORD_VARIABLE = "EDGEKIT_SSH_PASSWORD"
_JUMP_PASSWORD_VARIABLE = "EDGEKIT_JUMP_PASSWORD"  # so that a gateway is never sent the board's
_DEFAULT_USER = "root"  # the login of TI's images
_DEFAULT_KEYS = ("~/.ssh/id_ed25519", "~/.ssh/id_ecdsa", "~/.ssh/id_rsa")
_DESTINATION = re.compile(
    r"(?:ssh://)?(?:(?P<user>\S+)@)?(?:\[(?P<v6>[\w:.%]+)\]|(?P<host>\w[\w.+-]*|[\w:.%]*:[\w.%]*:[\w.%]*))"
    r"(?::(?P<port>\d+))?"
)
_INCLUDE = re.compile(r"^[ \t]*include[ \t=]+(.*)$", re.IGNORECASE | re.MULTILINE)
_MAX_INCLUDE_DEPTH = 16
_MAX_JUMPS = 8


@dataclass(frozen=True, kw_only=True)
class Endpoint:
    address: str
    port: int
    user: str
    key_name: str  # how known_hosts lists it
    known_hosts: tuple[Path, ...]  # new keys go to the first
    identities: tuple[Path, ...]
    identities_only: bool
    timeout: float
    jump: "Endpoint | None" = None  # the host to reach it from
    password_variable: str = PASSWORD_VARIABLE


def find_endpoint(destination: str, user: str | None = None, port: int | None = None) -> Endpoint:
    """`destination` is `[user@]host[:port]`. What is given here wins over the file."""
    return _find(destination, user, port)


def _find(
    destination: str, user: str | None, port: int | None, route: str | None = None, jumps: int = 0
) -> Endpoint:
    """`route` replaces the host's own ProxyJump. `jumps` counts the hosts that lie behind it."""
    parts = _DESTINATION.fullmatch(destination)
    if parts is None:
        raise InputError(f"{destination!r} is not a host name.", "Give an address, an alias or USER@HOST.")
    alias, file = parts["v6"] or parts["host"], Path.home() / ".ssh" / "config"
    try:
        entry = paramiko.SSHConfig.from_text(_read(file)).lookup(alias)
        port = int(parts["port"] or entry.get("port", 22)) if port is None else port
        timeout = float(entry.get("connecttimeout", 0)) or 15
    except (paramiko.SSHException, ValueError, OSError) as error:
        raise InputError(f"Cannot read {file}: {error}.", "Mend that entry.") from error
    if not 0 < port < 65536:
        raise InputError(f"The port of {alias} is {port}.", "Use one from 1 to 65535.")
    route = route or entry.get("proxyjump", "none")
    if route.lower() == "none" and (entry.get("proxycommand") or "none").lower() != "none":
        raise InputError(
            f"{file} reaches {alias} through a ProxyCommand, which edgekit does not run.",
            "Use ProxyJump, or forward a port with `ssh -L` and give the board that port on localhost.",
        )
    if jumps > _MAX_JUMPS:
        raise InputError(f"The ProxyJump lines of {file} form a loop.", f"Set `ProxyJump none` for {alias}.")
    address = entry["hostname"]
    known_hosts = [
        *entry.get("userknownhostsfile", "~/.ssh/known_hosts").split(),
        *entry.get("globalknownhostsfile", "/etc/ssh/ssh_known_hosts").split(),
    ]
    return Endpoint(
        address=address,
        port=port,
        user=user or parts["user"] or entry.get("user") or (getpass.getuser() if jumps else _DEFAULT_USER),
        key_name=entry.get("hostkeyalias", address if port == 22 else f"[{address}]:{port}").lower(),
        known_hosts=tuple(Path(name).expanduser() for name in known_hosts),
        identities=tuple(Path(name).expanduser() for name in entry.get("identityfile", _DEFAULT_KEYS)),
        identities_only=entry.get("identitiesonly", "no").lower() == "yes",
        timeout=timeout,
        jump=None if route.lower() == "none" else _last_hop(route, jumps + 1),
    )


def _last_hop(route: str, jumps: int) -> Endpoint:
    earlier, _, last = route.rpartition(",")
    hop = _find(last.strip(), None, None, earlier, jumps)
    return replace(hop, password_variable=_JUMP_PASSWORD_VARIABLE)


def _read(file: Path, depth: int = 0) -> str:
    """The file with its Include lines expanded, which paramiko does not do."""
    if depth > _MAX_INCLUDE_DEPTH:
        raise ValueError("its Include lines form a loop")

    def included(line: re.Match[str]) -> str:
        folder = Path.home() / ".ssh"
        patterns = [Path(word).expanduser() for word in shlex.split(line[1], comments=True)]
        names = [name for pattern in patterns for name in sorted(glob.glob(str(pattern), root_dir=folder))]
        # The block that holds the Include goes on after it.
        blocks = re.findall(r"(?im)^[ \t]*(?:host|match)[ \t=].*$", line.string[: line.start()])
        resume = blocks[-1] if blocks else "Host *"
        return "".join(f"{_read(folder / name, depth + 1)}\n{resume}\n" for name in names)

    return _INCLUDE.sub(included, file.read_text("utf-8-sig", "replace")) if file.is_file() else ""
