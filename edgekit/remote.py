"""Our end of the conversation with `board/runner.py`, which describes the messages."""

import json
import signal
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from edgekit.errors import EnvironmentFault
from edgekit.hosts import Host, Process
from edgekit.progress import log
from edgekit.resources import asset
from edgekit.tensors import Feed

COMPILER = "TIDLCompilationProvider"
ACCELERATOR = "TIDLExecutionProvider"
CPU = "CPUExecutionProvider"

_MARK = b"@edgekit "
# The source arrives on stdin, so nothing is installed and both ends are always of one version.
# The current folder leaves sys.path, lest a file in it pass for numpy or onnxruntime.
_BOOTSTRAP = (
    "import sys; sys.path[:] = filter(None, sys.path); "
    "exec(compile(sys.stdin.buffer.read({size}), 'runner.py', 'exec'))"
)
_SETUP_REMEDY = (
    "Name a Python that has numpy and TI's onnxruntime: --toolchain-python, or a board's `python`."
)


class RunnerFailed(EnvironmentFault):
    """The runner crashed, or onnxruntime raised an error."""


class RuntimeRaised(RunnerFailed):
    """onnxruntime raised an error, whose words are `reason`."""

    reason: str


@dataclass(frozen=True)
class Reply:
    fields: dict[str, Any]
    arrays: Feed


class RunnerProcess:
    def __init__(self, process: Process, where: str) -> None:
        self.process, self.where = process, where

    def ask(self, fields: Mapping[str, Any], arrays: Feed | None = None) -> Reply:
        """Send a job or a frame, and wait for the answer."""
        arrays = arrays or {}
        if "verb" in fields:
            log.debug("Asking %s: %s", self.where, {k: v for k, v in fields.items() if k != "unwritable"})
        specs = [
            {"name": name, "dtype": array.dtype.str, "shape": array.shape, "bytes": array.nbytes}
            for name, array in arrays.items()
        ]
        self.process.send(_MARK + json.dumps({**fields, "arrays": specs}).encode() + b"\n")
        for array in arrays.values():
            self.process.send(array.tobytes())
        reply = self._receive()
        if "error" not in reply.fields:
            return reply
        self.process.wait()
        error, kind = reply.fields["error"].strip().rstrip("."), reply.fields["kind"]
        if kind == "provider":
            raise EnvironmentFault(f"{self.where} has no {fields['provider']}: {error}.", _SETUP_REMEDY)
        if kind == "import":
            raise EnvironmentFault(f"{self.where} cannot load its runtime: {error}.", _SETUP_REMEDY)
        raised = RuntimeRaised(
            f"{self.where} failed: {error}.", "Check that its SDK is the one given to --sdk."
        )
        raised.reason = error
        raise raised

    def finish(self) -> None:
        if self.process.wait():
            raise self._ended()

    def _receive(self) -> Reply:
        # A login script may print before the runner starts.
        line = next((line for line in self.process.stdout if _MARK in line), b"")
        if not line.endswith(b"\n"):
            raise self._ended()
        fields, arrays = json.loads(line.partition(_MARK)[2]), {}
        for spec in fields.pop("arrays"):
            data = bytearray(self.process.stdout.read(spec["bytes"]))
            if len(data) < spec["bytes"]:
                raise self._ended()
            arrays[spec["name"]] = np.frombuffer(data, spec["dtype"]).reshape(spec["shape"])
        return Reply(fields, arrays)

    def _ended(self) -> EnvironmentFault:
        status = self.process.wait()
        last = "".join(f" Its last line: {line}" for line in self.process.log.strip().splitlines()[-1:])
        if status in (126, 127):  # the shell's codes for a program that it cannot start
            return EnvironmentFault(f"Cannot run {self.where}.{last}", _SETUP_REMEDY)
        names = {-member.value: member.name for member in signal.Signals}
        names |= {128 - number: name for number, name in names.items()}  # as a shell reports it
        how = f"died of {names[status]}" if status in names else f"ended unexpectedly with status {status}"
        return RunnerFailed(
            f"{self.where} {how}.{last}", "Check its free memory, and that its SDK is the one given to --sdk."
        )


@contextmanager
def start_runner(
    host: Host, python: Sequence[str], env: Mapping[str, str] | None = None
) -> Iterator[RunnerProcess]:
    source = asset("board/runner.py").read_bytes()
    # -u also unbuffers C's stdout, so a crash loses none of TI's log.
    with host.start([*python, "-u", "-c", _BOOTSTRAP.format(size=len(source))], env) as process:
        process.send(source)
        yield RunnerProcess(process, f"{python[-1]} on {host.name}")
