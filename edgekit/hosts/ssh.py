"""A machine reached over SSH. Files travel through `cat`, because boards often lack SFTP."""

import io
import logging
import posixpath
import shlex
import socket
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import paramiko

from edgekit.errors import EnvironmentFault
from edgekit.hosts.base import Advance, Host, Process
from edgekit.hosts.host_keys import check_host_key, known_keys
from edgekit.hosts.login import log_in
from edgekit.hosts.ssh_config import Endpoint

_PACKET = 32 * 1024  # larger writes are several times slower
_BLOCK = 8 * _PACKET
_STALL_SECONDS = 120
_BROKEN = (paramiko.SSHException, EOFError, OSError)

# Without a handler, logging prints paramiko's tracebacks for faults that we report ourselves.
logging.getLogger("paramiko").addHandler(logging.NullHandler())


@contextmanager
def connect(name: str, endpoint: Endpoint, *, accept_host_key: bool) -> Iterator["SshHost"]:
    where = f"{name} ({endpoint.address}, port {endpoint.port})"
    try:
        link = socket.create_connection((endpoint.address, endpoint.port), endpoint.timeout)
    except (OSError, UnicodeError) as error:
        raise EnvironmentFault(
            f"Cannot reach {where}: {getattr(error, 'strerror', None) or error}.",
            "Check that the board is on, the network, and its address in edgekit.toml or ~/.ssh/config.",
        ) from error
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with closing(link), closing(paramiko.Transport(link)) as transport:
        try:
            _prefer_known_key_types(transport, endpoint)
            transport.start_client(timeout=endpoint.timeout)
            check_host_key(endpoint, transport.get_remote_server_key(), accept_unknown=accept_host_key)
            log_in(transport, endpoint)
        except paramiko.ssh_exception.IncompatiblePeer as error:
            raise EnvironmentFault(
                f"{where} offers no algorithm that edgekit accepts: {error}.",
                "An old Dropbear signs RSA keys with SHA-1. Give it an ECDSA host key with `dropbearkey`.",
            ) from error
        except (paramiko.SSHException, EOFError, ConnectionError) as error:
            raise EnvironmentFault(
                f"{where} did not complete the SSH handshake: {str(error) or 'it hung up'}.",
                "Check the port, and that `ssh` can log in.",
            ) from error
        transport.set_keepalive(15)
        yield SshHost(name, transport)


def _prefer_known_key_types(transport: paramiko.Transport, endpoint: Endpoint) -> None:
    """A server with several keys must show one that we can check."""
    known = {key.kind for key in known_keys(endpoint)}
    if "ssh-rsa" in known:
        known |= {"rsa-sha2-256", "rsa-sha2-512"}
    options = transport.get_security_options()
    options.key_types = sorted(options.key_types, key=lambda kind: kind not in known)


class SshHost(Host):
    def __init__(self, name: str, transport: paramiko.Transport) -> None:
        self.name, self._transport = name, transport

    def put(self, source: Path, destination: str, advance: Advance | None = None) -> None:
        folder = posixpath.dirname(destination) or "."
        command = ["sh", "-c", 'mkdir -p -- "$1" && cat > "$2"', "put", folder, destination]
        with source.open("rb") as file, self.start(command) as process:
            while block := file.read(_BLOCK):
                with process.limit(_STALL_SECONDS):
                    process.send(block)
                if advance:
                    advance(len(block))
            self._finish(process, f"write {destination}")

    def get(self, source: str, destination: Path) -> None:
        destination.parent.mkdir(parents=True, exist_ok=True)
        with self.start(["cat", "--", source]) as process, destination.open("wb") as file:
            while True:
                with process.limit(_STALL_SECONDS):
                    if not file.write(process.stdout.read(_BLOCK)):
                        break
            self._finish(process, f"read {source}")

    @contextmanager
    def start(self, command: Sequence[str], env: Mapping[str, str] | None = None) -> Iterator[Process]:
        if env:
            command = ["env", *(f"{key}={value}" for key, value in env.items()), *command]
        try:
            channel = self._transport.open_session(timeout=_STALL_SECONDS)
            process = _SshProcess(self.name, self._transport, channel)
            with process.limit(_STALL_SECONDS):
                channel.exec_command("exec " + shlex.join(command))
        except _BROKEN as error:
            raise _connection_lost(self.name) from error
        try:
            yield process
        finally:
            with suppress(*_BROKEN):
                channel.close()

    def _finish(self, process: Process, action: str) -> None:
        with process.limit(_STALL_SECONDS):
            status = process.wait()
        if status:
            raise EnvironmentFault(
                f"Cannot {action} on {self.name}: {process.log.strip() or f'status {status}'}.",
                "Check the path, its permissions and the free space there.",
            )


class _SshProcess(Process):
    def __init__(self, host: str, transport: paramiko.Transport, channel: paramiko.Channel) -> None:
        self._transport, self._channel = transport, channel
        stdout, stderr = _Stream(channel.recv), _Stream(channel.recv_stderr)
        super().__init__(host, io.BufferedReader(stdout, _PACKET), io.BufferedReader(stderr, _PACKET))

    def send(self, data: bytes) -> None:
        with suppress(*_BROKEN):
            for start in range(0, len(data), _PACKET):
                self._channel.sendall(data[start : start + _PACKET])

    def kill(self) -> None:
        self._transport.close()  # closing only the channel would wait for a board that is silent

    def close_stdin(self) -> None:
        with suppress(*_BROKEN):
            self._channel.shutdown_write()

    def _status(self) -> int:
        status = self._channel.recv_exit_status()
        if status < 0 and not self._transport.is_active():
            raise _connection_lost(self._host)
        return 255 if status < 0 else status  # paramiko does not pass on which signal it was


class _Stream(io.RawIOBase):
    def __init__(self, receive: Callable[[int], bytes]) -> None:
        self._receive = receive

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = b""
        with suppress(*_BROKEN):
            data = self._receive(len(buffer))
        buffer[: len(data)] = data
        return len(data)


def _connection_lost(name: str) -> EnvironmentFault:
    return EnvironmentFault(
        f"The connection to {name} was lost.", "Check its power supply and network, then try again."
    )
