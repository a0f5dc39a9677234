"""Where a bundle can run, behind one way to call it."""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Literal

from edgekit.bundle import SIM, Bundle, Feed
from edgekit.evaluate.comparison import TimedRun
from edgekit.graph.session import Session
from edgekit.recipe import BoardSettings
from edgekit.runtime import inference
from edgekit.runtime.toolchain import Toolchain

PlaceName = Literal["sim", "emulator", "board", "board-cpu"]


@dataclass(frozen=True)
class Place:
    name: PlaceName
    description: str
    running: AbstractContextManager[TimedRun]  # nothing starts until this is entered

    @property
    def is_board(self) -> bool:
        return self.name in ("board", "board-cpu")

    @property
    def uses_artifacts(self) -> bool:
        return self.name in ("emulator", "board")


def simulator(bundle: Bundle) -> Place:
    return Place("sim", "edgekit's simulation of the TDA4VM, on this machine", _simulate(bundle))


def emulator(bundle: Bundle, toolchain: Toolchain) -> Place:
    return Place(
        "emulator", "TI's host emulation of the TDA4VM", _timed(inference.on_emulator(bundle, toolchain))
    )


def board(bundle: Bundle, settings: BoardSettings, *, cpu: bool, accept_host_key: bool) -> Place:
    running = _timed(inference.on_board(bundle, settings, cpu=cpu, accept_host_key=accept_host_key))
    if cpu:
        return Place("board-cpu", f"the Arm cores of {settings.host}, running the simulation", running)
    return Place("board", f"the board {settings.host}, with TIDL", running)


@contextmanager
def _simulate(bundle: Bundle) -> Iterator[TimedRun]:
    session = Session(bundle.path / SIM)

    def run(frame: Feed) -> tuple[Feed, float]:
        start = time.perf_counter()
        return session.run(frame), time.perf_counter() - start

    yield run


@contextmanager
def _timed(runtime: AbstractContextManager[inference.Session]) -> Iterator[TimedRun]:
    with runtime as session:

        def run(frame: Feed) -> tuple[Feed, float]:
            result = session.run(frame)
            return result.outputs, result.seconds

        yield run
