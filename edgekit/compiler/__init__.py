"""The stages of `compile`, which fill a staging folder."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import onnx_ir as ir

from edgekit import bundle
from edgekit.bundle import CHECK_FRAMES, CHECK_RESULTS, FLOAT, Bundle, Manifest
from edgekit.bundle.atomic import hash_files
from edgekit.compiler.application import write_application, write_params
from edgekit.compiler.confirmation import confirm
from edgekit.compiler.preparation import (
    announce_refused_layers,
    head_notes,
    head_warnings,
    prepare,
    read_model,
    require_listable_ends,
    require_share,
)
from edgekit.compiler.result import CompileResult, ExpectedError, Quantization, offload_of
from edgekit.data.arrays import write_npz
from edgekit.data.frames import Frames, open_frames
from edgekit.errors import CheckFailed
from edgekit.evaluate import verdict
from edgekit.evaluate.comparison import Comparison, compare
from edgekit.evaluate.fingerprints import Colours, Fingerprints
from edgekit.evaluate.ladder import simulator_place
from edgekit.evaluate.results import OutputResult
from edgekit.frontend.onnx_file import load_model
from edgekit.frontend.source import ModelSource
from edgekit.graph.nodes import name_of, spec_of
from edgekit.graph.session import Session
from edgekit.progress import announce
from edgekit.quantize import hand_over, quantize
from edgekit.quantize.frames import Selection, select
from edgekit.quantize.precision import WideRequest
from edgekit.recipe import Recipe
from edgekit.rewrite import rewrite_warnings
from edgekit.targets import find_sdk
from edgekit.tensors import Feed
from edgekit.tidl import options as keys
from edgekit.tidl.artifacts import faults_of
from edgekit.tidl.artifacts.verification import verify_folder
from edgekit.tidl.model_file import save, save_for_tidl, steadied
from edgekit.tidl.offload.meta_arch import MetaArch
from edgekit.tidl.offload.plan import capacity_warnings, denied_types, denies_by_name
from edgekit.tidl.options import UserOptions
from edgekit.tidl.simulate import prediction
from edgekit.tidl.simulate.importer import Imported, import_model
from edgekit.tidl.simulate.ranges import Ranges
from edgekit.toolchain import Toolchain
from edgekit.toolchain.compiling import compile_with

_CHECK_FRAMES = 4
_TYPICAL_FRAMES = 8
_SEEN_FRAMES = 16


def build(
    recipe: Recipe, origin: ModelSource, data: Path, folder: Path, tools: Toolchain | None
) -> CompileResult:
    settings, sdk = recipe.compile, find_sdk(recipe.compile.sdk)
    wide = WideRequest.of(settings)
    passed = UserOptions.of(settings.tidl_options, sdk)
    source = read_model(origin, settings)
    frames = open_frames(data, source.inputs, recipe.preprocess)
    seen = Fingerprints(Colours.of(source.inputs, frames.adapters))
    selection = select(frames.mapped(seen.note), frames.names, are_images=bool(frames.adapters))
    seen.write(folder)
    # An input that is also an output has to keep its type.
    outputs = set(map(name_of, source.model.graph.outputs))
    adapters = {name: adapter for name, adapter in frames.adapters.items() if name not in outputs}
    typical = frames.picked(selection.spaced(_TYPICAL_FRAMES))
    prepared = prepare(source, settings, [frames[selection.peaks[0]]], adapters, typical)
    plan = prepared.plan(sdk)
    require_share(plan, settings.min_offload)
    require_listable_ends(plan)
    announce_refused_layers(prepared.model, sdk)
    save(ir.to_proto(source.model), folder / bundle.FLOAT)

    manifest = Manifest(
        name=source.name,
        method=settings.method,
        sdk=sdk.name,
        sdk_tag=sdk.tools_tag if sdk.is_exact else None,
        compiled=tools is not None,
        bits=settings.bits,
        inputs=source.inputs,
        outputs=tuple(map(spec_of, prepared.model.graph.outputs)),
        preprocess=recipe.preprocess,
        adapters=adapters,
        recipe={"model": origin.name, "calib": data.name, "frames": len(frames), **_portable(recipe)},
        versions=_versions() | (tools.versions if tools else {}),
    )
    feeds = frames.mapped(manifest.board_feed)
    handing = quantize if settings.method == "static" else hand_over
    done = handing(prepared.model, sdk, prepared.denied, feeds, selection, wide)
    plan = prepared.plan(sdk)
    lists = {
        keys.DENY_LIST: plan.denied if denies_by_name(sdk) else (),
        keys.DENIED_TYPES: denied_types(prepared.model, sdk, prepared.denied),
        keys.WIDE_OUTPUTS: done.widening.outputs,
        keys.WIDE_WEIGHTS: done.widening.weights,
    }
    options = keys.compile_options(
        settings.method, settings.bits, len(done.handed), lists, converts_inputs=done.converts_inputs
    )
    write_npz(folder / bundle.SCALES, [{name: scales.astype("f4") for name, scales in done.scales.items()}])
    save_for_tidl(steadied(prepared.model, is_whole=not plan.on_arm), folder / bundle.MODEL)
    if source.meta:
        options |= source.meta.options
        (folder / bundle.PROTOTXT).write_bytes(source.meta.text.encode())

    calibration = feeds.picked(done.handed)
    manifest = replace(manifest, options=passed.over(options), offload=offload_of(plan))
    manifest, imported, doubts = _predict(manifest, calibration, done.ranges, folder, source.meta)
    if unsimulated := passed.unsimulated(options):
        manifest = replace(manifest, approximate=manifest.approximate | {"*": unsimulated})
        doubts.append(f"{unsimulated}.")
    expected, comparison = _expected_error(manifest, frames, selection, folder)
    overfull = list(capacity_warnings(plan, sdk))
    for warning in overfull if tools else ():  # now too, since a failed compile has no result to hold it
        announce(warning)
    if tools:
        compile_with(tools, folder, calibration, manifest.options, imported.pins, settings.timeout)
    _finish(manifest, folder)
    checks, real = (
        confirm(folder, tools, source.model, imported, plan, settings.min_offload) if tools else ((), plan)
    )
    return CompileResult(
        ok=not faults_of(checks),
        bundle=folder,
        compiled=manifest.compiled,
        method=settings.method,
        sdk=sdk.name,
        frames=len(frames),
        offload=offload_of(real),
        rewrites=tuple(prepared.rewrites),
        quantization=Quantization.of(done),
        expected=expected,
        checks=checks,
        faults=faults_of(checks),
        notes=(*source.notes, *prepared.notes, *head_notes(source.model, prepared.model, source.meta, plan)),
        warnings=(
            *frames.warnings,
            *selection.warnings,
            *passed.warnings,
            *doubts,
            *overfull,
            *rewrite_warnings(prepared.rewrites),
            *head_warnings(prepared.model, source.meta, plan),
            *verdict.broken_outputs(comparison),
            *verdict.cautions(comparison),
        ),
    )


def _predict(
    manifest: Manifest,
    calibration: Sequence[Feed],
    ranges: Ranges | None,
    folder: Path,
    meta: MetaArch | None,
) -> tuple[Manifest, Imported, list[str]]:
    """Write sim.onnx from the very file that TIDL gets."""
    model, sdk = load_model(folder / bundle.MODEL), find_sdk(manifest.sdk)
    options = meta.simulated(model, manifest.options) if meta else manifest.options
    imported = import_model(model, options, calibration, sdk, ranges)
    plan = meta.offload(model, sdk, imported.plan) if meta else imported.plan
    decoded = meta.approximations(model) if meta else {}
    save(prediction.simulation(imported, manifest.adapters), folder / bundle.SIM)
    doubts = []
    if manifest.method == "tidl":
        doubts.append(
            "sim.onnx follows TIDL's own calibration as read in TI's source. It is approximate, because "
            "each pass builds on the last, and one rounding can halve a scale."
        )
    elif changed := prediction.changed_parameters(imported):
        doubts.append(
            f"TIDL will round the parameters of {', '.join(changed[:5])} again. sim.onnx includes that."
        )
    manifest = replace(
        manifest,
        subgraphs=tuple(tuple(map(name_of, nodes)) for nodes in plan.subgraphs),
        approximate=prediction.approximations(imported, manifest.options) | decoded,
        tolerances=prediction.tolerances(imported, manifest.options),
        inferred_rules=prediction.inferred_rules(imported),
    )
    return manifest, imported, doubts


def _expected_error(
    manifest: Manifest, frames: Frames, selection: Selection, folder: Path
) -> tuple[ExpectedError, Comparison]:
    # TIDL's calibration saw every frame, and clips the strongest: the few held back would hide that.
    held_back = bool(selection.held) and manifest.method == "static"
    chosen = frames.picked(selection.held if held_back else selection.handed(_SEEN_FRAMES))
    comparison = write_check_frames(manifest, chosen, folder, _CHECK_FRAMES)
    outputs = tuple(map(OutputResult.of, comparison.outputs))
    return ExpectedError(
        frames=len(chosen), held_back=held_back, mad=comparison.total.mad, outputs=outputs
    ), comparison


def _finish(manifest: Manifest, folder: Path) -> None:
    write_params(manifest, folder)
    write_application(manifest, folder)
    replace(manifest, files=hash_files(folder)).write(folder)
    if manifest.compiled and (faults := verify_folder(folder)[1].faults):
        raise CheckFailed(
            f"TI's compiler ended normally, but its result is unusable ({faults[0].code}): "
            f"{faults[0].message}",
            faults[0].remedy,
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


def write_check_frames(manifest: Manifest, frames: Sequence[Feed], folder: Path, most: int) -> Comparison:
    session = Session(folder / FLOAT)
    kept: list[tuple[Feed, Feed]] = []

    def reference(frame: Feed) -> Feed:
        results = session.run(frame)
        if len(kept) < most:
            kept.append((frame, results))
        return results

    with simulator_place(Bundle(folder, manifest)).running as run:
        comparison = compare(manifest, frames, reference, run)
    fixed_size = [spec.name for spec in manifest.outputs if -1 not in spec.shape]
    write_npz(folder / CHECK_FRAMES, [frame for frame, _ in kept])
    write_npz(folder / CHECK_RESULTS, [{name: results[name] for name in fixed_size} for _, results in kept])
    return comparison
