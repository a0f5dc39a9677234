"""`compile`, as a list of stages that fill a staging folder."""

from pathlib import Path

from edgekit.bundle import Check
from edgekit.compiler import stages, targets
from edgekit.compiler.confirmation import confirm
from edgekit.compiler.preparation import read_model
from edgekit.compiler.result import CompileResult, Quantization
from edgekit.compiler.search import choose_widths
from edgekit.frontend.source import ModelSource
from edgekit.progress import stage
from edgekit.tidl.artifacts import faults_of
from edgekit.toolchain.compiling import compile_with


def build(job: stages.Job, model: ModelSource, data: Path) -> CompileResult:
    settings, folder, tools = job.recipe.compile, job.folder, job.tools
    with stage("Reading the model and frames"):
        source = read_model(model, settings)
        calibration = stages.read_frames(job, source, data)
    with stage("Preparing the graph"):
        prepared = stages.prepare_graph(job, source, calibration)
        stages.check_plan(job, prepared)
    chosen, widened = choose_widths(job, source, prepared, calibration)
    prepared, handed, predicted = chosen.prepared, chosen.handed, chosen.predicted
    if tools:
        with stage("Compiling with TIDL"):
            options, pins = predicted.manifest.options, predicted.imported.pins
            compile_with(tools, folder, handed.frames, options, pins, settings.timeout)
    stages.finish_bundle(predicted.manifest, folder)
    checks, plan = tuple[Check, ...](), handed.plan
    if tools:
        with stage("Confirming the predictions"):
            checks, plan = confirm(
                folder, tools, source.model, prepared, predicted, plan, settings.min_offload
            )
    stages.note_checks(folder, checks := checks + predicted.failed)

    return CompileResult(
        ok=not faults_of(checks),
        bundle=folder,
        compiled=tools is not None,
        method=settings.method,
        sdk=job.sdk.name,
        frames=len(calibration.frames),
        offload=prepared.offload(plan),
        rewrites=tuple(prepared.rewrites),
        quantization=Quantization.of(handed.quantized),
        expected=predicted.expected,
        checks=checks,
        faults=faults_of(checks),
        notes=(*prepared.notes_on(source, handed.plan), *widened, *targets.notes_on(predicted.expected.task)),
        warnings=(
            *calibration.frames.warnings,
            *calibration.selection.warnings,
            *job.tidl_options.warnings,
            *prepared.warnings_on(handed.plan),
            *predicted.warnings,
        ),
    )
