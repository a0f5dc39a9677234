"""From the ladder's figures to the first stage that loses accuracy, and what to try."""

import math
import statistics
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from edgekit.data.frames import Frames, spaced
from edgekit.evaluate import verdict
from edgekit.evaluate.advice import NO_CALIBRATION, Changes, Commands
from edgekit.evaluate.comparison import OutputComparison
from edgekit.evaluate.fingerprints import Colours, Fingerprints, own_frames
from edgekit.evaluate.ladder import Evaluation
from edgekit.evaluate.layers import Culprit, Layers
from edgekit.evaluate.results import LayerError, Verdict
from edgekit.evaluate.tasks import Task, TaskScore
from edgekit.evaluate.trials import Compiler, Trials
from edgekit.graph.session import mapper_for
from edgekit.quantize.fit import WIDE_ROOMS
from edgekit.recipe import EvalSettings
from edgekit.runners import Runner
from edgekit.tensors import Feed
from edgekit.tidl.artifacts import MISMATCHES

_LAYER_FRAMES = 2  # spread over the data; the worst frames come on top
_LOST_DB = 10.0  # healthy detectors come down to 15 dB
_LOST_DB_IF_CLIPPING = 20.0
_BROKEN_LAYER_DB, _HARMED_DB = 10.0, 35.0  # a layer's local error, and an output's from it alone
_UNUSED_RANGE = 0.1
_LOST_SHARE = 0.1  # of float's score on the labels
_LOST_AGREEMENT = 0.7
_FEWEST_SCORED = 30
_SIMULATOR = "The simulator is the first step to lose accuracy, so quantization is at fault."
_CALIBRATION = "The simulator is the first step to lose accuracy, and calibration is at fault"
_RECALIBRATE = "Calibrate on other frames like these, and keep these for testing."
_MIRRORED = (
    "The colour channels look swapped: these frames resemble the calibration frames only with red and "
    "blue exchanged."
)
_LAST_STEP = {
    "sim": "the simulator. The emulator and the board did not run",
    "emulator": "the emulator. The board did not run",
    "board": "the board",
    "board-cpu": "the board's Arm cores. The accelerator did not run",
}
_FIRST_LOOK, _CLOSER_LOOK = 48, 512  # frames
_LEAST_GAIN, _FRAMES_GAINED = 0.03, 4


@dataclass
class Diagnosis:
    evaluation: Evaluation
    frames: Frames
    task: Task[Any] | None
    limits: EvalSettings
    commands: Commands
    compiler: Compiler

    @cached_property
    def verdict(self) -> Verdict:
        steps = (self._preprocessing, self._float, self._simulator, self._beyond_simulator)
        found = next(filter(None, (step() for step in steps)), None) or self._healthy()
        if found.command and NO_CALIBRATION in found.command:
            return replace(
                found, text=f"{found.text} Put your calibration frames in place of {NO_CALIBRATION}."
            )
        return found

    @cached_property
    def layers(self) -> Layers:
        return Layers(self.evaluation.bundle)

    @cached_property
    def layer_errors(self) -> tuple[LayerError, ...]:
        return self.layers.errors(self._probes)

    @cached_property
    def sim_loss(self) -> str | None:
        """How the simulator falls short of float, if it does."""
        found, score = self.evaluation.top.simulated, self.evaluation.top.sim_score
        faults = [*verdict.broken_outputs(found), *verdict.missed_limits(found, self.limits.max_mad)]
        if faults:
            return faults[0]
        if score and any(gate.decided and not gate.passed for gate in score.gates) and not self._float():
            return score.failures[0]
        if score and score.enough_frames and score.quantized < _least(score):
            return (
                f"Its {score.metrics[0].title} is {score.quantized:.1%}, where float's is {score.float:.1%}."
            )
        if far := verdict.distance(found, _LOST_DB_IF_CLIPPING if self._clipping else _LOST_DB):
            return far
        if broken := self._broken_layer:
            return f"One layer alone brings an output down to {broken.output_db:.1f} dB."
        return None

    def failures(self) -> Iterator[str]:
        if self._swap_gain:
            yield self._swap_gain
        # Whether a mismatch that compile found will do is for the user's limits to say.
        is_known = any(check.code in MISMATCHES for check in self.evaluation.bundle.manifest.checks)
        for measured in self.evaluation.beyond_simulator:
            if not is_known or verdict.distance(measured.against_float, _LOST_DB):
                yield from measured.departures

    @property
    def seen_frames(self) -> int:
        """How many of the frames calibration saw too."""
        return self.evaluation.seen.shared_with(self._calibration)

    @property
    def keeps_its_task(self) -> bool:
        """A classifier can, although its logits lie far from float's."""
        score = self.evaluation.top.score
        return bool(score and score.frames >= _FEWEST_SCORED and score.quantized >= _least(score))

    def warnings(self) -> Iterator[str]:
        if self._clipping:
            yield f"These frames leave the calibrated ranges. {self._clipped_tensors}"
        if self._is_mirrored and self.verdict.stage != "preprocessing":
            yield _MIRRORED
        if 2 * (distinct := len(self.evaluation.seen.frames)) <= len(self.frames):
            yield f"These {len(self.frames)} frames are copies of only {distinct}. Judge the model on more."
        if self.limits.data and (shared := self.seen_frames):
            yield (
                f"{shared} of these {len(self.frames)} frame(s) are calibration frames, which flatter the "
                "figures. Judge the model on others."
            )

    def _preprocessing(self) -> Verdict | None:
        if self._swap_gain and self.frames.adapters:
            command = self.commands.compile(bgr=not self.evaluation.bundle.manifest.preprocess.bgr)
            return Verdict("preprocessing", f"The colour channels are swapped. {self._swap_gain}", command)
        if self._swap_gain:
            text = f"The colour channels are swapped. {self._swap_gain} Swap them where the arrays are made."
            return Verdict("preprocessing", text)
        # Two sets of images took the same way in, and may well differ in their light.
        are_images = self.frames.adapters and self.evaluation.bundle.manifest.adapters
        if not self._is_mirrored or (are_images and self.sim_loss is None):
            return None
        return Verdict("preprocessing", f"{_MIRRORED} Mend whichever set is wrong.")

    def _float(self) -> Verdict | None:
        """A limit that the float model misses, or leaves unchecked, is not quantization's fault."""
        score = self.evaluation.top.sim_score
        if score is None:
            return None
        if score.labelled and score.float_fault:
            return Verdict("float", score.float_fault)
        metrics = {metric.name: metric for metric in score.metrics}
        for gate in (gate for gate in score.gates if not gate.passed):
            metric = metrics[gate.metric]
            if math.isnan(gate.value):
                return Verdict("float", "There is nothing to score in these frames. Use others.")
            if metric.float < gate.limit if gate.kind == "min" else gate.value <= gate.limit:
                text = (
                    f"The float model's own {metric.title} is only {metric.float:.1%}. Check the labels, and "
                    "compare the preprocessing with training's through `edgekit match`."
                )
                return Verdict("float", text)
        return None

    def _simulator(self) -> Verdict | None:
        if self.sim_loss is None:
            return None
        if self._clipping:
            first = next(iter(self._clipping))
            text = f"{_CALIBRATION}: values clip from {first!r} on. {_RECALIBRATE}"
            return Verdict("calibration", text, None, first)
        for output in self.evaluation.top.simulated.outputs:
            name = output.spec.name
            if any(output.collapse.faults()) and (changes := self.commands.on_arm(name, "Concat")):
                text = f"{_SIMULATOR} The parts of {name!r} share one scale."
                return self._with_remedy(text, [changes, *self.commands.more_precise(None)], name)
        used = statistics.median([_share_used(layer) for layer in self.layer_errors] or [1.0])
        if self.limits.data and used < _UNUSED_RANGE:
            text = (
                f"{_CALIBRATION}: these frames use only {used:.1%} of a typical layer's range. Check that "
                f"both sets are in the same units. {_RECALIBRATE}"
            )
            return Verdict("calibration", text)
        text = f"{_SIMULATOR} {self.sim_loss}"
        culprit = self._broken_layer or self._culprit(self.layer_errors)
        if culprit is None:
            return self._with_remedy(text, self.commands.more_precise(None))
        worst = culprit.layer
        text += f" The most harmful layer is {worst.tensor!r} ({worst.op}), at {worst.local_sqnr_db:.1f} dB."
        remedies = self.commands.more_precise(self.layers.by_name[worst.tensor])
        return self._with_remedy(text, remedies, worst.tensor)

    def _with_remedy(self, text: str, remedies: Iterable[Changes], layer: str | None = None) -> Verdict:
        trials = Trials(self.commands, self.compiler, self.frames, self.evaluation.reference)
        found, command = trials.first_that_helps(remedies)
        return Verdict("quantization", f"{text} {found}", command, layer)

    def _beyond_simulator(self) -> Verdict | None:
        measured = next(
            (measured for measured in self.evaluation.beyond_simulator if measured.loss(self.limits)), None
        )
        if measured is None:
            return None
        if measured.place.is_board:
            text = f"The board is the first step to lose accuracy. {measured.loss(self.limits)}"
            if measured.place.uses_artifacts and isinstance(self.evaluation.emulator, str):
                text += " The emulator did not run, so TI's compiler is not ruled out."
            command = self.commands.deploy(cpu=not measured.place.uses_artifacts)
            return Verdict("board", f"{text} Restart the board, and deploy again.", command)
        text = f"The emulator is the first step to lose accuracy. {measured.loss(self.limits)}"
        checks = self.evaluation.bundle.manifest.checks
        if layer := next((check.layer for check in checks if check.status == "failed" and check.layer), None):
            text += f" TI's artifacts first differ from the simulator at {layer!r}."
            changes = self.commands.on_arm(layer)
            return Verdict("compiler", text, self.commands.compile(**changes) if changes else None, layer)
        text += " Compiling again compares TI's artifacts with the simulator, layer by layer."
        return Verdict("compiler", text, self.commands.compile())

    def _healthy(self) -> Verdict:
        if (score := self.evaluation.top.score) and score.failures:
            return Verdict("none", "A limit is missed, on too few frames to blame a step. Add frames.")
        text = f"No step loses much accuracy, up to {_LAST_STEP[self.evaluation.top.place.name]}."
        return Verdict("none", text if self.task else f"{text} Without --task, only a gross loss shows.")

    @cached_property
    def _probes(self) -> list[Feed]:
        worst = {sample.index: sample.frame for sample in self.evaluation.worst[:_LAYER_FRAMES]}
        others = [index for index in spaced(range(len(self.frames)), _LAYER_FRAMES) if index not in worst]
        return [*worst.values(), *self.frames.picked(others)]

    @cached_property
    def _broken_layer(self) -> Culprit | None:
        """Two cheap looks spare a healthy bundle the cost of measuring every layer in full."""
        if all(output.difference.sqnr_db >= _HARMED_DB for output in self._active_outputs):
            return None
        if self.layers.lowest_local_db(self._probes[0]) >= _BROKEN_LAYER_DB:
            return None
        found = self._culprit([one for one in self.layer_errors if one.local_sqnr_db < _BROKEN_LAYER_DB])
        return found if found and found.output_db < _HARMED_DB else None

    def _culprit(self, errors: Sequence[LayerError]) -> Culprit | None:
        return self.layers.culprit(errors, self._probes[0], [one.spec.name for one in self._active_outputs])

    @property
    def _active_outputs(self) -> list[OutputComparison]:
        return [output for output in self.evaluation.top.simulated.outputs if not output.is_idle]

    @cached_property
    def _calibration(self) -> Fingerprints:
        return Fingerprints.of_calibration(self.evaluation.bundle)

    @cached_property
    def _is_mirrored(self) -> bool:
        return self.evaluation.seen.mirror(self._calibration)

    @cached_property
    def _clipping(self) -> dict[str, float]:
        if self.limits.data is None:
            return {}
        return self.layers.leaving_range(self._probes, own_frames(self.evaluation.bundle)[1])

    @property
    def _clipped_tensors(self) -> str:
        shown = [f"{name!r} ({share:.1%})" for name, share in self._clipping.items()]
        more = f" and {len(shown) - 5} more" if len(shown) > 5 else ""
        return f"Values clip in {', '.join(shown[:5])}{more}."

    @cached_property
    def _swap_gain(self) -> str | None:
        colours = self.evaluation.seen.colours
        return (
            gain_from_swapping(self.task, self.frames, colours, self.evaluation.reference)
            if self.task and colours
            else None
        )


def gain_from_swapping(task: Task[Any], frames: Frames, colours: Colours, reference: Runner) -> str | None:
    def both(index: int) -> tuple[int, Feed, Feed]:
        frame = frames[index]
        return index, reference.run(frame).outputs, reference.run(colours.swapped(frame)).outputs

    def scored(indices: Sequence[int]) -> TaskScore:
        scorer = task.scorer()
        for results in mapper_for(task.outputs)(both, indices):
            scorer.add(*results)
        return scorer.result()

    labelled = sorted(task.labels.by_frame) if task.labels else []
    if not labelled:
        return None
    score = scored(spaced(labelled, _FIRST_LOOK))
    if score.drop <= 0 and len(labelled) > _FIRST_LOOK:
        score = scored(spaced(labelled, _CLOSER_LOOK))
    main = score.metrics[0]
    if main.drop_interval[1] < 0 and -main.drop >= max(_LEAST_GAIN, _FRAMES_GAINED / score.frames):
        return (
            f"With red and blue exchanged, the float model's {main.title} rises from {main.float:.1%} "
            f"to {main.quantized:.1%} on {score.frames} frames."
        )
    return None


def _share_used(layer: LayerError) -> float:
    """Of the range that calibration asked for. In 16 bits a layer is given more."""
    return layer.range_used * (WIDE_ROOMS[0] if layer.bits > 8 else 1)


def _least(score: TaskScore) -> float:
    return (1 - _LOST_SHARE) * score.float if score.labelled else _LOST_AGREEMENT
