"""Where a host name leads, as `ssh -G` reads the user's settings."""

import glob
import re
import shutil
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from edgekit.errors import EnvironmentFault, InputError
from edgekit.hosts.local import LocalHost

PASSWORD_VARIABLE = "EDGEKIT_SSH_PASSWORD"
_JUMP_PASSWORD_VARIABLE = "EDGEKIT_JUMP_PASSWORD"  # so that a gateway is never sent the board's
_DEFAULT_USER = "root"  # the login of TI's images
_DESTINATION = re.compile(
    r"(?:ssh://)?(?:(?P<user>\S+)@)?(?:\[(?P<v6>[\w:.%]+)\]|(?P<host>\w[\w.+-]*|[\w:.%]*:[\w.%]*:[\w.%]*))"
    r"(?::(?P<port>\d+))?"
)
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
    proxy_command: str | None = None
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
    alias, user = parts["v6"] or parts["host"], user or parts["user"]
    port = int(parts["port"]) if port is None and parts["port"] else port
    if port is not None and not 0 < port < 65536:
        raise InputError(f"The port of {alias} is {port}.", "Use one from 1 to 65535.")
    if jumps > _MAX_JUMPS:
        raise InputError(
            "The ProxyJump lines of ~/.ssh/config form a loop.", f"Set `ProxyJump none` for {alias}."
        )
    flags = [
        *(["-l", user] if user else []),
        *(["-p", str(port)] if port else []),
        *(["-J", route] if route else []),
    ]
    lists = _ask_ssh(alias, flags, is_jump=jumps > 0)
    entry = {key: values[0] for key, values in lists.items()}
    address, port, timeout = entry["hostname"], int(entry["port"]), entry.get("connecttimeout", "none")
    # ssh fills these in only when it connects.
    tokens = {"h": address, "p": str(port), "r": entry["user"], "n": alias, "d": str(Path.home()), "%": "%"}

    def filled(text: str) -> str:
        return re.sub("%(.)", lambda token: tokens.get(token[1], token[0]), text)

    # It prints a list of paths without their quotes.
    known_hosts = re.split(
        r" (?=[/~]|[A-Za-z]:[/\\])", f"{entry['userknownhostsfile']} {entry['globalknownhostsfile']}"
    )
    return Endpoint(
        address=address,
        port=port,
        user=entry["user"],
        key_name=entry.get("hostkeyalias", address if port == 22 else f"[{address}]:{port}").lower(),
        known_hosts=tuple(Path(name).expanduser() for name in known_hosts),
        identities=tuple(Path(filled(name)).expanduser() for name in lists.get("identityfile", ())),
        identities_only=entry["identitiesonly"] == "yes",
        timeout=float(timeout) if timeout not in ("none", "0") else 15,
        jump=_last_hop(entry["proxyjump"], jumps + 1) if "proxyjump" in entry else None,
        proxy_command=filled(entry["proxycommand"]) if "proxycommand" in entry else None,
    )


def _ask_ssh(alias: str, flags: list[str], *, is_jump: bool) -> dict[str, list[str]]:
    """The first value of a key wins, so edgekit's defaults go after the user's files."""
    if shutil.which("ssh") is None:
        raise EnvironmentFault("There is no `ssh` program on PATH.", "Install OpenSSH's client.")
    folder = Path.home() / ".ssh"
    lines = [
        f'Include "{glob.escape((folder / "config").as_posix())}" /etc/ssh/ssh_config',
        f'UserKnownHostsFile "{(folder / "known_hosts").as_posix().replace("%", "%%")}"',
        "" if is_jump else f"User {_DEFAULT_USER}",
    ]
    with tempfile.TemporaryDirectory() as scratch:
        (config := Path(scratch, "config")).write_text("\n".join(lines) + "\n", encoding="utf-8")
        done = LocalHost().run(["ssh", "-G", "-T", "-F", str(config), *flags, "--", alias])
    if done.status:
        reason = " ".join(done.log.split()).rstrip(".")
        raise InputError(
            f"Cannot read the SSH settings of {alias}: {reason}.", f"Mend them until `ssh -G {alias}` works."
        )
    found: dict[str, list[str]] = {}
    for key, _, value in (line.partition(" ") for line in done.output.splitlines()):
        found.setdefault(key, []).append(value)
    return found


def _last_hop(route: str, jumps: int) -> Endpoint:
    earlier, _, last = route.rpartition(",")
    hop = _find(last.strip(), None, None, earlier, jumps)
    return replace(hop, password_variable=_JUMP_PASSWORD_VARIABLE)
