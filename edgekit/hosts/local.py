"""This machine. A command's children end with it, and all of them end with edgekit."""

import os
import shutil
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from io import BufferedReader
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen
from typing import IO, cast

from edgekit.errors import EnvironmentFault
from edgekit.hosts import Host, Process
from edgekit.progress import Advance

# `read` also returns when the pipe's other end closes, so this works even if edgekit gets SIGKILL.
_GUARD = 'read -r line; kill -s KILL -- "-$1"'


class LocalHost(Host):
    name = "this machine"

    def put(self, source: Path, destination: str, advance: Advance | None = None) -> None:
        self.get(str(source), Path(destination))
        if advance:
            advance(source.stat().st_size)

    def get(self, source: str, destination: Path) -> None:
        destination.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, destination)

    @contextmanager
    def start(self, command: Sequence[str], env: Mapping[str, str] | None = None) -> Iterator[Process]:
        environment = {**os.environ, **(env or {})}
        try:
            child = Popen(
                command, stdin=PIPE, stdout=PIPE, stderr=PIPE, env=environment, start_new_session=True
            )
        except OSError as error:
            raise EnvironmentFault(
                f"Cannot run {command[0]}: {error.strerror}.", "Check that the path names a program."
            ) from error
        process = _LocalProcess(self.name, child)
        try:
            yield process
        finally:
            process.kill()
            process.wait()
            process.stdout.close()


class _LocalProcess(Process):
    def __init__(self, host: str, child: Popen[bytes]) -> None:
        self._child, self._stdin = child, cast(IO[bytes], child.stdin)
        self._lock = threading.Lock()
        if sys.platform != "win32":
            guard = ["/bin/sh", "-c", _GUARD, "guard", str(child.pid)]
            self._guard = Popen(guard, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL, start_new_session=True)
        super().__init__(host, cast(BufferedReader, child.stdout), cast(BufferedReader, child.stderr))
        threading.Thread(target=self._end_orphans, daemon=True).start()

    def send(self, data: bytes) -> None:
        with suppress(OSError):
            self._stdin.write(data)
            self._stdin.flush()

    def kill(self) -> None:
        with self._lock:
            if sys.platform == "win32":
                if self._child.poll() is None:
                    subprocess.run(
                        ["taskkill", "/F", "/T", "/PID", str(self._child.pid)], capture_output=True
                    )
            elif self._guard.returncode is None:
                self._guard.communicate(b"\n")

    def close_stdin(self) -> None:
        with suppress(OSError):
            self._stdin.close()

    def _status(self) -> int:
        return self._child.wait()

    def _end_orphans(self) -> None:
        """Children that outlive the command would hold its pipes open."""
        self._child.wait()
        self.kill()
