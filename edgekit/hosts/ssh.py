"""A machine reached over SSH. Files travel through `cat`, because boards often lack SFTP."""

import posixpath
import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import paramiko

from edgekit.errors import EnvironmentFault
from edgekit.hosts import Completed, ConnectionLost, Host, Process
from edgekit.hosts.ssh_config import Endpoint
from edgekit.hosts.ssh_link import open_transport
from edgekit.hosts.ssh_login import SUDO_VARIABLE, sudo_password
from edgekit.hosts.ssh_process import (
    BROKEN,
    GRACE_TENTHS,
    GUARD,
    LAUNCH,
    PACKET,
    READY,
    SILENCE_SECONDS,
    SshProcess,
)
from edgekit.progress import Advance

_BLOCK = 8 * PACKET
_STALL_SECONDS = 120
_NOT_FOUND = 127
_RETRIES = 4


@contextmanager
def connect(name: str, endpoint: Endpoint, *, accept_host_key: bool) -> Iterator["SshHost"]:
    with open_transport(name, endpoint, accept_host_key=accept_host_key) as transport:
        yield SshHost(name, transport)


@dataclass
class SshHost(Host):
    """A command ends with its children when it is killed, its block is left, or the link is lost."""

    name: str
    _transport: paramiko.Transport
    _sudo: tuple[str, ...] = ()
    _password: str | None = field(default=None, repr=False)  # for sudo, on stdin: never on a command line

    def as_root(self) -> "SshHost":
        """The same connection, with every command run through `sudo`."""
        # -k ignores a remembered password, so sudo behaves the same every time.
        root = replace(self, _sudo=("sudo", "-k", "-n", "--"))
        tried = root._try()
        if tried.status not in (0, _NOT_FOUND) and (password := sudo_password(self.name)) is not None:
            root = replace(self, _sudo=("sudo", "-k", "-S", "-p", "", "--"), _password=password)
            tried = root._try()
        if tried.status:
            raise EnvironmentFault(
                f"Cannot use sudo on {self.name}: {' '.join(tried.log.split()).rstrip('.')}.",
                f"Give its password at the prompt or in {SUDO_VARIABLE}. As root, leave out `sudo = true`.",
            )
        return root

    def put(self, source: Path, destination: str, advance: Advance | None = None, offset: int = 0) -> None:
        """With an offset, the file there already holds that many bytes, and gets the rest."""
        script = f'mkdir -p -- "$1" && cat {">>" if offset else ">"} "$2"'
        command = ["sh", "-c", script, "put", posixpath.dirname(destination) or ".", destination]
        with source.open("rb") as file, closing(self._open(command)) as process:
            file.seek(offset)
            while block := file.read(_BLOCK):
                with process.limit(_STALL_SECONDS):
                    process.send(block)
                if not self._transport.is_active():
                    raise ConnectionLost.to(self.name)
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
        with closing(self._open(["sh", "-c", LAUNCH, "edgekit", *command])) as process:
            terms = (self._ready(process), SILENCE_SECONDS, GRACE_TENTHS)
            with closing(self._open(["sh", "-c", GUARD, "guard", *map(str, terms)])) as guard:
                self._ready(guard)
                process.launch(guard)
                try:
                    yield process
                finally:
                    process.kill()

    def _open(self, command: Sequence[str], retries: int = _RETRIES) -> SshProcess:
        channel = None
        try:
            channel = self._transport.open_session(timeout=_STALL_SECONDS)
            process = SshProcess(self.name, self._transport, channel)
            with process.limit(_STALL_SECONDS):
                channel.exec_command("exec " + shlex.join([*self._sudo, *command]))
        except BROKEN as error:
            # When any child exits, Dropbear 2022.83 closes the channels that have no command yet.
            if retries and channel is not None and self._transport.is_active():
                return self._open(command, retries - 1)
            raise ConnectionLost.to(self.name) from error
        if self._password is not None:
            process.send(self._password.encode() + b"\n")
        return process

    def _ready(self, process: Process) -> int:
        """The process id that a script announces, past whatever a login script prints."""
        with process.limit(_STALL_SECONDS):
            for line in process.stdout:
                if READY in line and line.endswith(b"\n"):
                    return int(line.partition(READY)[2])
            status = process.wait()
        raise EnvironmentFault(
            f"Cannot start a command on {self.name}: {process.log.strip() or f'status {status}'}.",
            "Check that `ssh` can run `sh` there.",
        )

    def _try(self) -> Completed:
        with closing(self._open(["sh", "-c", ":"])) as process, process.limit(_STALL_SECONDS):
            return Completed(process.wait(), "", process.log)

    def _finish(self, process: Process, action: str) -> None:
        with process.limit(_STALL_SECONDS):
            status = process.wait()
        if status:
            raise EnvironmentFault(
                f"Cannot {action} on {self.name}: {process.log.strip() or f'status {status}'}.",
                "Check the path, its permissions and the free space there.",
            )
