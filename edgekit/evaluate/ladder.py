"""Runs frames up the ladder of float, simulator, emulator and board, one frame at a time."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from edgekit.bundle import SIM, Bundle, Manifest
from edgekit.data.frames import Frames
from edgekit.errors import EdgekitError
from edgekit.evaluate import verdict
from edgekit.evaluate.comparison import Comparison, OutputKinds
from edgekit.evaluate.evidence import Sample, Shelved
from edgekit.evaluate.fingerprints import Colours, Fingerprints
from edgekit.evaluate.results import PlaceName, Step
from edgekit.evaluate.tasks import Scorer, Task, TaskScore
from edgekit.graph.session import mapper_for
from edgekit.progress import tracked
from edgekit.recipe import EvalSettings
from edgekit.runners import HostRunner, Inference, LatencySplit, Runner
from edgekit.tensors import Feed

SIMULATION = "edgekit's simulation of the TDA4VM, on this machine"
_WORST_FRAMES = 4
_EMULATED_FRAMES = 2  # below the top step: it can take minutes over each
_NOT_ASKED = "It runs with --on emulator, or when the accelerator loses accuracy."


@dataclass(frozen=True)
class Place:
    name: PlaceName
    description: str
    runner: AbstractContextManager[Runner]  # nothing starts until this is entered

    @property
    def is_board(self) -> bool:
        return self.name in ("board", "board-cpu")

    @property
    def uses_artifacts(self) -> bool:
        return self.name in ("emulator", "board")


@dataclass
class Measurement:
    """One place's results. `simulated` is the simulator's on the same frames, and `gap` lies between them."""

    place: Place
    manifest: Manifest
    against_float: Comparison
    simulated: Comparison
    gap: Comparison
    scorer: Scorer | None = None
    sim_scorer: Scorer | None = None
    is_top: bool = True
    splits: list[LatencySplit | None] = field(default_factory=list)

    @classmethod
    def at(cls, place: Place, bundle: Bundle, task: Task[Any] | None = None) -> "Measurement":
        manifest, kinds, is_sim = bundle.manifest, OutputKinds.of(bundle), place.name == "sim"
        own, scorer = Comparison.of(manifest, kinds), task.scorer() if task else None
        simulated = own if is_sim else Comparison.of(manifest, kinds)
        sim_scorer = task.scorer() if task and not is_sim else scorer
        return cls(place, manifest, own, simulated, Comparison.of(manifest), scorer, sim_scorer)

    def add(self, expected: Feed, simulated: Feed, run: Inference) -> float:
        actual = run.outputs
        if self.place.name != "sim":
            self.simulated.add(expected, simulated)
            self.gap.add(simulated, actual)
        self.against_float.seconds.append(run.seconds)
        self.splits.append(run.split)
        return self.against_float.add(expected, actual)

    @cached_property
    def score(self) -> TaskScore | None:
        return self.scorer.result() if self.scorer else None

    @cached_property
    def sim_score(self) -> TaskScore | None:
        if self.sim_scorer is self.scorer:
            return self.score
        return self.sim_scorer.result() if self.sim_scorer else None

    @property
    def departures(self) -> list[str]:
        name = self.place.name
        return list(verdict.departures(self.manifest, name, self.against_float, self.simulated, self.gap))

    def loss(self, limits: EvalSettings) -> str | None:
        """How this step falls short where the simulator does not."""

        def faults(found: Comparison) -> list[str]:
            limit = limits.max_mad if self.is_top else None  # it is meant for all frames
            return [*verdict.broken_outputs(found), *verdict.missed_limits(found, limit)]

        own = [] if faults(self.simulated) else faults(self.against_float)
        if self.score and self.sim_score and not self.sim_score.failures:
            own += self.score.failures
        return next(iter([*own, *self.departures]), None)


@dataclass
class Evaluation:
    bundle: Bundle
    reference: Runner
    top: Measurement
    seen: Fingerprints
    worst: list[Sample] = field(default_factory=list)
    errors: list[float] = field(default_factory=list)
    emulator: Measurement | str = _NOT_ASKED  # or why it did not run
    _board_to_emulator: Comparison | None = None

    @classmethod
    def to(
        cls, place: Place, bundle: Bundle, frames: Frames, reference: Runner, task: Task[Any] | None
    ) -> "Evaluation":
        manifest = bundle.manifest
        simulator = None if place.name == "sim" else HostRunner(bundle, SIM)
        top = Measurement.at(place, bundle, task)
        seen = Fingerprints(Colours.of(manifest.inputs, manifest.adapters))
        evaluation = cls(bundle, reference, top, seen)
        if place.name == "emulator":
            evaluation.emulator = top

        def ahead(index: int) -> tuple[Feed, Feed, Feed | None]:
            frame = seen.note(frames[index])
            return frame, reference.run(frame).outputs, simulator.run(frame).outputs if simulator else None

        with place.runner as runner:
            mapped = mapper_for(manifest.outputs)
            prepared = tracked(mapped(ahead, range(len(frames))), "Evaluating", len(frames))
            for index, (frame, expected, simulated) in enumerate(prepared):
                top.against_float.check_frame(manifest, frame, expected)
                run = runner.run(frame)
                actual = run.outputs
                figure = top.add(expected, simulated or actual, run)
                evaluation.errors.append(figure)
                if top.sim_scorer and simulated:
                    top.sim_scorer.add(index, expected, simulated)
                if top.scorer:
                    top.scorer.add(index, expected, actual)
                    figure = top.scorer.disagreement(index)
                evaluation._keep(Sample(frames.names[index], index, figure, frame, expected, actual))
        return evaluation

    def emulate(self, place: Place) -> None:
        """Run the board's worst frames, which show best on which side of the emulator a fault lies."""
        manifest, simulator = self.bundle.manifest, HostRunner(self.bundle, SIM)
        measured, to_board = (
            replace(Measurement.at(place, self.bundle), is_top=False),
            Comparison.of(manifest),
        )
        samples = self.worst[:_EMULATED_FRAMES]
        try:
            with place.runner as runner:
                for sample in tracked(samples, "Running TI's emulator", len(samples)):
                    run = runner.run(sample.frame)
                    measured.add(dict(sample.expected), simulator.run(sample.frame).outputs, run)
                    to_board.add(run.outputs, dict(sample.actual))
        except EdgekitError as error:  # the board's figures stand without it
            self.emulator = error.cause
        else:
            self.emulator, self._board_to_emulator = measured, to_board

    @property
    def beyond_simulator(self) -> list[Measurement]:
        emulator = [] if isinstance(self.emulator, str) else [self.emulator]
        return [*emulator, self.top] if self.top.place.is_board else emulator

    def steps(self, limits: EvalSettings, sim_loses: bool) -> tuple[Step, ...]:
        top, count = self.top, len(self.errors)
        score = top.sim_score
        distance = top.simulated.distance
        steps = [
            Step(
                place="float", measured_on="this machine", frames=count, score=score.float if score else None
            ),
            Step(
                place="sim",
                measured_on=SIMULATION,
                frames=count,
                against_float=distance,
                against_previous=distance,
                score=score.quantized if score else None,
                loses=sim_loses,
            ),
        ]
        if isinstance(self.emulator, str):
            steps.append(Step(place="emulator", absent=self.emulator))
        else:
            steps.append(_step(self.emulator, self.emulator.gap, limits))
        if top.place.is_board:
            return (*steps, _step(top, self._board_to_emulator or top.gap, limits))
        return (*steps, Step(place="board", absent="None was named or deployed to, or --on left it out."))

    def _keep(self, sample: Sample) -> None:
        self.worst.append(sample)
        # NaN is the worst, and the error decides between frames with the same answer.
        self.worst.sort(key=lambda kept: (kept.figure == kept.figure, -kept.figure, -self.errors[kept.index]))
        del self.worst[_WORST_FRAMES:]
        for rank, kept in enumerate(self.worst):
            if kept is sample:
                self.worst[rank] = replace(kept, expected=Shelved(kept.expected), actual=Shelved(kept.actual))


def _step(measured: Measurement, previous: Comparison, limits: EvalSettings) -> Step:
    return Step(
        place=measured.place.name,
        measured_on=measured.place.description,
        frames=len(measured.against_float.seconds),
        against_float=measured.against_float.distance,
        against_previous=previous.distance,
        score=measured.score.quantized if measured.score else None,
        loses=measured.loss(limits) is not None,
    )
