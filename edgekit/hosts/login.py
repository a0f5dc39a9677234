"""Logging in: with nothing, the agent's keys, key files, then a password."""

import getpass
import os
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

import paramiko

from edgekit.errors import EnvironmentFault
from edgekit.hosts.host_keys import at_terminal
from edgekit.hosts.ssh_config import PASSWORD_VARIABLE, Endpoint

SUDO_VARIABLE = "EDGEKIT_SUDO_PASSWORD"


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
