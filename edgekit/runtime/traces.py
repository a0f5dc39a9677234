"""The result of every layer, from TI's host emulator."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from edgekit.bundle import ARTIFACTS, MODEL, Bundle, Feed
from edgekit.runtime.inference import EMULATOR_SECONDS
from edgekit.runtime.runner import ACCELERATOR
from edgekit.runtime.toolchain import Toolchain

# Level 3 writes only integers, which mean nothing if TIDL chose another scale. Level 4 adds floats.
_OPTIONS = {"debug_level": "4"}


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
