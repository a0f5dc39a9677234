"""From a diagnosis to what `eval` returns, and to what its page shows besides."""

import statistics
from collections.abc import Iterator

from edgekit.evaluate import verdict
from edgekit.evaluate.diagnosis import Diagnosis
from edgekit.evaluate.evidence import Evidence, Histogram
from edgekit.evaluate.results import EvalResult, Latency, OutputResult, WorstFrame
from edgekit.runners import median_split
from edgekit.tidl.artifacts import faults_of

_NO_DATA = "No --data was given, so these figures come from a few check frames of the calibration set."
_NOISE = (
    "No --data was given and the calibration set has moved, so the check frames are noise. They show only "
    "that the model runs."
)
_MOST_SEEN = 0.1  # of the frames


def result_of(diagnosis: Diagnosis, *, with_layers: bool, are_real: bool) -> EvalResult:
    evaluation, limits = diagnosis.evaluation, diagnosis.limits
    place, found, score = evaluation.top.place, evaluation.top.against_float, evaluation.top.score
    broken = tuple(verdict.broken_outputs(found) if are_real else verdict.not_finite(found))
    has_limits = limits.max_mad is not None or bool(score and score.gates)
    failures = [
        *broken,
        *(() if broken or diagnosis.keeps_its_task or not are_real else verdict.useless_outputs(found)),
        *(_unfit_frames(diagnosis) if has_limits else ()),
        *verdict.missed_limits(found, limits.max_mad),
        *(score.failures if score else ()),
        *(() if broken else diagnosis.failures()),
    ]
    warnings = [
        *(diagnosis.frames.warnings if limits.data else [_NO_DATA if are_real else _NOISE]),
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
        failures.append(f"The latency limit of {limit:g} ms cannot be checked without a board.")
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


def _unfit_frames(diagnosis: Diagnosis) -> Iterator[str]:
    seen, count = diagnosis.seen_frames, len(diagnosis.evaluation.seen.frames)
    if diagnosis.limits.data is None:
        yield "A limit on accuracy needs frames that calibration has not seen. Name them with --data."
    elif seen > _MOST_SEEN * count:
        yield f"The limits cannot be judged: calibration saw {seen} of the {count} frames. Name others."


def evidence_of(diagnosis: Diagnosis) -> Evidence:
    evaluation = diagnosis.evaluation

    def histogram(name: str) -> Histogram:
        return Histogram.of(
            name, lambda: ((one.expected[name], one.actual[name]) for one in evaluation.worst)
        )

    return Evidence(
        task=diagnosis.task,
        worst=evaluation.worst,
        output_histograms=[histogram(spec.name) for spec in evaluation.bundle.manifest.outputs],
        layer_histograms=diagnosis.layers.histograms(diagnosis.layer_errors, evaluation.worst[0].frame),
        errors=evaluation.errors,
        seconds=evaluation.top.against_float.seconds,
    )
