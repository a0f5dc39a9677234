"""TI's tools on this machine: find them, and compile with them."""

import os
import re
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from edgekit.bundle import Feed
from edgekit.errors import CheckFailed, EdgekitError, EnvironmentFault
from edgekit.hosts.base import Host, TimedOut
from edgekit.hosts.local import LocalHost
from edgekit.progress import tracked
from edgekit.runtime.runner import ACCELERATOR, COMPILER, Runner, start_runner
from edgekit.targets import Sdk
from edgekit.tidl.logs import read_log
from edgekit.tidl.options import PROTOTXT

TOOLS_VARIABLE = "TIDL_TOOLS_PATH"
_TOOLS = ("tidl_model_import_onnx.so", "libvx_tidl_rt.so", "PC_dsp_test_dl_algo.out", "ti_cnnperfsim.out")
_DIAGNOSTICS = ("tempDir/*paramDebug.csv", "tempDir/*layer_info.txt")
_PROBE_SECONDS = 120
# TI's tools pass paths to a shell unquoted, through short buffers.
_PLAIN_PATH = re.compile(r"[\w/.-]{1,100}", re.ASCII)


@dataclass(frozen=True)
class Workspace:
    """A runner, and a temporary folder whose path TI's tools can take."""

    runner: Runner
    folder: Path
    tools: Path


@dataclass(frozen=True)
class Toolchain:
    tools: Path
    python: str
    versions: dict[str, str] = field(default_factory=dict)
    host: Host = field(default_factory=LocalHost)

    @contextmanager
    def workspace(self) -> Iterator[Workspace]:
        plain = _PLAIN_PATH.fullmatch(tempfile.gettempdir()) or sys.platform == "win32"
        with tempfile.TemporaryDirectory(prefix="edgekit-", dir=None if plain else "/tmp") as name:
            folder, tools = Path(name), self.tools
            if not _PLAIN_PATH.fullmatch(str(tools)):
                tools = folder / "tools"
                tools.symlink_to(self.tools, target_is_directory=True)
            libraries = os.pathsep.join(filter(None, [str(tools), os.environ.get("LD_LIBRARY_PATH")]))
            env = {TOOLS_VARIABLE: str(tools), "LD_LIBRARY_PATH": libraries}
            with start_runner(self.host, [self.python], env) as runner:
                yield Workspace(runner, folder, tools)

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
            built = space.folder / "artifacts"
            built.mkdir()
            self.host.put(model, str(space.folder / "model.onnx"))
            if PROTOTXT in options:  # it lies beside the model
                options = {**options, PROTOTXT: str(space.folder / "model.prototxt")}
                self.host.put(model.with_suffix(".prototxt"), options[PROTOTXT])
            try:
                _run_compiler(space, frames, options, timeout)
            except EdgekitError as error:
                kept = _keep(space.runner.process.log)
                raise type(error)(error.cause, f"{error.remedy} The compiler's log is {kept}") from error
            for folder in (artifacts, logs):
                folder.mkdir(parents=True, exist_ok=True)
            (logs / "compile.log").write_text(space.runner.process.log, encoding="utf-8")
            for file in filter(Path.is_file, built.iterdir()):
                self.host.get(str(file), artifacts / file.name)
            for file in (file for pattern in _DIAGNOSTICS for file in built.glob(pattern)):
                self.host.get(str(file), logs / file.name)


def find_toolchain(spec: str, python: str | None, sdk: Sdk) -> Toolchain | None:
    """`spec` is auto, none or a folder. Tools that are there but cannot work raise an error."""
    folder = os.environ.get(TOOLS_VARIABLE) if spec == "auto" else spec
    if spec == "none" or not folder:
        return None
    toolchain = Toolchain(Path(folder).expanduser().absolute(), os.path.expanduser(python or sys.executable))
    if missing := [name for name in _TOOLS if not (toolchain.tools / name).is_file()]:
        problem = f"lacks {', '.join(missing)}" if toolchain.tools.is_dir() else "is not a folder"
        raise EnvironmentFault(
            f"{TOOLS_VARIABLE if spec == 'auto' else '--toolchain'} names {folder}, which {problem}.",
            f"Name the unpacked tidl_tools of release {sdk.tools_tag}, or pass --toolchain none.",
        )
    with toolchain.workspace() as space, space.runner.process.limit(_PROBE_SECONDS):
        found = space.runner.ask({"verb": "probe"}).fields
    if COMPILER not in found["providers"]:
        raise EnvironmentFault(
            f"{toolchain.python} has onnxruntime {found['versions']['onnxruntime']} without {COMPILER}: "
            f"it offers only {', '.join(found['providers'])}.",
            f"Install TI's onnxruntime_tidl wheel of release {sdk.tools_tag} in an environment of its own, "
            "and name its Python with --toolchain-python.",
        )
    return replace(
        toolchain, versions={f"toolchain_{key}": value for key, value in found["versions"].items()}
    )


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
    failures = "; ".join(read_log(space.runner.process.log).failures[:3])
    remedy = "Check that the tools are of the release given to --sdk."
    if not accelerated:
        raise CheckFailed(f"TI's compiler fell back to the CPU: {failures or 'it gave no reason'}", remedy)
    if failures:
        raise CheckFailed(f"TI's compiler reported a failure: {failures}", remedy)
    if not any(space.folder.glob("artifacts/*.bin")):
        raise CheckFailed("TI's compiler ended normally but wrote no .bin file.", remedy)


def _keep(log: str) -> str:
    with tempfile.NamedTemporaryFile(prefix="edgekit-compile-", suffix=".log", delete=False) as file:
        file.write(log.encode())
    return file.name
