"""Where a bundle can run, behind one way to call it."""

import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field

from edgekit.bundle import SIM, Bundle, Feed
from edgekit.evaluate.comparison import TimedRun
from edgekit.evaluate.findings import PlaceName
from edgekit.graph.session import Session
from edgekit.recipe import BoardSettings
from edgekit.runtime import inference
from edgekit.runtime.latency import LatencySplit
from edgekit.runtime.toolchain import Toolchain

SIMULATION = "edgekit's simulation of the TDA4VM, on this machine"


@dataclass(frozen=True)
class Place:
    name: PlaceName
    description: str
    running: AbstractContextManager[TimedRun]  # nothing starts until this is entered
    splits: list[LatencySplit | None] = field(default_factory=list)  # a board adds one for each run

    @property
    def is_board(self) -> bool:
        return self.name in ("board", "board-cpu")

    @property
    def uses_artifacts(self) -> bool:
        return self.name in ("emulator", "board")


def simulator(bundle: Bundle) -> Place:
    return Place("sim", SIMULATION, _simulate(bundle))


def emulator(bundle: Bundle, toolchain: AbstractContextManager[Toolchain]) -> Place:
    @contextmanager
    def session() -> Iterator[inference.Session]:
        with toolchain as tools, inference.on_emulator(bundle, tools) as loaded:
            yield loaded

    return Place("emulator", "TI's host emulation of the TDA4VM", _timed(session(), []))


def board(
    bundle: Bundle, settings: BoardSettings, *, cpu: bool, accept_host_key: bool, name: str | None = None
) -> Place:
    splits: list[LatencySplit | None] = []
    session = inference.on_board(bundle, settings, name=name, cpu=cpu, accept_host_key=accept_host_key)
    running = _timed(session, splits)
    if cpu:
        return Place("board-cpu", f"the Arm cores of {settings.host}, running the simulation", running)
    return Place("board", f"the board {settings.host}, with TIDL", running, splits)


@contextmanager
def _simulate(bundle: Bundle) -> Iterator[TimedRun]:
    session = Session(bundle.path / SIM)

    def run(frame: Feed) -> tuple[Feed, float]:
        start = time.perf_counter()
        return session.run(frame), time.perf_counter() - start

    yield run


@contextmanager
def _timed(
    runtime: AbstractContextManager[inference.Session], splits: list[LatencySplit | None]
) -> Iterator[TimedRun]:
    with runtime as session:

        def run(frame: Feed) -> tuple[Feed, float]:
            result = session.run(frame)
            splits.append(result.split)
            return result.outputs, result.seconds

        yield run
