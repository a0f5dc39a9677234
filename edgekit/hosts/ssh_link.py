"""Opening an SSH connection: the route, the handshake and the login."""

import logging
import socket
import subprocess
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

import paramiko
from paramiko.common import MSG_CHANNEL_CLOSE, MSG_CHANNEL_FAILURE, MSG_CHANNEL_WINDOW_ADJUST

from edgekit.errors import EnvironmentFault
from edgekit.hosts import Unreachable
from edgekit.hosts.ssh_config import Endpoint
from edgekit.hosts.ssh_login import check_host_key, known_keys, log_in
from edgekit.hosts.ssh_process import BROKEN
from edgekit.progress import log

_ECDSA_KEY = "/etc/dropbear/dropbear_ecdsa_host_key"
_CHECK_ROUTE = "Check that it is on, the network, and its address in edgekit.toml or ~/.ssh/config."


# Without a handler, logging prints paramiko's tracebacks for faults that we report ourselves.
logging.getLogger("paramiko").addHandler(logging.NullHandler())


@contextmanager
def open_transport(name: str, endpoint: Endpoint, *, accept_host_key: bool) -> Iterator[paramiko.Transport]:
    where = f"{name} ({endpoint.address}, port {endpoint.port})"
    log.debug("Connecting to %s as %s.", where, endpoint.user)
    with ExitStack() as stack:
        link: socket.socket | paramiko.Channel
        if jump := endpoint.jump:
            gateway = open_transport(f"the jump host of {name}", jump, accept_host_key=accept_host_key)
            link = _tunnel(stack.enter_context(gateway), endpoint, f"{where} from {jump.address}")
        elif endpoint.proxy_command:
            link = stack.enter_context(_through_command(endpoint.proxy_command))
            where = f"{name}, through its ProxyCommand,"
        else:
            link = stack.enter_context(_dial(endpoint, where))
        transport = stack.enter_context(closing(Transport(link)))
        try:
            _prefer_known_key_types(transport, endpoint)
            transport.start_client(timeout=endpoint.timeout)
            check_host_key(endpoint, transport.get_remote_server_key(), accept_unknown=accept_host_key)
            log_in(transport, endpoint)
        except paramiko.ssh_exception.IncompatiblePeer as error:
            raise _incompatible(where, error) from error
        except (paramiko.SSHException, EOFError, ConnectionError) as error:
            raise Unreachable(
                f"{where} did not complete the SSH handshake: {str(error) or 'it hung up'}.",
                "Check the port, and that `ssh` can log in.",
            ) from error
        transport.set_keepalive(15)
        yield transport


def _dial(endpoint: Endpoint, where: str) -> socket.socket:
    try:
        link = socket.create_connection((endpoint.address, endpoint.port), endpoint.timeout)
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", None) or error
        raise Unreachable(f"Cannot reach {where}: {reason}.", _CHECK_ROUTE) from error
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return link


@contextmanager
def _through_command(command: str) -> Iterator[socket.socket]:
    """As for ssh, it is a line of shell whose stdin and stdout carry the connection."""
    ours, theirs = socket.socketpair()
    with theirs:
        child = subprocess.Popen(f"exec {command}", shell=True, stdin=theirs.fileno(), stdout=theirs.fileno())
    try:
        with ours:
            yield ours
    finally:
        child.kill()
        child.wait()


def _tunnel(gateway: paramiko.Transport, endpoint: Endpoint, where: str) -> paramiko.Channel:
    try:
        return gateway.open_channel(
            "direct-tcpip", (endpoint.address, endpoint.port), ("127.0.0.1", 0), timeout=endpoint.timeout
        )
    except BROKEN as error:
        raise Unreachable(
            f"Cannot reach {where}: {getattr(error, 'text', error)}.",
            f"{_CHECK_ROUTE} The jump host must allow TCP forwarding.",
        ) from error


def _prefer_known_key_types(transport: paramiko.Transport, endpoint: Endpoint) -> None:
    """A server with several keys must show one that we can check."""
    known = {key.kind for key in known_keys(endpoint)}
    if "ssh-rsa" in known:
        known |= {"rsa-sha2-256", "rsa-sha2-512"}
    options = transport.get_security_options()
    options.key_types = sorted(options.key_types, key=lambda kind: kind not in known)


def _incompatible(where: str, error: Exception) -> EnvironmentFault:
    if "host key" not in str(error):
        return EnvironmentFault(
            f"{where} offers no algorithm that edgekit accepts: {error}.", "Update its SSH server."
        )
    return EnvironmentFault(
        f"{where} offers no host key that edgekit accepts. Dropbear before 2020.79 signs its RSA key "
        "with SHA-1, which is no longer safe.",
        "Log in with `ssh -o HostKeyAlgorithms=+ssh-rsa`, and run "
        f"`dropbearkey -t ecdsa -f {_ECDSA_KEY}`. Add `-r {_ECDSA_KEY}` to DROPBEAR_EXTRA_ARGS in "
        "/etc/default/dropbear, and restart the board.",
    )


class Transport(paramiko.Transport):
    """paramiko's own thread can answer a close while ours is about to send on that channel.

    Servers end the whole connection at such a late message, so it is dropped.
    """

    def __init__(self, link: Any) -> None:
        self._closed_channels: set[int] = set()
        self._in_order = threading.RLock()  # a blocked write can send a keepalive
        super().__init__(link)

    def open_channel(self, *arguments: Any, **options: Any) -> paramiko.Channel:
        channel = super().open_channel(*arguments, **options)
        self._closed_channels.discard(channel.remote_chanid)  # servers reuse the numbers
        return channel

    def _send_message(self, data: paramiko.Message) -> None:
        packet = data.asbytes()
        kind, number = packet[0], int.from_bytes(packet[1:5])
        with self._in_order:
            if MSG_CHANNEL_WINDOW_ADJUST <= kind <= MSG_CHANNEL_FAILURE and number in self._closed_channels:
                return
            if kind == MSG_CHANNEL_CLOSE:
                self._closed_channels.add(number)
            super()._send_message(data)  # type: ignore[misc]
