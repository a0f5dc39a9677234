"""Running a bundle in TI's runtime: on the emulator, with or without layer traces, or on a board."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from edgekit.boards import connect_board, deployed_name
from edgekit.boards.remote_folder import RemoteFolder
from edgekit.boards.sdk import check_match, read_facts
from edgekit.bundle import ARTIFACTS, MODEL, SIM, Bundle, Manifest
from edgekit.bundle.files import accelerator_files, cpu_files
from edgekit.errors import CheckFailed
from edgekit.hosts import TimedOut
from edgekit.recipe import BoardSettings
from edgekit.remote import ACCELERATOR, CPU, Reply, RunnerFailed, RunnerProcess, start_runner
from edgekit.runners import Inference, LatencySplit
from edgekit.tensors import Array, Feed, TensorSpec
from edgekit.tidl.artifacts.logs import failures_in
from edgekit.toolchain import Toolchain

_DSP_LOGGER = "/opt/vision_apps/vx_app_arm_remote_log.out"
EMULATOR_SECONDS = 3600.0  # it can take minutes over a frame
_CHECK_BUNDLE = "Run `edgekit verify`, and check that the SDK there is the one given to --sdk."
# Level 3 writes only integers, which mean nothing if TIDL chose another scale. Level 4 adds floats.
_OPTIONS = {"debug_level": "4"}


class StaleDeployment(CheckFailed):
    """The board holds other files than the bundle's."""


class TidlRunner:
    """A model that a runner has loaded. Results stand only if its `with` block ends without an error."""

    def __init__(self, runner: RunnerProcess, manifest: Manifest, *, cpu: bool, timeout: float) -> None:
        self._runner, self._manifest, self._cpu, self._timeout = runner, manifest, cpu, timeout
        self._log_read = 0

    def run(self, frame: Feed) -> Inference:
        """`frame` is in the units of the user's model."""
        reply = self.ask({}, frame)
        return self.inference(reply.fields, reply.arrays)

    def ask(self, fields: Mapping[str, Any], frame: Feed) -> Reply:
        with self._step():
            return self._runner.ask(fields, frame if self._cpu else self._manifest.board_feed(frame))

    def inference(self, timing: Mapping[str, Any], arrays: Feed) -> Inference:
        """One run, from what the runner told of it."""
        seconds, spans = timing["seconds"], timing["spans"]
        if not self._cpu and not any(key.startswith("ts:subgraph_") for key in spans):
            raise CheckFailed(f"{self._runner.where} offloaded nothing: all ran on the CPU.", _CHECK_BUNDLE)
        outputs = {spec.name: _shaped(arrays, spec) for spec in self._manifest.outputs}
        return Inference(outputs, seconds, LatencySplit.of_run(seconds, spans))

    @contextmanager
    def loaded(self, folder: str, job: Mapping[str, Any], *, board: bool = False) -> Iterator["TidlRunner"]:
        """`job` holds what differs from a plain run of the runner's `infer`."""
        job = {"verb": "infer", "folder": folder, "options": {}, **job}
        if self._cpu:
            job |= {"provider": CPU, "model": SIM}
        else:
            job |= {"provider": ACCELERATOR, "model": MODEL, "artifacts": ARTIFACTS}
            job |= {"dsp_logger": _DSP_LOGGER if board else None}
        with self._step():
            providers = self._runner.ask(job).fields["providers"]
        if job["provider"] not in providers:
            raise CheckFailed(f"{self._runner.where} fell back to the CPU.", _CHECK_BUNDLE)
        yield self
        with self._step():
            self._runner.finish()
        self._check_log(self._runner.process.log)  # it lags behind the replies, and only now is whole

    @contextmanager
    def _step(self) -> Iterator[None]:
        """One exchange, within the time limit. An error in the log explains more than a crash or a hang."""
        try:
            with self._runner.process.limit(self._timeout):
                yield
        except (RunnerFailed, TimedOut):
            self._check_log(self._runner.process.log)
            raise
        log = self._runner.process.log
        start, self._log_read = self._log_read, log.rfind("\n") + 1
        self._check_log(log[start : self._log_read])

    def _check_log(self, text: str) -> None:
        if failures := failures_in(text):
            raise CheckFailed(
                f"{self._runner.where} logged an error: {' '.join(failures[:3])}",
                f"The bundle is for SDK {self._manifest.sdk}: check that the same one runs there. "
                "On a board, a restart frees what earlier runs left on the accelerator.",
            )


@contextmanager
def on_emulator(bundle: Bundle, toolchain: Toolchain, *, optimized: bool = False) -> Iterator[TidlRunner]:
    with toolchain.workspace() as space:
        space.put(bundle)
        session = TidlRunner(space.runner, bundle.manifest, cpu=False, timeout=EMULATOR_SECONDS)
        level = "ORT_ENABLE_ALL" if optimized else "ORT_DISABLE_ALL"
        job = {"options": {"tidl_tools_path": str(space.tools)}, "optimization": level}
        with session.loaded(str(space.folder), job):
            yield session


@contextmanager
def on_board(
    bundle: Bundle, board: BoardSettings, *, cpu: bool, accept_host_key: bool, name: str | None = None
) -> Iterator[TidlRunner]:
    files = cpu_files(bundle) if cpu else accelerator_files(bundle)
    with connect_board(board, accept_host_key=accept_host_key) as login:
        if not cpu:  # the board may have been flashed since the deploy
            check_match(read_facts(login, board.python), board, bundle.manifest.tools)
        remote = RemoteFolder.named(
            name or deployed_name(bundle), login.as_root() if board.sudo else login, board
        )
        if differing := remote.differing(files):
            raise StaleDeployment(
                f"{remote.host.name} does not hold this bundle. Missing or different in {remote.folder}: "
                f"{', '.join(differing)}.",
                f"Run `edgekit deploy{' --cpu' if cpu else ''}` first.",
            )
        with start_runner(remote.host, [board.python]) as runner:
            session = TidlRunner(runner, bundle.manifest, cpu=cpu, timeout=board.timeout)
            with session.loaded(remote.folder, {}, board=True):
                yield session


def _shaped(outputs: Feed, spec: TensorSpec) -> Array:
    """TIDL pads shapes with axes of size 1. Any other difference is a wrong result."""
    if spec.name not in outputs:
        raise CheckFailed(f"The run gave no output named {spec.name!r}.", "Compile and deploy again.")
    array = outputs[spec.name]
    if -1 in spec.shape:
        extra = max(array.ndim - len(spec.shape), 0)
        shape = array.shape[extra:]
        fits = math.prod(array.shape[:extra]) == 1 and len(shape) == len(spec.shape)
        fits = fits and all(wanted in (-1, size) for wanted, size in zip(spec.shape, shape, strict=True))
    else:
        shape = spec.shape
        fits = [size for size in array.shape if size != 1] == [size for size in shape if size != 1]
    if not fits:
        raise CheckFailed(
            f"Output {spec.name!r} came back as {list(array.shape)}, and the model gives {list(spec.shape)}.",
            _CHECK_BUNDLE,
        )
    return array.reshape(shape)


@dataclass(frozen=True)
class Traced:
    files: Feed  # each flat, by what follows the base in its name
    log: str  # so far


@contextmanager
def tracing(bundle: Bundle, toolchain: Toolchain) -> Iterator[Callable[[Feed], Traced]]:
    """Yield a function that runs a frame, given in the units of the user's model."""
    with toolchain.workspace() as space:
        runner = space.runner

        def run(frame: Feed) -> Traced:
            with runner.process.limit(EMULATOR_SECONDS):
                return Traced(runner.ask({}, bundle.manifest.board_feed(frame)).arrays, runner.process.log)

        space.put(bundle)
        job = {"verb": "trace", "provider": ACCELERATOR, "model": MODEL, "artifacts": ARTIFACTS}
        options = {**_OPTIONS, "tidl_tools_path": str(space.tools)}
        with runner.process.limit(EMULATOR_SECONDS):
            runner.ask({**job, "folder": str(space.folder), "options": options})
        yield run
