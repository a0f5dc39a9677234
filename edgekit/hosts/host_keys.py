"""Whether a server is the one that `known_hosts` remembers."""

import shlex
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

import click
import paramiko

from edgekit.errors import EnvironmentFault
from edgekit.hosts.ssh_config import Endpoint


@dataclass(frozen=True)
class KnownKey:
    file: Path
    kind: str
    base64: str
    revoked: bool


def known_keys(endpoint: Endpoint) -> Iterator[KnownKey]:
    """paramiko's own reader knows neither wildcards nor `@revoked`, and stops at a bad line."""
    for file in filter(Path.is_file, endpoint.known_hosts):
        for line in file.read_text("utf-8", "replace").splitlines():
            words = line.removeprefix("@revoked").split()
            if len(words) >= 3 and _lists(words[0], endpoint.key_name):
                yield KnownKey(file, words[1], words[2], line.startswith("@revoked"))


def check_host_key(endpoint: Endpoint, key: paramiko.PKey, *, accept_unknown: bool) -> None:
    name, known = endpoint.key_name, list(known_keys(endpoint))
    same = [entry for entry in known if entry.base64 == key.get_base64()]
    if any(entry.revoked for entry in same):
        raise EnvironmentFault(f"The host key of {name} is revoked.", "Give the board a new host key.")
    if same:
        return
    if other := next((entry for entry in known if not entry.revoked), None):
        raise EnvironmentFault(
            f"The host key of {name} has changed, to {key.fingerprint}. Another machine may be answering.",
            "If you reflashed or replaced the board, forget the old key: "
            + shlex.join(["ssh-keygen", "-f", str(other.file), "-R", name]),
        )
    unknown = f"The host key of {name} is unknown: {key.get_name()} {key.fingerprint}."
    if not (accept_unknown or _user_agrees(f"{unknown}\nTrust it?")):
        raise EnvironmentFault(unknown, "If that is your board's key, pass --accept-host-key.")
    _remember(endpoint.known_hosts[0], f"{name} {key.get_name()} {key.get_base64()}\n")


def at_terminal() -> bool:
    return sys.stdin is not None and sys.stdin.isatty()


def _user_agrees(question: str) -> bool:
    return at_terminal() and click.confirm(question, err=True)


def _remember(file: Path, line: str) -> None:
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    unfinished = file.is_file() and file.read_bytes()[-1:] not in (b"", b"\n")
    with file.open("a", encoding="utf-8") as stream:
        stream.write("\n" * unfinished + line)


def _lists(patterns: str, name: str) -> bool:
    if patterns.startswith("|1|"):
        try:
            return paramiko.HostKeys.hash_host(name, patterns) == patterns
        except (ValueError, AssertionError):  # a damaged salt
            return False
    matching = [
        pattern
        for pattern in patterns.lower().split(",")
        if fnmatchcase(name, pattern.removeprefix("!").replace("[", "[[]"))
    ]
    return bool(matching) and not any(pattern.startswith("!") for pattern in matching)
