"""A remedy is offered only once a compile with it, in simulation, has done better on the user's frames."""

import math
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from edgekit.bundle import Bundle
from edgekit.data.frames import Frames, spaced
from edgekit.errors import EdgekitError
from edgekit.evaluate.advice import Changes, Commands, Retry
from edgekit.evaluate.comparison import Comparison, OutputKinds
from edgekit.progress import log, stage
from edgekit.runners import Runner, on_simulator

Compiler = Callable[[Retry, Path, Path], Path]  # from calibration frames into a folder; gives the bundle
_FRAMES, _HELPS_DB = 16, 1.0


@dataclass(frozen=True)
class Trials:
    commands: Commands
    compiler: Compiler
    frames: Frames
    reference: Runner

    def first_that_helps(self, remedies: Iterable[Changes]) -> tuple[str, str | None]:
        """What was found, and the command if there is one."""
        if (calibration := self.commands.calibration) is None:
            return (
                "The calibration frames have moved. Name them in edgekit.toml, and eval tries remedies.",
                None,
            )
        before = self._worst_db(self.commands.bundle)
        for changes in remedies:
            with tempfile.TemporaryDirectory() as folder, stage("Trying a remedy"):
                try:
                    made = self.compiler(self.commands.retry(**changes), calibration, Path(folder, "bundle"))
                    after = self._worst_db(Bundle.open(made))
                except EdgekitError as error:
                    log.debug(f"That remedy fails: {error.cause}")
                    continue
            if after >= before + _HELPS_DB:
                gain = f"from {before:.1f} to {after:.1f} dB"
                return f"In simulation, the command takes the worst output {gain}.", self.commands.compile(
                    **changes
                )
        return "More bits do not help in simulation. Calibrate on more frames, and on more varied ones.", None

    def _worst_db(self, bundle: Bundle) -> float:
        found = Comparison.of(bundle.manifest, OutputKinds.of(bundle))
        with on_simulator(bundle) as simulator:
            for frame in self.frames.picked(spaced(range(len(self.frames)), _FRAMES)):
                found.add(self.reference.run(frame).outputs, simulator.run(frame).outputs)
        figures = [one.worst_db for one in found.outputs if one.difference.count and not one.is_idle]
        return min((-math.inf if math.isnan(figure) else figure for figure in figures), default=-math.inf)
