"""Bringing a parcel to a board: only what it lacks, over as many connections as it takes."""

import hashlib
import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from edgekit.bundle import MANIFEST
from edgekit.errors import CheckFailed, EnvironmentFault, InputError
from edgekit.hosts.base import ConnectionLost, TimedOut, Unreachable
from edgekit.progress import announce, progress
from edgekit.recipe import BoardSettings
from edgekit.runtime.board import connect_board
from edgekit.runtime.board_facts import check_match, read_facts
from edgekit.runtime.parcel import Parcel
from edgekit.runtime.slot import Label, RemoteFile, Slot

_PAUSES = (1.0, 2.0, 5.0, 15.0)  # seconds before each new try
_SPARE_BYTES = 1_000_000  # for folders and half-used blocks


@contextmanager
def writable_slot(name: str, board: BoardSettings, *, accept_host_key: bool) -> Iterator[Slot]:
    """Through sudo only where it has to be, so that files in the login's home stay the login's."""
    with connect_board(board, accept_host_key=accept_host_key) as host:
        slot = Slot.named(name, host, board)
        yield Slot(host.as_root(), slot.folder) if board.sudo and not slot.writable() else slot


@dataclass
class Delivery:
    parcel: Parcel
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
                with writable_slot(self.name, self.board, accept_host_key=accept_host_key) as slot:
                    connected = True
                    self._install(slot)
                    return slot.folder
            except (ConnectionLost, TimedOut, Unreachable) as error:
                if isinstance(error, Unreachable) and not connected:
                    raise
                if not pauses:
                    raise EnvironmentFault(
                        f"Gave up after {len(_PAUSES) + 1} tries. {error.cause}",
                        "Check the board's power supply and network. The next deploy resumes this one.",
                    ) from error
                announce(f"{error.cause} Trying again in {pauses[0]:g} s.")
                time.sleep(pauses.pop(0))

    def _install(self, slot: Slot) -> None:
        hashes = self.parcel.hashes
        self.warnings = []
        if not self.cpu:
            # Only a manifest tells which onnxruntime the artifacts are for.
            facts = read_facts(slot.host, self.board.python if MANIFEST in hashes else None)
            self.warnings = check_match(facts, self.board, self.parcel.sdk)
        slot.recover()
        label = slot.label()
        if label and label.hashes != hashes:
            self._check_origin(slot, label)
        changed = slot.differing(hashes)
        if label and label.hashes == hashes and not changed:
            return  # a swap would cost the previous bundle

        key = hashlib.sha256(json.dumps(hashes, sort_keys=True).encode()).hexdigest()[:16]
        incoming = slot.stage(key, Label(self.parcel.origin, hashes))
        lacking = {
            name: file for name, file in incoming.survey(hashes).items() if file.sha256 != hashes[name]
        }
        self._check_space(slot, sum(self.parcel.size(name) - file.size for name, file in lacking.items()))
        slot.copy_to(incoming, (name for name in lacking if name not in changed))
        self._send(
            incoming, {name: self._resumable(name, lacking[name]) for name in changed if name in lacking}
        )
        if damaged := incoming.differing(hashes):
            raise CheckFailed(
                f"{', '.join(damaged)} arrived damaged on {slot.host.name}. Its last bundle is untouched.",
                "Check the board's storage, then deploy again.",
            )
        slot.swap_in(incoming)

    def _check_origin(self, slot: Slot, label: Label) -> None:
        if label.origin in (None, self.parcel.origin):
            return
        if not self.replace_other:
            raise InputError(
                f"{slot.folder} on {slot.host.name} holds another bundle, deployed from {label.origin}.",
                f"Pass --name with a new name to keep both, or with {self.name!r} to replace that one.",
            )
        self.warnings.append(f"This replaced the bundle from {label.origin}. --rollback brings it back.")

    def _check_space(self, slot: Slot, size: int) -> None:
        from rich.filesize import decimal

        free, needed = slot.free_bytes(), size + _SPARE_BYTES
        if free is None:
            self.warnings.append(f"{slot.host.name} does not tell its free space.")
        elif free < needed:
            raise EnvironmentFault(
                f"{slot.host.name} has {decimal(free)} free for {slot.folder}, and needs {decimal(needed)}.",
                "Free some space there, or set another `dir` for the board in edgekit.toml.",
            )

    def _resumable(self, name: str, there: RemoteFile) -> int:
        """How many bytes of a file have arrived intact."""
        with (self.parcel.path / name).open("rb") as file:
            return there.size if hashlib.sha256(file.read(there.size)).hexdigest() == there.sha256 else 0

    def _send(self, incoming: Slot, offsets: dict[str, int]) -> None:
        total = sum(self.parcel.size(name) - offset for name, offset in offsets.items())
        with progress(f"Copying to {incoming.host.name}", total) as advance:

            def count(size: float) -> None:
                self.sent_bytes += int(size)
                advance(size)

            for name, offset in offsets.items():
                incoming.host.put(self.parcel.path / name, f"{incoming.folder}/{name}", count, offset)
