"""Copying a model's files to a board: only what it lacks, over as many connections as it takes."""

import hashlib
import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from edgekit.boards import connect_board
from edgekit.boards.remote_folder import Label, RemoteFile, RemoteFolder
from edgekit.boards.sdk import check_match, read_facts, require_known
from edgekit.bundle import ARTIFACTS, MANIFEST, Bundle, sha256
from edgekit.bundle.files import deployed_files
from edgekit.errors import CheckFailed, EnvironmentFault, InputError
from edgekit.hosts import ConnectionLost, TimedOut, Unreachable
from edgekit.progress import log, progress
from edgekit.recipe import BoardSettings

_MODEL_SUFFIXES = {".onnx", ".tflite"}
_PAUSES = (1.0, 2.0, 5.0, 15.0)  # seconds before each new try
_SPARE_BYTES = 1_000_000  # for folders and half-used blocks


@dataclass(frozen=True)
class FileSet:
    path: Path
    hashes: dict[str, str]  # file: SHA-256
    sdk: str | None

    @classmethod
    def of_bundle(cls, bundle: Bundle, *, cpu: bool) -> "FileSet":
        return cls(bundle.path, deployed_files(bundle, cpu=cpu), bundle.manifest.tools)

    @classmethod
    def of_folder(cls, path: Path, sdk: str | None) -> "FileSet":
        """TI's layout has no manifest. Deeper folders, such as tempDir, hold only the compiler's scratch."""
        found = (
            file for folder in ("", "model", ARTIFACTS) for file in sorted((path / folder).glob("[!.]*"))
        )
        files = list(filter(Path.is_file, found))
        if not any(file.suffix in _MODEL_SUFFIXES for file in files):
            raise CheckFailed(
                f"{path} has artifacts but no .onnx or .tflite model, and a board needs both.",
                f"Name the folder that holds model/ and {ARTIFACTS}/, or put the compiled model in model/.",
            )
        hashes = {file.relative_to(path).as_posix(): sha256(file) for file in files}
        return cls(path, hashes, sdk)

    @property
    def origin(self) -> str:
        """What stays the same when a bundle is compiled again."""
        return str(self.path.resolve())

    def size(self, file: str) -> int:
        return (self.path / file).stat().st_size


@contextmanager
def writable_folder(name: str, board: BoardSettings, *, accept_host_key: bool) -> Iterator[RemoteFolder]:
    """Through sudo only where it has to be, so that files in the login's home stay the login's."""
    with connect_board(board, accept_host_key=accept_host_key) as host:
        remote = RemoteFolder.named(name, host, board)
        yield RemoteFolder(host.as_root(), remote.folder) if board.sudo and not remote.writable() else remote


@dataclass
class Upload:
    files: FileSet
    board: BoardSettings
    name: str
    cpu: bool
    replace_other: bool  # whether it may take the place of a bundle from elsewhere
    sent_bytes: int = 0
    warnings: list[str] = field(default_factory=list)

    def run(self, *, accept_host_key: bool) -> str:
        """Returns the folder on the board."""
        pauses, connected = list(_PAUSES), False
        while True:
            try:
                with writable_folder(self.name, self.board, accept_host_key=accept_host_key) as remote:
                    connected = True
                    self._install(remote)
                    return remote.folder
            except (ConnectionLost, TimedOut, Unreachable) as error:
                if isinstance(error, Unreachable) and not connected:
                    raise
                if not pauses:
                    raise EnvironmentFault(
                        f"Gave up after {len(_PAUSES) + 1} tries. {error.cause}",
                        "Check the board's power supply and network. The next deploy resumes this one.",
                    ) from error
                log.warning(f"{error.cause} Trying again in {pauses[0]:g} s.")
                time.sleep(pauses.pop(0))

    def _install(self, remote: RemoteFolder) -> None:
        self.warnings = []
        if not self.cpu:
            # Only a manifest tells which onnxruntime the artifacts are for.
            facts = read_facts(remote.host, self.board.python if MANIFEST in self.files.hashes else None)
            self.warnings = check_match(facts, self.board, self.files.sdk)
            require_known(facts, self.board)
        with remote.locked():
            self._replace(remote)

    def _replace(self, remote: RemoteFolder) -> None:
        hashes = self.files.hashes
        label = remote.label()
        if label and label.hashes != hashes:
            self._check_origin(remote, label)
        changed = remote.differing(hashes)
        if label and label.hashes == hashes and not changed:
            return  # a swap would cost the previous bundle

        key = hashlib.sha256(json.dumps(hashes, sort_keys=True).encode()).hexdigest()[:16]
        incoming = remote.stage(key, Label(self.files.origin, hashes))
        lacking = {
            name: file for name, file in incoming.survey(hashes).items() if file.sha256 != hashes[name]
        }
        self._check_space(remote, sum(self.files.size(name) - file.size for name, file in lacking.items()))
        remote.copy_to(incoming, (name for name in lacking if name not in changed))
        self._send(
            incoming, {name: self._resumable(name, lacking[name]) for name in changed if name in lacking}
        )
        if damaged := incoming.differing(hashes):
            raise CheckFailed(
                f"{', '.join(damaged)} arrived damaged on {remote.host.name}. Its last bundle is untouched.",
                "Check the board's storage, then deploy again.",
            )
        remote.swap_in(incoming, hashes)

    def _check_origin(self, remote: RemoteFolder, label: Label) -> None:
        if label.origin in (None, self.files.origin):
            return
        if not self.replace_other:
            raise InputError(
                f"{remote.folder} on {remote.host.name} holds another bundle, deployed from {label.origin}.",
                f"Pass --name with a new name to keep both, or with {self.name!r} to replace that one.",
            )
        self.warnings.append(f"This replaced the bundle from {label.origin}. --rollback brings it back.")

    def _check_space(self, remote: RemoteFolder, size: int) -> None:
        from rich.filesize import decimal

        free, needed = remote.free_bytes(), size + _SPARE_BYTES
        if free is None:
            self.warnings.append(f"{remote.host.name} does not tell its free space.")
        elif free < needed:
            raise EnvironmentFault(
                f"{remote.host.name} has {decimal(free)} free for {remote.folder}, "
                f"and needs {decimal(needed)}.",
                "Free some space there, or set another `dir` for the board in edgekit.toml.",
            )

    def _resumable(self, name: str, there: RemoteFile) -> int:
        """How many bytes of a file have arrived intact."""
        with (self.files.path / name).open("rb") as file:
            return there.size if hashlib.sha256(file.read(there.size)).hexdigest() == there.sha256 else 0

    def _send(self, incoming: RemoteFolder, offsets: dict[str, int]) -> None:
        total = sum(self.files.size(name) - offset for name, offset in offsets.items())
        with progress(f"Copying to {incoming.host.name}", total) as advance:

            def count(size: float) -> None:
                self.sent_bytes += int(size)
                advance(size)

            for name, offset in offsets.items():
                incoming.host.put(self.files.path / name, f"{incoming.folder}/{name}", count, offset)
