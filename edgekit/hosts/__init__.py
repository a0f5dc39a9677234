"""A machine on which to put a file, run a command and get a file: here, in Docker or over SSH."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from io import BufferedReader
from pathlib import Path

from edgekit.errors import EnvironmentFault
from edgekit.progress import Advance

_DRAIN_SECONDS = 5


class TimedOut(EnvironmentFault):
    """A command passed its time limit and was ended."""


class Unreachable(EnvironmentFault):
    """No connection came about."""


class ConnectionLost(EnvironmentFault):
    @classmethod
    def to(cls, host: str) -> "ConnectionLost":
        return cls(
            f"The connection to {host} was lost.", "Check its power supply and network, then try again."
        )


@dataclass(frozen=True)
class Completed:
    status: int
    output: str
    log: str


class Process(ABC):
    """A running command. Its stderr is collected as it comes, so that it never blocks on it."""

    def __init__(self, host: str, stdout: BufferedReader, stderr: BufferedReader) -> None:
        self.stdout = stdout
        self._host = host
        self._log = bytearray()
        self._drain = threading.Thread(target=self._collect, args=(stderr,), daemon=True)
        self._drain.start()

    @abstractmethod
    def send(self, data: bytes) -> None:
        """Write to stdin. If the command has ended, the data is dropped and `wait` tells why."""

    @abstractmethod
    def kill(self) -> None:
        """End the command and its children from any thread, and release whoever waits for it."""

    @abstractmethod
    def close_stdin(self) -> None: ...

    @abstractmethod
    def _status(self) -> int: ...

    def wait(self) -> int:
        """Close stdin and return the exit status, which after signal N is -N, or a shell's 128 + N."""
        self.close_stdin()
        status = self._status()
        self._drain.join(_DRAIN_SECONDS)
        return status

    @property
    def log(self) -> str:
        return bytes(self._log).decode(errors="replace")

    @contextmanager
    def limit(self, seconds: float) -> Iterator[None]:
        """Kill the command and raise TimedOut if the block takes longer than `seconds`."""
        expired = threading.Event()

        def expire() -> None:
            expired.set()
            self.kill()

        timer = threading.Timer(min(seconds, threading.TIMEOUT_MAX), expire)
        timer.daemon = True
        timer.start()
        try:
            yield
        except Exception:
            if not expired.is_set():  # otherwise it is only an effect of the kill
                raise
        finally:
            timer.cancel()
        if expired.is_set():
            self._drain.join(_DRAIN_SECONDS)
            raise TimedOut(
                f"No answer from {self._host} within {seconds:g} s.",
                "Try again. If it is a board, check its power supply and network, and restart it.",
            )

    def _collect(self, stderr: BufferedReader) -> None:
        with stderr:
            while chunk := stderr.read1():
                self._log += chunk


class Host(ABC):
    """A machine. Commands are lists of words, and no word is ever read as shell syntax."""

    name: str

    @abstractmethod
    def put(self, source: Path, destination: str, advance: Advance | None = None) -> None:
        """Copy a file there, making its folder. `advance` is told of the bytes sent."""

    @abstractmethod
    def get(self, source: str, destination: Path) -> None:
        """Copy a file from there."""

    @abstractmethod
    def start(
        self, command: Sequence[str], env: Mapping[str, str] | None = None
    ) -> AbstractContextManager[Process]:
        """Start a command to talk to while it runs. Leaving the block ends it."""

    def run(self, command: Sequence[str], *, timeout: float = 120) -> Completed:
        with self.start(command) as process, process.limit(timeout):
            process.close_stdin()
            output = process.stdout.read()
            return Completed(process.wait(), output.decode(errors="replace"), process.log)
