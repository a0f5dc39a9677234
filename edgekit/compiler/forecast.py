"""The stage of `compile` that writes sim.onnx, and measures it against float."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from edgekit import bundle
from edgekit.bundle import CHECK_FRAMES, CHECK_RESULTS, Bundle, Check, Manifest
from edgekit.compiler.result import ExpectedError
from edgekit.compiler.stages import Calibration, Handed, Job
from edgekit.compiler.targets import Standing, standing, worst_db
from edgekit.data.arrays import write_npz
from edgekit.data.frames import Frames, spaced
from edgekit.evaluate import verdict
from edgekit.evaluate.comparison import Comparison, OutputKinds
from edgekit.evaluate.results import OutputResult
from edgekit.evaluate.tasks import open_task
from edgekit.frontend.onnx_file import load_model
from edgekit.graph.nodes import name_of
from edgekit.graph.session import mapper_for
from edgekit.progress import tracked
from edgekit.recipe import EvalSettings
from edgekit.runners import float_runner, on_simulator
from edgekit.targets import find_sdk
from edgekit.tensors import Feed, PixelAdapter, are_large
from edgekit.tidl.artifacts import RUINED
from edgekit.tidl.model_file import save
from edgekit.tidl.offload.meta_arch import MetaArch
from edgekit.tidl.simulate import prediction
from edgekit.tidl.simulate.importer import Imported, import_model

_CHECK_FRAMES = 4
_FEW_VALUES = 16
_SEEN_FRAMES = 16


@dataclass(frozen=True)
class Predicted:
    manifest: Manifest
    imported: Imported
    expected: ExpectedError
    sqnr_db: float  # of the worst output for which that says something
    standing: Standing
    check_frames: Frames
    failed: tuple[Check, ...]
    warnings: list[str]


def predict(job: Job, meta: MetaArch | None, handed: Handed, calibration: Calibration) -> Predicted:
    """Write sim.onnx from the very file that TIDL gets, and measure it."""
    manifest, model, sdk = (
        handed.manifest,
        load_model(job.folder / bundle.MODEL),
        find_sdk(handed.manifest.sdk),
    )
    options = meta.simulated(model, manifest.options) if meta else manifest.options
    imported = import_model(model, options, handed.frames, sdk, handed.quantized.ranges)
    plan = meta.offload(model, sdk, imported.plan) if meta else imported.plan
    decoded = meta.approximations(model) if meta else {}
    save(prediction.simulation(imported, manifest.adapters), job.folder / bundle.SIM)
    approximate, doubts = (
        prediction.approximations(imported, manifest.options) | decoded,
        list(_doubts(manifest, imported)),
    )
    if unsimulated := job.tidl_options.unsimulated(handed.own_options):
        approximate["*"] = unsimulated
        doubts.append(f"{unsimulated}.")
    manifest = replace(
        manifest,
        subgraphs=tuple(tuple(map(name_of, nodes)) for nodes in plan.subgraphs),
        approximate=approximate,
        tolerances=prediction.tolerances(imported, manifest.options),
        inferred_rules=prediction.inferred_rules(imported),
    )
    expected, found, frames = _expected_error(Bundle(job.folder, manifest), calibration, job.task)
    ruin = [*verdict.broken_outputs(found), *verdict.useless_outputs(found)]
    reached = standing(job.recipe.compile.min_sqnr, found, expected.task, held_back=expected.held_back)
    ruin += reached.misses
    doubts += expected.task.warnings if expected.task else ()
    failed = (Check("accuracy", "failed", f"In simulation: {' '.join(ruin)}", RUINED),) if ruin else ()
    doubts += [caution for caution in verdict.cautions(found) if caution not in ruin]
    checked = frames[: 1 if are_large(manifest.outputs) else _CHECK_FRAMES]
    return Predicted(manifest, imported, expected, worst_db(found), reached, checked, failed, doubts)


def _doubts(manifest: Manifest, imported: Imported) -> Iterator[str]:
    if manifest.method == "tidl":
        yield (
            "sim.onnx follows TIDL's own calibration as read in TI's source. It is approximate, because "
            "each pass builds on the last, and one rounding can halve a scale."
        )
    elif changed := prediction.changed_parameters(imported):
        yield f"TIDL will round the parameters of {', '.join(changed[:5])} again. sim.onnx includes that."


def _expected_error(
    new: Bundle, calibration: Calibration, task: EvalSettings | None
) -> tuple[ExpectedError, Comparison, Frames]:
    """The simulator against float. Neither the frames nor their results stay in the bundle."""
    manifest, selection = new.manifest, calibration.selection
    # TIDL's calibration saw every frame, and clips the strongest: the few held back would hide that.
    held_back = bool(selection.held) and manifest.method == "static"
    indices = selection.held if held_back else selection.handed(_SEEN_FRAMES)
    frames, reference = calibration.frames.picked(indices), float_runner(new)
    opened = task and open_task(task, manifest, calibration.frames, lambda feed: reference.run(feed).outputs)
    scorer = opened.scorer() if opened else None
    fixed_size = [spec.name for spec in manifest.outputs if -1 not in spec.shape]
    # Large results are computed again rather than kept.
    truth = lru_cache(0 if are_large(manifest.outputs) else _CHECK_FRAMES)(lambda k: reference.run(frames[k]))
    spans = [
        {name: np.array([outputs[name].min(initial=0), outputs[name].max(initial=0)]) for name in fixed_size}
        for outputs in (truth(index).outputs for index in range(len(frames))[:_CHECK_FRAMES])
    ]
    write_npz(new.path / CHECK_RESULTS, spans)
    write_npz(new.path / CHECK_FRAMES, [_noise_like(frames[0], manifest.adapters)])
    found = Comparison.of(manifest, OutputKinds.of(new))
    with on_simulator(new) as simulator:
        runs = mapper_for(manifest.outputs)(
            lambda k: (truth(k).outputs, simulator.run(frames[k])), range(len(frames))
        )
        for index, (expected, run) in enumerate(tracked(runs, "Evaluating", len(frames))):
            found.check_frame(manifest, frames[index], expected)
            found.add(expected, run.outputs)
            found.seconds.append(run.seconds)
            if scorer:
                scorer.add(indices[index], expected, run.outputs)
    outputs = tuple(map(OutputResult.of, found.outputs))
    return (
        ExpectedError(
            frames=len(frames),
            held_back=held_back,
            mad=found.total.mad,
            outputs=outputs,
            task=scorer.result() if scorer else None,
        ),
        found,
        frames,
    )


def _noise_like(frame: Feed, adapters: Mapping[str, PixelAdapter]) -> Feed:
    """Values like the frame's, in no order. An input of a few numbers, such as a size, stays."""
    rng, noise = np.random.default_rng(0), dict(frame)
    for name, values in frame.items():
        if name in adapters:
            noise[name] = adapters[name].normalised(
                rng.integers(0, 256, values.shape, np.uint8).astype(values.dtype)
            )
        elif values.size > _FEW_VALUES:
            ordered = np.sort(values, None)
            noise[name] = rng.choice(ordered[spaced(range(values.size), _FEW_VALUES)], values.shape)
    return noise
