"""The place of one bundle on a connected board.

Beside its folder NAME lie .NAME.previous, for a rollback, and .NAME.deploying, where files arrive.
"""

import json
import posixpath
import re
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING

from edgekit.errors import CheckFailed, EnvironmentFault, InputError
from edgekit.options import parse
from edgekit.recipe import BoardSettings

if TYPE_CHECKING:
    from edgekit.hosts.ssh import SshHost


_SCRIPT_SECONDS = 300

# In these scripts $1 is the bundle's folder, $2 the work folder and $3 the previous bundle.
# `.edgekit` holds the Label, and marks a folder as ours to replace.
_NEAREST = 'while [ ! -e "$1" ]; do set -- "$(dirname -- "$1")"; done\n'
_RECOVER = """
if [ -d "$2/old" ]; then
    if [ -e "$1" ]; then rm -rf "$3"; mv "$2/old" "$3"; else mv "$2/old" "$1"; fi
fi
"""
_STAGE = """
for entry in "$2"/*; do [ "$entry" = "$4" ] || rm -rf "$entry"; done
mkdir -p "$4"
printf %s "$5" > "$4/.edgekit"
"""
# It finishes even if the connection drops. After a power cut, _RECOVER mends what it left.
_SWAP = f"""
trap '' HUP INT TERM PIPE
mkdir -p "$2"
if [ -e "$1" ]; then mv "$1" "$2/old"; fi
mv "$4" "$1" || {{ mv "$2/old" "$1"; exit 1; }}
{_RECOVER}
rm -rf "$2"
"""
_LABEL = (
    'if [ -f "$1/.edgekit" ]; then cat "$1/.edgekit"; elif [ -e "$1" ]; then echo foreign; else echo none; fi'
)
_SURVEY = """
for file; do
    if [ -f "$file" ]; then echo $(wc -c < "$file") $(sha256sum < "$file"); else echo 0 missing; fi
done
"""
_COPY = 'while [ $# -gt 0 ]; do mkdir -p "${2%/*}"; cp "$1" "$2"; shift 2; done'


@dataclass(frozen=True)
class Label:
    """What a deploy put in a folder."""

    origin: str | None = None
    hashes: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class RemoteFile:
    size: int
    sha256: str


@dataclass(frozen=True)
class RemoteFolder:
    host: "SshHost"
    folder: str

    @classmethod
    def named(cls, name: str, host: "SshHost", board: BoardSettings) -> "RemoteFolder":
        parent = re.sub(r"^~(/+|$)", "", board.dir)
        folder = posixpath.normpath(posixpath.join(parent, folder_name(name)))
        return cls(host, f"./{folder}" if folder.startswith("-") else folder)

    def label(self) -> Label | None:
        """None if there is no such folder."""
        text = self._shell(_LABEL, self.folder).strip()
        if text == "foreign":
            raise InputError(
                f"{self.folder} on {self.host.name} was not made by edgekit, so it is left alone.",
                "Move it away, or pass another --name.",
            )
        try:
            return None if text == "none" else parse(Label, json.loads(text), self.folder)
        except (ValueError, InputError):
            return Label()

    def survey(self, files: Iterable[str]) -> dict[str, RemoteFile]:
        names = list(files)
        lines = self._shell(_SURVEY, *(f"{self.folder}/{name}" for name in names)).splitlines()
        found = [line.split() for line in lines]
        if len(found) != len(names) or any(len(words) < 2 for words in found):
            raise self._unusable("it cannot run `wc` and `sha256sum` on the files there")
        return {name: RemoteFile(int(words[0]), words[1]) for name, words in zip(names, found, strict=True)}

    def differing(self, hashes: Mapping[str, str]) -> list[str]:
        """The files that are missing there, or have another SHA-256."""
        return [name for name, file in self.survey(hashes).items() if file.sha256 != hashes[name]]

    def writable(self) -> bool:
        script = _NEAREST + '[ ! -w "$1" ] || echo yes'
        return bool(self._shell(script, posixpath.dirname(self.folder) or "."))

    def free_bytes(self) -> int | None:
        available = re.search(r"(\d+)\s+\d+%", self._shell(_NEAREST + 'df -Pk "$1" || :', self.folder))
        return 1024 * int(available[1]) if available else None

    def recover(self) -> None:
        self._shell(_RECOVER, *self._places)

    def stage(self, key: str, label: Label) -> "RemoteFolder":
        """A folder for files to arrive in. It keeps what an earlier try with this key left."""
        incoming = RemoteFolder(self.host, f"{self._beside('deploying')}/{key}")
        self._shell(_STAGE, *self._places, incoming.folder, json.dumps(asdict(label)))
        return incoming

    def copy_to(self, other: "RemoteFolder", files: Iterable[str]) -> None:
        if paths := [f"{side.folder}/{file}" for file in files for side in (self, other)]:
            self._shell(_COPY, *paths)

    def swap_in(self, incoming: "RemoteFolder") -> None:
        """What is here now becomes the previous bundle."""
        self._shell("sync")
        self._shell(_SWAP, *self._places, incoming.folder)

    def roll_back(self) -> Label:
        self.recover()
        self.label()  # it refuses a folder that is not ours
        previous = RemoteFolder(self.host, self._beside("previous"))
        if (label := previous.label()) is None:
            raise InputError(
                f"{self.host.name} holds no earlier version of {self.folder}.",
                "Check --name, or deploy the bundle that you want.",
            )
        if damaged := previous.differing(label.hashes):
            raise CheckFailed(
                f"The earlier version of {self.folder} has changed since its deploy: {', '.join(damaged)}.",
                "Nothing was rolled back. Deploy that bundle again.",
            )
        self.swap_in(previous)
        return label

    @property
    def _places(self) -> tuple[str, str, str]:
        return self.folder, self._beside("deploying"), self._beside("previous")

    def _beside(self, suffix: str) -> str:
        parent, name = posixpath.split(self.folder)
        return posixpath.join(parent, f".{name}.{suffix}")

    def _shell(self, script: str, *arguments: str) -> str:
        done = self.host.run(["sh", "-ec", script, "edgekit", *arguments], timeout=_SCRIPT_SECONDS)
        if done.status:
            raise self._unusable(done.log.strip() or f"status {done.status}")
        return done.output

    def _unusable(self, reason: str) -> EnvironmentFault:
        return EnvironmentFault(
            f"Cannot use {self.folder} on {self.host.name}: {reason}.",
            "Check the board's `dir`, its permissions and the free space there.",
        )


def folder_name(name: str) -> str:
    """One visible path component, whatever a manifest says."""
    return re.sub(r"^\.|[/\x00-\x1f]", "_", name) or "model"
