"""What each stage of `compile` does to the folder that it fills."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import lru_cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import numpy as np
import onnx_ir as ir
from threadpoolctl import threadpool_limits

from edgekit import bundle
from edgekit.bundle import CHECK_FRAMES, CHECK_RESULTS, Bundle, Check, Manifest
from edgekit.bundle.atomic import hash_files
from edgekit.compiler.application import write_application, write_params
from edgekit.compiler.preparation import (
    Prepared,
    UserModel,
    announce_refused_layers,
    prepare,
    require_listable_ends,
    require_share,
)
from edgekit.compiler.result import ExpectedError
from edgekit.compiler.targets import Standing, standing, worst_db
from edgekit.data.arrays import write_npz
from edgekit.data.frames import Frames, open_frames, spaced, without_masks
from edgekit.errors import CheckFailed
from edgekit.evaluate import verdict
from edgekit.evaluate.comparison import Comparison, OutputKinds
from edgekit.evaluate.fingerprints import Colours, Fingerprints
from edgekit.evaluate.results import OutputResult
from edgekit.evaluate.tasks import open_task, refuse_idle_options
from edgekit.frontend.onnx_file import load_model
from edgekit.graph.nodes import name_of, spec_of
from edgekit.graph.session import mapper_for
from edgekit.progress import tracked
from edgekit.quantize import Quantized, hand_over, quantize
from edgekit.quantize.frames import Selection, select
from edgekit.quantize.precision import WideRequest
from edgekit.recipe import EvalSettings, Recipe
from edgekit.runners import float_runner, on_simulator
from edgekit.targets import Sdk, find_sdk
from edgekit.tensors import Feed, PixelAdapter, are_large
from edgekit.tidl import options as keys
from edgekit.tidl.artifacts import RUINED
from edgekit.tidl.artifacts.verification import verify_folder
from edgekit.tidl.model_file import save, save_for_tidl, steadied
from edgekit.tidl.offload.meta_arch import MetaArch
from edgekit.tidl.offload.plan import CUT_AT, Plan, denied_types, denies_by_name, require_capacity
from edgekit.tidl.options import UserOptions
from edgekit.tidl.simulate import prediction
from edgekit.tidl.simulate.importer import Imported, import_model
from edgekit.toolchain import Toolchain
from edgekit.toolchain.compiling import compile_with

_CHECK_FRAMES = 4
_FEW_VALUES = 16
_TYPICAL_FRAMES = 8
_SEEN_FRAMES = 16
_REMEMBERED_BYTES = 120e6


@dataclass(frozen=True)
class Job:
    """What was asked for, checked before any long work."""

    recipe: Recipe
    folder: Path
    tools: Toolchain | None
    sdk: Sdk
    wide: WideRequest
    tidl_options: UserOptions
    task: EvalSettings | None  # for --max-drop

    @classmethod
    def of(
        cls, recipe: Recipe, folder: Path, tools: Toolchain | None, task: EvalSettings | None = None
    ) -> "Job":
        settings, sdk = recipe.compile, find_sdk(recipe.compile.sdk)
        if task:
            refuse_idle_options(task)
        options = UserOptions.of(settings.tidl_options, sdk)
        return cls(recipe, folder, tools, sdk, WideRequest.of(settings), options, task)

    @property
    def has_target(self) -> bool:
        return self.recipe.compile.min_sqnr is not None or self.task is not None

    @property
    def may_widen(self) -> bool:
        """By itself, where the user has left the widths open."""
        is_open = self.wide.budget is None and not self.wide.whole_model
        return is_open and self.recipe.compile.method == "static"


@dataclass(frozen=True)
class Calibration:
    path: Path
    frames: Frames
    selection: Selection
    adapters: dict[str, PixelAdapter]


@dataclass(frozen=True)
class Handed:
    """The quantized model, as TIDL gets it."""

    quantized: Quantized
    plan: Plan
    manifest: Manifest
    frames: Sequence[Feed]
    own_options: dict[str, str]  # without the user's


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


def read_frames(job: Job, source: UserModel, path: Path) -> Calibration:
    frames = without_masks(open_frames(path, source.inputs, job.recipe.preprocess), path, needs_pictures=True)
    frames = frames.remembered(_REMEMBERED_BYTES)
    seen = Fingerprints(Colours.of(source.inputs, frames.adapters))
    selection = select(
        frames.mapped(seen.note), frames.names, are_images=bool(frames.adapters), scores=job.task is not None
    )
    seen.write(job.folder)
    # An input that is also an output has to keep its type.
    outputs = set(map(name_of, source.model.graph.outputs))
    adapters = {name: adapter for name, adapter in frames.adapters.items() if name not in outputs}
    return Calibration(path, frames, selection, adapters)


def prepare_graph(job: Job, source: UserModel, calibration: Calibration) -> Prepared:
    frames, selection = calibration.frames, calibration.selection
    typical = frames.picked(selection.spaced(_TYPICAL_FRAMES))
    save(ir.to_proto(source.model), job.folder / bundle.FLOAT)
    return prepare(source, job.recipe.compile, [frames[selection.peaks[0]]], calibration.adapters, typical)


def check_plan(job: Job, prepared: Prepared) -> None:
    plan = prepared.plan(job.sdk)
    require_share(plan, job.recipe.compile.min_offload)
    require_listable_ends(plan)
    announce_refused_layers(prepared.model, job.sdk)


def quantize_graph(
    job: Job, source: UserModel, prepared: Prepared, calibration: Calibration, wide: WideRequest
) -> Handed:
    """Changes `prepared.model`, and writes it."""
    settings, sdk, model = job.recipe.compile, job.sdk, prepared.model
    manifest = replace(_manifest(job, source, prepared, calibration), bits=16 if wide.whole_model else 8)
    feeds = calibration.frames.mapped(manifest.board_feed)
    method = quantize if settings.method == "static" else hand_over
    # BLAS threads spin while they wait, which starves a second compile. And their number changes roundings.
    with threadpool_limits(1, "blas"):
        done = method(model, sdk, prepared.denied, feeds, calibration.selection, wide)
    require_capacity(plan := prepared.plan(sdk))
    lists = {
        keys.DENY_LIST: plan.denied if denies_by_name(sdk) else (),
        keys.DENIED_TYPES: denied_types(model, sdk, prepared.denied),
        keys.WIDE_OUTPUTS: done.widening.outputs,
        keys.WIDE_WEIGHTS: done.widening.weights,
    }
    options = keys.compile_options(
        settings.method, manifest.bits, len(done.handed), lists, converts_inputs=done.converts_inputs
    )
    if sdk.release >= (11, 0) and (longest := max(map(len, plan.subgraphs))) > CUT_AT:
        options[keys.MOST_NODES] = str(longest + 1)
    write_npz(
        job.folder / bundle.SCALES, [{name: scales.astype("f4") for name, scales in done.scales.items()}]
    )
    save_for_tidl(steadied(model, is_whole=not plan.on_arm), job.folder / bundle.MODEL)
    if source.meta:
        options |= source.meta.options
        (job.folder / bundle.PROTOTXT).write_bytes(source.meta.text.encode())
    manifest = replace(manifest, options=job.tidl_options.over(options), offload=prepared.offload(plan))
    return Handed(done, plan, manifest, feeds.picked(done.handed), options)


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


def run_compiler(job: Job, tools: Toolchain, handed: Handed, predicted: Predicted) -> None:
    options, pins = predicted.manifest.options, predicted.imported.pins
    compile_with(tools, job.folder, handed.frames, options, pins, job.recipe.compile.timeout)


def finish_bundle(manifest: Manifest, folder: Path) -> None:
    write_params(manifest, folder)
    write_application(manifest, folder)
    replace(manifest, files=hash_files(folder)).write(folder)
    if manifest.compiled and (faults := verify_folder(folder)[1].faults):
        raise CheckFailed(
            f"TI's compiler ended normally, but its result is unusable ({faults[0].code}): "
            f"{faults[0].message}",
            faults[0].remedy,
        )


def note_checks(folder: Path, checks: tuple[Check, ...]) -> None:
    replace(Bundle.open(folder).manifest, checks=checks).write(folder)


def _manifest(job: Job, source: UserModel, prepared: Prepared, calibration: Calibration) -> Manifest:
    recipe, sdk, tools = job.recipe, job.sdk, job.tools
    inputs = {"model": source.file_name, "calib": calibration.path.name, "frames": len(calibration.frames)}
    return Manifest(
        name=source.name,
        method=recipe.compile.method,
        sdk=sdk.name,
        sdk_tag=sdk.tools_tag if sdk.is_exact else None,
        compiled=tools is not None,
        bits=recipe.compile.bits,
        inputs=source.inputs,
        batch=source.batch,
        outputs=tuple(map(spec_of, prepared.model.graph.outputs)),
        preprocess=replace(recipe.preprocess, bit_depth=calibration.frames.bit_depth),
        has_noise_frames=True,
        adapters=calibration.adapters,
        recipe=inputs | _portable(recipe),
        versions=_versions() | (tools.versions if tools else {}),
    )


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


def _portable(recipe: Recipe) -> dict[str, object]:
    """The settings that shape the bundle, without those that belong to this machine."""
    prototxt = recipe.compile.prototxt
    settings = asdict(recipe.compile) | {"prototxt": prototxt and prototxt.name}
    return {key: value for key, value in settings.items() if not key.startswith(("toolchain", "timeout"))}


def _versions() -> dict[str, str]:
    found = {}
    for name in ("edgekit", "numpy", "onnx", "onnxruntime"):
        try:
            found[name] = version(name)
        except PackageNotFoundError:
            found[name] = "unknown"
    return found
