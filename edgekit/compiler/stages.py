"""What each stage of `compile` does to the folder that it fills."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import onnx_ir as ir
from threadpoolctl import threadpool_limits

from edgekit import bundle
from edgekit.bundle import Bundle, Check, Manifest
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
from edgekit.data.arrays import write_npz
from edgekit.data.frames import Frames, open_frames, without_masks
from edgekit.errors import CheckFailed
from edgekit.evaluate.fingerprints import Colours, Fingerprints
from edgekit.evaluate.tasks import refuse_idle_options
from edgekit.graph.nodes import name_of, spec_of
from edgekit.quantize import Quantized, hand_over, quantize
from edgekit.quantize.frames import Selection, select
from edgekit.quantize.precision import WideRequest
from edgekit.recipe import EvalSettings, Recipe
from edgekit.targets import Sdk, find_sdk
from edgekit.tensors import Feed, PixelAdapter
from edgekit.tidl import options as keys
from edgekit.tidl.artifacts.verification import verify_folder
from edgekit.tidl.model_file import save, save_for_tidl, steadied
from edgekit.tidl.offload.plan import CUT_AT, Plan, denied_types, denies_by_name, require_capacity
from edgekit.tidl.options import UserOptions
from edgekit.toolchain import Toolchain

_TYPICAL_FRAMES = 8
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
