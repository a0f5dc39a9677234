"""Running TI's compiler."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from edgekit import bundle
from edgekit.errors import CheckFailed, EdgekitError, EnvironmentFault
from edgekit.hosts import TimedOut
from edgekit.progress import tracked
from edgekit.remote import ACCELERATOR, COMPILER
from edgekit.tensors import Feed
from edgekit.tidl import options as keys
from edgekit.tidl.artifacts.logs import failures_in
from edgekit.tidl.simulate.ranges import RANGES_FILE, Entry, Ranges, pinned, read_entries
from edgekit.toolchain import Toolchain, Workspace

_DIAGNOSTICS = ("artifacts/tempDir/*paramDebug.csv", "artifacts/tempDir/*layer_info.txt")
_WRONG_RELEASE = "Check that the tools are of the release given to --sdk."


def compile_with(
    tools: Toolchain,
    folder: Path,
    frames: Sequence[Feed],
    options: Mapping[str, str],
    ranges: Ranges | None,
    timeout: float,
) -> None:
    """Fill the artifacts and logs of a bundle's folder. The frames are as its model takes them."""
    logs, unwritable = folder / bundle.LOGS, {}
    logs.mkdir(exist_ok=True)
    if ranges is not None:
        unwritable[keys.RANGES] = pinned(_list_layers(tools, folder, frames[0], options, timeout), ranges)
        (logs / RANGES_FILE).write_text(unwritable[keys.RANGES], encoding="utf-8")
    with _compiling(tools, folder, options) as (space, placed):
        _run_compiler(space, frames, placed, unwritable, timeout)
        space.fetch("artifacts/*", folder / bundle.ARTIFACTS)
        for pattern in _DIAGNOSTICS:
            space.fetch(pattern, logs)
        (logs / "compile.log").write_text(space.runner.process.log, encoding="utf-8")


def _list_layers(
    tools: Toolchain, folder: Path, frame: Feed, options: Mapping[str, str], timeout: float
) -> list[Entry]:
    with _compiling(tools, folder, options) as (space, placed), tempfile.TemporaryDirectory() as scratch:
        _run_compiler(space, [frame], {**placed, keys.RANGES: str(space.folder / RANGES_FILE)}, {}, timeout)
        space.fetch(RANGES_FILE, Path(scratch))
        try:
            return read_entries(Path(scratch, RANGES_FILE).read_text(encoding="utf-8"))
        except (FileNotFoundError, ValueError) as error:
            raise CheckFailed(
                "TI's compiler did not list its layers, so their ranges cannot be set.", _WRONG_RELEASE
            ) from error


@contextmanager
def _compiling(
    tools: Toolchain, folder: Path, options: Mapping[str, str]
) -> Iterator[tuple[Workspace, Mapping[str, str]]]:
    """A workspace that holds the model, and the options with that workspace's paths."""
    with tools.workspace() as space:
        space.host.put(folder / bundle.MODEL, str(space.folder / "model.onnx"))
        placed = {**options, "tidl_tools_path": str(space.tools)}
        if keys.PROTOTXT in options:
            placed[keys.PROTOTXT] = str(space.folder / "model.prototxt")
            space.host.put(folder / bundle.PROTOTXT, placed[keys.PROTOTXT])
        try:
            yield space, placed
        except EdgekitError as error:
            kept = _keep(space.runner.process.log)
            raise type(error)(error.cause, f"{error.remedy} The compiler's log is {kept}") from error


def _run_compiler(
    space: Workspace,
    frames: Sequence[Feed],
    options: Mapping[str, str],
    unwritable: Mapping[str, str],
    timeout: float,
) -> None:
    """`unwritable` has the text of each option that names a file to be read only."""
    job = {
        "verb": "compile",
        "provider": COMPILER,
        "folder": str(space.folder),
        "model": "model.onnx",
        "artifacts": "artifacts",
        # TIDL writes its files on run number `calibration_frames`, and never if there are fewer.
        "options": {**options, keys.FRAMES: str(len(frames))},
        "unwritable": unwritable,
    }
    try:
        with space.runner.process.limit(timeout):
            session = space.runner.ask(job)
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
    if not accelerated:
        raise CheckFailed(
            f"TI's compiler fell back to the CPU: {failures or 'it gave no reason'}", _WRONG_RELEASE
        )
    if failures:
        raise CheckFailed(f"TI's compiler reported a failure: {failures}", _WRONG_RELEASE)
    if not space.files("artifacts/*.bin"):
        raise CheckFailed("TI's compiler ended normally but wrote no .bin file.", _WRONG_RELEASE)


def _keep(log: str) -> str:
    with tempfile.NamedTemporaryFile(prefix="edgekit-compile-", suffix=".log", delete=False) as file:
        file.write(log.encode())
    return file.name
