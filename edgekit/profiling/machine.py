"""Where models are timed: this machine or a board. Both run `board/runner.py`, so they measure alike."""

import secrets
import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from edgekit.boards import connect_board
from edgekit.boards.remote_folder import RemoteFolder
from edgekit.boards.sdk import BoardFacts, read_facts
from edgekit.errors import EnvironmentFault, InputError
from edgekit.hosts import Host
from edgekit.hosts.local import LocalHost
from edgekit.progress import progress
from edgekit.recipe import BoardSettings, Optimization, ProfileSettings
from edgekit.remote import ACCELERATOR, COMPILER, RunnerProcess, start_runner

if TYPE_CHECKING:
    from edgekit.hosts.ssh import SshHost

_SUFFIX = "executionprovider"
_LEVELS = {
    "all": "ORT_ENABLE_ALL",
    "extended": "ORT_ENABLE_EXTENDED",
    "basic": "ORT_ENABLE_BASIC",
    "none": "ORT_DISABLE_ALL",
}
_ON_CUDA = ("CUDA", "Tensorrt", "NvTensorRTRTX")


@dataclass(frozen=True)
class Machine:
    host: Host
    python: str
    timeout: float

    @property
    def version(self) -> str:
        return str(self._probed["versions"]["onnxruntime"])

    def provider(self, name: str) -> str:
        """The full name of an installed provider, from that or a short one such as `cuda`."""
        installed: list[str] = self._probed["providers"]
        for provider in installed:
            if same_provider(name, provider):
                return provider
        raise EnvironmentFault(
            f"onnxruntime {self.version} on {self.host.name} has no provider {name!r}. "
            f"It has {', '.join(installed)}.",
            "Name one of those, or install a build of onnxruntime that has it.",
        )

    def runner(self) -> AbstractContextManager[RunnerProcess]:
        return start_runner(self.host, [self.python])

    @contextmanager
    def holding(self, folder: Path, files: Collection[str]) -> Iterator[str]:
        """Yield a folder there that holds these files of `folder`, for the length of the block."""
        yield str(folder.absolute())

    @cached_property
    def _probed(self) -> dict[str, Any]:
        with self.runner() as runner, runner.process.limit(self.timeout):
            return runner.ask({"verb": "probe"}).fields


@dataclass(frozen=True)
class Board(Machine):
    settings: BoardSettings
    facts: BoardFacts
    host: "SshHost"

    @contextmanager
    def holding(self, folder: Path, files: Collection[str]) -> Iterator[str]:
        """They lie beside the deployed bundles, since a board's /tmp is in its memory."""
        scratch = RemoteFolder.named(f"profiling-{secrets.token_hex(8)}", self.host, self.settings)
        size, free = sum((folder / name).stat().st_size for name in files), scratch.free_bytes()
        if free is not None and size > free:
            raise EnvironmentFault(
                f"{self.host.name} has {free / 1e6:.0f} MB free, and the model needs {size / 1e6:.0f} MB.",
                "Free some space there, or change the board's `dir`.",
            )
        try:
            with progress("Copying", size) as advance:
                for name in files:
                    self.host.put(folder / name, f"{scratch.folder}/{name}", advance)
            yield scratch.folder
        finally:
            with suppress(EnvironmentFault):  # what broke the connection matters more
                self.host.run(["rm", "-rf", "--", scratch.folder])


def same_provider(first: str, second: str) -> bool:
    return first.lower().removesuffix(_SUFFIX) == second.lower().removesuffix(_SUFFIX)


@contextmanager
def open_machine(board: BoardSettings | None, *, accept_host_key: bool) -> Iterator[Machine]:
    if board is None:
        yield Machine(LocalHost(), sys.executable, float("inf"))
        return
    if not board.host:
        raise InputError("--board is empty.", "Name a board, or leave the flag out.")
    with connect_board(board, accept_host_key=accept_host_key) as login:
        host = login.as_root() if board.sudo else login
        yield Board(host, board.python, board.timeout, board, read_facts(login))


@dataclass(frozen=True)
class Setup:
    provider: str
    options: Mapping[str, str]
    optimization: Optimization
    threads: int | None
    libraries: tuple[str, ...]

    def job(self) -> dict[str, Any]:
        """As the runner takes it. `device` is where outputs stay."""
        on_cuda = any(same_provider(name, self.provider) for name in _ON_CUDA)
        index = self.options.get("device_id", "0")
        device = ("cuda", int(index)) if on_cuda and index.isdecimal() else ("cpu", 0)
        return vars(self) | {"verb": "profile", "optimization": _LEVELS[self.optimization], "device": device}


@contextmanager
def setups_on(machine: Machine, settings: ProfileSettings) -> Iterator[list[Setup]]:
    """One for each provider. The libraries stay on the machine until the block ends."""
    providers = list(dict.fromkeys(map(machine.provider, settings.provider or ["cpu"])))
    if {ACCELERATOR, COMPILER} & set(providers):
        raise InputError("TIDL runs only compiled bundles.", "Name a bundle, and leave --provider out.")
    for library in settings.custom_ops:
        if not library.is_file():
            raise InputError(f"There is no library at {library}.", "Check the path of --custom-ops.")
    options = _options(settings.provider_options, providers)
    with ExitStack() as stack:
        libraries = tuple(
            f"{stack.enter_context(machine.holding(path.parent, [path.name]))}/{path.name}"
            for path in settings.custom_ops
        )
        yield [
            Setup(name, options[name], settings.optimization, settings.threads, libraries)
            for name in providers
        ]


def _options(given: Mapping[str, object], providers: list[str]) -> dict[str, dict[str, str]]:
    """A key is for every provider, unless it starts with the name of one and a colon."""
    options: dict[str, dict[str, str]] = {provider: {} for provider in providers}
    for key, value in given.items():
        prefix, colon, rest = key.partition(":")
        named = [provider for provider in providers if colon and same_provider(prefix, provider)]
        for provider in named or providers:
            options[provider][rest if named else key] = str(int(value) if isinstance(value, bool) else value)
    return options
