"""The place of one bundle on a connected board.

Beside its folder NAME lie .NAME.previous, for a rollback, and .NAME.deploying, where files arrive.

One deploy at a time holds `.lock`. Each script that moves folders also locks their parent, since it can
outlive a deploy that was killed. Both are flocks, which end with their holder.
"""

import json
import posixpath
import re
import secrets
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING

from edgekit.bundle import ARTIFACTS
from edgekit.errors import CheckFailed, EnvironmentFault, InputError
from edgekit.options import parse
from edgekit.progress import log
from edgekit.recipe import BoardSettings

if TYPE_CHECKING:
    from edgekit.hosts.ssh import SshHost


_SCRIPT_SECONDS = 300
_WAIT_SECONDS = 600

# In these scripts $1 is the bundle's folder, $2 the work folder and $3 the previous bundle.
# `.edgekit` holds the Label, and marks a folder as ours to replace.
_NEAREST = 'while [ ! -e "$1" ]; do set -- "$(dirname -- "$1")"; done\n'
_TURN = 'mkdir -p -- "$(dirname -- "$1")"; exec 9< "$(dirname -- "$1")"; flock 9\n'
_HOLD = """
mkdir -p -- "$1"; [ -e "$1/.lock" ] || : > "$1/.lock"
exec 9< "$1/.lock"
flock -n 9 || { echo @waiting; flock 9; }
echo @held; read -r line
"""
# A killed deploy's swap may still come. Renamed, its folder is out of reach before any of it is removed.
_RECOVER = """
if [ -d "$2/old" ]; then
    if [ -e "$1" ]; then rm -rf "$3"; mv "$2/old" "$3"; else mv "$2/old" "$1"; fi
fi
for entry in "$2"/*.new; do [ ! -d "$entry" ] || mv "$entry" "$entry-left"; done
"""
# What earlier tries of the same files ($6) left is copied, because their writers may still have it open.
_STAGE = """
for entry in "$2/$6".*-left; do
    if [ -d "$entry" ]; then mkdir -p "$4"; cp -R "$entry/." "$4" || :; fi
done
for entry in "$2"/*; do [ "$entry" = "$4" ] || rm -rf "$entry" || :; done
mkdir -p "$4"
printf %s "$5" > "$4/.edgekit"
"""
# It finishes even if the connection drops. After a power cut, _RECOVER mends what it left.
_SWAP = f"""
trap '' HUP INT TERM PIPE
[ -f "$4/.edgekit" ] || {{ echo "another deploy took over" >&2; exit 1; }}
mkdir -p "$2"
if [ -e "$1" ]; then mv "$1" "$2/old"; fi
mv "$4" "$1" || {{ mv "$2/old" "$1"; exit 1; }}
{_RECOVER}
rm -rf "$2" || :
"""
_LIST = '[ ! -d "$1" ] || { cd "$1"; find . -name __pycache__ -prune -o ! -type d -print0; }'
_CARRY = 'while [ $# -gt 0 ]; do mkdir -p "${2%/*}"; rm -f "$2"; cp -pP "$1" "$2"; shift 2; done'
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
        except (ValueError, RecursionError, InputError):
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

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Wait for other deploys, and mend what a killed one left."""
        parent = posixpath.dirname(self.folder) or "."
        with self.host.start(["sh", "-ec", _HOLD, "edgekit", parent]) as holder:
            with holder.limit(_WAIT_SECONDS):
                for line in holder.stdout:
                    if line.endswith(b"@held\n"):
                        break
                    if line.endswith(b"@waiting\n"):
                        log.warning("Waiting for another deploy to %s to end.", self.host.name)
                else:
                    holder.wait()
                    raise self._unusable(holder.log.strip() or "it cannot be locked")
            self._shell(_TURN + _RECOVER, *self._places)
            yield

    def stage(self, key: str, label: Label) -> "RemoteFolder":
        """A folder of its own for files to arrive in. It starts with what tries with this key left."""
        incoming = RemoteFolder(self.host, f"{self._beside('deploying')}/{key}.{secrets.token_hex(4)}.new")
        self._shell(_TURN + _STAGE, *self._places, incoming.folder, json.dumps(asdict(label)), key)
        return incoming

    def copy_to(self, other: "RemoteFolder", files: Iterable[str]) -> None:
        if paths := [f"{side.folder}/{file}" for file in files for side in (self, other)]:
            self._shell(_COPY, *paths)

    def swap_in(self, incoming: "RemoteFolder", files: Collection[str]) -> None:
        """What is here now becomes the previous bundle. The user's additions stay, unless among `files`."""
        added = self._additions() - set(files)
        if paths := [f"{side.folder}/{file}" for file in sorted(added) for side in (self, incoming)]:
            self._shell(_CARRY, *paths)
        self._shell("sync")
        self._shell(_TURN + _SWAP, *self._places, incoming.folder)

    def _additions(self) -> set[str]:
        label = self.label() or Label()
        found = {name.removeprefix("./") for name in self._shell(_LIST, self.folder).split("\0")[:-1]}
        # Under a damaged label, old artifacts must not pass for the user's files.
        ours = label.hashes or {name for name in found if name.startswith((f"{ARTIFACTS}/", "model/"))}
        return found - {".edgekit", *ours}

    def roll_back(self) -> Label:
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
        self.swap_in(previous, label.hashes)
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
