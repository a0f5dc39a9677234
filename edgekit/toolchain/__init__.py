"""TI's tools, wherever they are: find them, and open a workspace there."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Self

from edgekit.bundle import Bundle
from edgekit.bundle.files import accelerator_files
from edgekit.errors import EnvironmentFault, require_setup
from edgekit.hosts import Host
from edgekit.remote import RunnerProcess
from edgekit.targets import Sdk
from edgekit.toolchain.checks import examine
from edgekit.toolchain.installation import Installation, reach

_FOLDER_SECONDS = 120
# TI's tools pass paths to a shell unquoted, through short buffers, so only plain ones will do.
_PLAIN_PATH = re.compile(r"[\w/.-]{1,100}", re.ASCII)
# The script holds a folder until stdin closes. In a session of its own, it clears up even after a kill.
_HOLD_FOLDER = """
trap '' HUP PIPE
parent=${TMPDIR:-/tmp}
case $parent in [!/]* | *[!A-Za-z0-9_/.-]*) parent=/tmp;; esac
[ ${#parent} -le 80 ] || parent=/tmp
folder=$(mktemp -d "$parent/edgekit-XXXXXXXX") || exit
mkdir "$folder/artifacts" && ln -s "$1" "$folder/tools" && printf '\\n@folder %s\\n' "$folder" && read -r line
rm -rf "$folder"
"""
_LIST = """cd "$1" && for file in $2; do if [ -f "$file" ]; then printf '\\0%s' "$file"; fi; done"""


@dataclass(frozen=True)
class Workspace:
    """A runner, and a temporary folder on the tools' host whose path they can take."""

    host: Host
    runner: RunnerProcess
    folder: PurePosixPath
    tools: PurePosixPath

    def files(self, pattern: str) -> list[PurePosixPath]:
        """The files in the folder that match a glob."""
        listing = self.host.run(["sh", "-c", _LIST, "edgekit", str(self.folder), pattern]).output
        return [self.folder / name for name in listing.split("\0")[1:]]

    def put(self, bundle: Bundle) -> None:
        """Copy there what the emulator needs."""
        for name in accelerator_files(bundle):
            self.host.put(bundle.path / name, str(self.folder / name))

    def fetch(self, pattern: str, destination: Path) -> None:
        destination.mkdir(parents=True, exist_ok=True)
        for file in self.files(pattern):
            self.host.get(str(file), destination / file.name)


@dataclass(frozen=True)
class Toolchain:
    """Tools that passed every check. Leaving its `with` block ends their container or connection."""

    installation: Installation
    versions: dict[str, str]
    _connection: ExitStack

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._connection.close()

    @property
    def host(self) -> Host:
        return self.installation.host

    @contextmanager
    def workspace(self) -> Iterator[Workspace]:
        with self._folder() as folder:
            real = self.installation.tools
            tools = PurePosixPath(real) if _PLAIN_PATH.fullmatch(real) else folder / "tools"
            with replace(self.installation, tools=str(tools)).runner() as runner:
                yield Workspace(self.host, runner, folder, tools)

    @contextmanager
    def _folder(self) -> Iterator[PurePosixPath]:
        command = ["setsid", "--wait", "sh", "-c", _HOLD_FOLDER, "edgekit", self.installation.tools]
        with self.host.start(command) as holder:
            try:
                with holder.limit(_FOLDER_SECONDS):
                    line = next((line for line in holder.stdout if line.startswith(b"@folder ")), None)
                if line is None:
                    holder.wait()
                    raise EnvironmentFault(
                        f"Cannot make a temporary folder on {self.host.name}: {holder.log.strip()}.",
                        "Check TMPDIR or /tmp there, and its free space.",
                    )
                yield PurePosixPath(line.decode().split()[1])
            finally:
                with suppress(EnvironmentFault), holder.limit(_FOLDER_SECONDS):
                    holder.wait()


def find_toolchain(
    spec: str, python: str | None, sdk: Sdk, *, accept_host_key: bool = False
) -> Toolchain | None:
    """`spec` is the value of --toolchain. Tools that cannot work raise one error with every problem."""
    with ExitStack() as connection:
        given = connection.enter_context(
            reach(spec, python, sdk, accept_host_key=accept_host_key, build=True)
        )
        if given is None:
            return None
        found = examine(given, sdk)
        require_setup(found.checks, "The toolchain")
        versions = {f"toolchain_{key}": value for key, value in found.versions.items()}
        return Toolchain(found.installation, versions, connection.pop_all())
