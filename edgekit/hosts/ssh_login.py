"""Both sides prove who they are: the server by `known_hosts`, and we by a key or a password."""

import getpass
import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

import click
import paramiko

from edgekit.errors import EnvironmentFault
from edgekit.hosts.ssh_config import PASSWORD_VARIABLE, Endpoint

SUDO_VARIABLE = "EDGEKIT_SUDO_PASSWORD"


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


def log_in(transport: paramiko.Transport, endpoint: Endpoint) -> None:
    methods = ["publickey", "password"]
    try:
        transport.auth_none(endpoint.user)  # how TI's images let root in
    except paramiko.BadAuthenticationType as refusal:
        methods = refusal.allowed_types
    except paramiko.AuthenticationException:
        pass
    if not transport.is_authenticated() and "publickey" in methods:
        _try_keys(transport, endpoint)
    if not transport.is_authenticated() and {"password", "keyboard-interactive"} & set(methods):
        _try_password(transport, endpoint)
    if not transport.is_authenticated():
        raise EnvironmentFault(
            f"{endpoint.address} refused the login as {endpoint.user}. It takes: {', '.join(methods)}.",
            "Check the board's `user`. Add your key with `ssh-copy-id`, or give the password at the "
            f"prompt or in {endpoint.password_variable}.",
        )


def sudo_password(host: str) -> str | None:
    """Usually the login's own."""
    password = os.environ.get(SUDO_VARIABLE, os.environ.get(PASSWORD_VARIABLE))
    if password is None and at_terminal():
        return getpass.getpass(f"Password for sudo on {host}: ")
    return password


def _try_keys(transport: paramiko.Transport, endpoint: Endpoint) -> None:
    for key in _keys(endpoint):
        with suppress(paramiko.SSHException):
            transport.auth_publickey(endpoint.user, key)
        if transport.is_authenticated() or not transport.is_active():
            return


def _try_password(transport: paramiko.Transport, endpoint: Endpoint) -> None:
    password = os.environ.get(endpoint.password_variable)
    if password is None and at_terminal():
        password = getpass.getpass(f"Password of {endpoint.user}@{endpoint.address}: ")
    if password is not None:
        with suppress(paramiko.SSHException):
            transport.auth_password(endpoint.user, password)


def _keys(endpoint: Endpoint) -> Iterator[paramiko.PKey]:
    """Keys that need no question come first."""
    locked = []
    for file in filter(Path.is_file, endpoint.identities):
        if key := _load(file, None):
            yield key
        else:
            locked.append(file)
    halves = [file if file.suffix == ".pub" else Path(f"{file}.pub") for file in endpoint.identities]
    listed = "".join(file.read_text(errors="replace") for file in halves if file.is_file())
    with suppress(paramiko.SSHException), closing(paramiko.Agent()) as agent:
        yield from (
            key for key in agent.get_keys() if not endpoint.identities_only or key.get_base64() in listed
        )
    for file in locked if at_terminal() else ():
        if key := _load(file, getpass.getpass(f"Passphrase of {file} (Enter skips it): ").encode()):
            yield key


def _load(file: Path, passphrase: bytes | None) -> paramiko.PKey | None:
    try:
        return paramiko.PKey.from_path(file, passphrase)  # type: ignore[arg-type]  # bytes suit every version
    except (paramiko.SSHException, paramiko.pkey.UnknownKeyType, TypeError, ValueError, OSError):
        return None
