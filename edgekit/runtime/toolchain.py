"""TI's tools, wherever they are: find them, and compile with them."""

import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Self

from edgekit.bundle import Bundle, Feed
from edgekit.errors import CheckFailed, EdgekitError, EnvironmentFault
from edgekit.hosts.base import Host, TimedOut
from edgekit.progress import tracked
from edgekit.runtime.checks import require
from edgekit.runtime.installation import Installation, reach
from edgekit.runtime.payload import accelerator_files
from edgekit.runtime.runner import ACCELERATOR, COMPILER, Runner
from edgekit.runtime.toolchain_checks import examine
from edgekit.targets import Sdk
from edgekit.tidl.logs import failures_in
from edgekit.tidl.options import PROTOTXT

_DIAGNOSTICS = ("artifacts/tempDir/*paramDebug.csv", "artifacts/tempDir/*layer_info.txt")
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
    runner: Runner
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

    def compile(
        self,
        model: Path,
        frames: Sequence[Feed],
        options: Mapping[str, str],
        artifacts: Path,
        logs: Path,
        timeout: float,
    ) -> None:
        """Fill `artifacts` and `logs`. The frames are as `model` takes them."""
        with self.workspace() as space:
            self.host.put(model, str(space.folder / "model.onnx"))
            if PROTOTXT in options:  # it lies beside the model
                options = {**options, PROTOTXT: str(space.folder / "model.prototxt")}
                self.host.put(model.with_suffix(".prototxt"), options[PROTOTXT])
            try:
                _run_compiler(space, frames, options, timeout)
            except EdgekitError as error:
                kept = _keep(space.runner.process.log)
                raise type(error)(error.cause, f"{error.remedy} The compiler's log is {kept}") from error
            space.fetch("artifacts/*", artifacts)
            for pattern in _DIAGNOSTICS:
                space.fetch(pattern, logs)
            (logs / "compile.log").write_text(space.runner.process.log, encoding="utf-8")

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
        require(found.checks, "The toolchain")
        versions = {f"toolchain_{key}": value for key, value in found.versions.items()}
        return Toolchain(found.installation, versions, connection.pop_all())


def _run_compiler(
    space: Workspace, frames: Sequence[Feed], options: Mapping[str, str], timeout: float
) -> None:
    # TIDL writes its files on run number `calibration_frames`, and never if there are fewer.
    ours = {"tidl_tools_path": str(space.tools), "advanced_options:calibration_frames": str(len(frames))}
    job = {"verb": "compile", "provider": COMPILER, "folder": str(space.folder), "model": "model.onnx"}
    try:
        with space.runner.process.limit(timeout):
            session = space.runner.ask({**job, "artifacts": "artifacts", "options": {**options, **ours}})
            accelerated = bool({ACCELERATOR, COMPILER} & set(session.fields["providers"]))
            for frame in tracked(frames if accelerated else (), "Compiling with TIDL", len(frames)):
                space.runner.ask({}, frame)
            space.runner.finish()
    except TimedOut as error:
        raise EnvironmentFault(
            f"TI's compiler did not finish within {timeout:g} s and was stopped.",
            "Raise `timeout` under [compile] in edgekit.toml, or use fewer frames.",
        ) from error
    failures = "; ".join(failures_in(space.runner.process.log)[:3])
    remedy = "Check that the tools are of the release given to --sdk."
    if not accelerated:
        raise CheckFailed(f"TI's compiler fell back to the CPU: {failures or 'it gave no reason'}", remedy)
    if failures:
        raise CheckFailed(f"TI's compiler reported a failure: {failures}", remedy)
    if not space.files("artifacts/*.bin"):
        raise CheckFailed("TI's compiler ended normally but wrote no .bin file.", remedy)


def _keep(log: str) -> str:
    with tempfile.NamedTemporaryFile(prefix="edgekit-compile-", suffix=".log", delete=False) as file:
        file.write(log.encode())
    return file.name
