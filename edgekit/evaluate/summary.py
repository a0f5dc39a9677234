"""From a diagnosis to what `eval` returns, and to what its page shows besides."""

import statistics

from edgekit.evaluate import verdict
from edgekit.evaluate.diagnosis import Diagnosis
from edgekit.evaluate.evidence import Evidence, Histogram
from edgekit.evaluate.results import EvalResult, Latency, OutputResult, WorstFrame
from edgekit.runners import median_split
from edgekit.tidl.artifacts import faults_of

_NO_DATA = (
    "No --data was given, so these figures come from the bundle's few check frames. "
    "They are from the calibration set: judge the model on other frames."
)


def result_of(diagnosis: Diagnosis, *, with_layers: bool) -> EvalResult:
    evaluation, limits = diagnosis.evaluation, diagnosis.limits
    place, found, score = evaluation.top.place, evaluation.top.against_float, evaluation.top.score
    broken = tuple(verdict.broken_outputs(found))
    has_limits = limits.max_mad is not None or bool(score and score.gates)
    failures = [
        *broken,
        *(() if broken or has_limits else verdict.useless_outputs(found)),
        *verdict.missed_limits(found, limits.max_mad),
        *(score.failures if score else ()),
        *(() if broken else diagnosis.failures()),
    ]
    warnings = [
        *(diagnosis.frames.warnings if limits.data else [_NO_DATA]),
        *diagnosis.warnings(),
        *verdict.cautions(found),
        *(score.warnings if score else ()),
        *(
            f"A check failed at compile time: {f.message}"
            for f in faults_of(evaluation.bundle.manifest.checks)
        ),
    ]
    # A run that computes nothing can be very fast.
    median, limit = 1000 * statistics.median(found.seconds), limits.max_latency
    timing = (
        None
        if broken
        else Latency(
            median,
            1000 * max(found.seconds),
            median_split(evaluation.top.splits) if place.name == "board" else None,
        )
    )
    if limit and not place.is_board:
        warnings.append(f"The latency limit of {limit:g} ms was not checked: that needs a board.")
    elif limit and timing and median > limit:
        failures.append(f"The median latency, {median:.4g} ms, is above the limit of {limit:g} ms.")
    sim_loses = diagnosis.sim_loss is not None
    return EvalResult(
        ok=not failures,
        bundle=evaluation.bundle.path,
        on=place.name,
        measured_on=place.description,
        data=diagnosis.commands.data,
        frames=len(found.seconds),
        mad=found.total.mad,
        max_mad=limits.max_mad,
        max_latency=limit if place.is_board else None,
        outputs=tuple(map(OutputResult.of, found.outputs)),
        task=score,
        latency=timing if place.is_board else None,
        host_time=None if place.is_board else timing,
        verdict=diagnosis.verdict,
        ladder=evaluation.steps(limits, sim_loses),
        layers=diagnosis.layer_errors if with_layers or sim_loses else (),
        worst_frames=tuple(
            WorstFrame(sample.name, sample.index, sample.figure) for sample in evaluation.worst
        ),
        failures=tuple(failures),
        warnings=tuple(warning for warning in warnings if warning not in failures),
    )


def evidence_of(diagnosis: Diagnosis) -> Evidence:
    evaluation = diagnosis.evaluation
    outputs = [
        Histogram.of(
            spec.name,
            [sample.expected[spec.name] for sample in evaluation.worst],
            [sample.actual[spec.name] for sample in evaluation.worst],
        )
        for spec in evaluation.bundle.manifest.outputs
    ]
    return Evidence(
        task=diagnosis.task,
        worst=evaluation.worst,
        output_histograms=outputs,
        layer_histograms=diagnosis.layers.histograms(diagnosis.layer_errors, evaluation.worst[0].frame),
        errors=evaluation.errors,
        seconds=evaluation.top.against_float.seconds,
    )
