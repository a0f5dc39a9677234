"""What a comparison means: reasons to fail, and reasons to look closer."""

import math
from collections.abc import Iterator

from edgekit.bundle import Manifest
from edgekit.evaluate.comparison import Comparison, OutputComparison

_POOR_SQNR_DB = 6.0  # the error is then half the size of the signal
_POOR_MASK_SHARE = 0.1
_SAME_ORDER_DB = 20.0
# How many times the simulator's error a later step may have, by what the manifest promises of sim.onnx.
_IF_EXACT, _IF_WITHIN_STEPS, _IF_UNPROMISED = 1.25, 2.0, 4.0
_FLOAT_NOISE = 1e-4  # of the values; two builds of onnxruntime differ in their last bits
_FEW_CHOICES = 100  # among fewer class numbers, one that flips says nothing
_FEW_RESULTS = 30  # values in an output of varying size, over all frames


def broken_outputs(comparison: Comparison) -> Iterator[str]:
    yield from not_finite(comparison)
    for output in (
        output for output in comparison.outputs if output.difference.finite and not output.is_idle
    ):
        name = output.spec.name
        if output.only_zeros and output.difference.signal > 0:
            yield f"Output {name} is all zeros on every frame; the float model's is not."
        elif not output.values and output.float_values >= _FEW_RESULTS:
            yield f"Output {name} is empty on every frame; the float model's is not."
        elif collapsed := list(output.collapse.faults()):
            yield from collapsed
        elif output.stuck.is_fault:
            yield _stuck(output)


def not_finite(comparison: Comparison) -> Iterator[str]:
    for output in (output for output in comparison.outputs if not output.difference.finite):
        yield f"Output {output.spec.name} holds NaN or infinite values."


def useless_outputs(comparison: Comparison) -> Iterator[str]:
    """These fail unless the task's score shows that the model still works."""
    for output in comparison.outputs:
        if output.sqnr_tells and output.worst_db < _POOR_SQNR_DB:
            yield _far(output)


def missed_limits(comparison: Comparison, max_mad: float | None) -> Iterator[str]:
    if max_mad is None:
        return
    if comparison.total.mad > max_mad:
        yield f"The mean absolute difference, {comparison.total.mad:.4g}, is above the limit of {max_mad:g}."
    elif any(output.resized_frames for output in comparison.outputs):
        yield f"The limit of {max_mad:g} cannot be checked, because some results differ in size from float."


def cautions(comparison: Comparison) -> Iterator[str]:
    if comparison.off_grid_frames:
        yield (
            f"{comparison.off_grid_frames} frame(s) hold values off the pixel grid. This bundle takes uint8 "
            "pixels, so they were rounded and clipped, and that counts as error. Arrays must be in the "
            "model's units: (pixel - mean) / std."
        )
    for output in comparison.outputs:
        name = output.spec.name
        if output.resized_frames:
            yield f"Output {name} differs in size from float on {output.resized_frames} frame(s), left out."
        if output.stuck.missed and not (output.stuck.is_fault or output.is_idle):
            yield _stuck(output)
        if output.is_idle:
            yield f"Output {name} is near 0 on these frames in float too. Add frames with something to find."
        elif output.is_ranked:
            if output.difference.sqnr_db < _SAME_ORDER_DB:
                yield f"Output {name} is sorted by score, so its SQNR says little. Judge it by --task."
        elif output.is_mask:
            if output.differing_pixels > _POOR_MASK_SHARE * output.difference.count:
                share = output.differing_pixels / output.difference.count
                yield f"Output {name} is far from float: {share:.0%} of its pixels differ."
        elif output.worst_db < _POOR_SQNR_DB:
            yield _far(output)


def distance(comparison: Comparison, least_db: float) -> str | None:
    """What shows that an output is far from float, if one is."""
    for output in comparison.outputs:
        name, found = output.spec.name, output.difference
        fewer, more = sorted((output.values, output.float_values))
        if more >= _FEW_RESULTS and more > 2 * fewer:
            return f"Output {name} has {output.values:,} values where float's has {output.float_values:,}."
        if (
            output.is_mask
            and not output.is_ranked
            and output.differing_pixels > _POOR_MASK_SHARE * found.count
        ):
            return f"In output {name}, {output.differing_pixels / found.count:.0%} of the pixels differ."
        if output.sqnr_tells and (found.sqnr_db < least_db or output.worst_db < _POOR_SQNR_DB):
            return _far(output)
    return None


def departures(
    manifest: Manifest, place: str, actual: Comparison, simulated: Comparison, gap: Comparison
) -> Iterator[str]:
    """Outputs that differ from the simulator's by more than the manifest allows, and are the worse for it."""
    is_exact = place == "board-cpu" or not manifest.approximate
    is_promised = manifest.approximate.keys() <= manifest.tolerances.keys()
    allowed = _IF_EXACT if is_exact else _IF_WITHIN_STEPS if is_promised else _IF_UNPROMISED
    spare = 0 if is_exact else len(actual.seconds) / 2  # one step can add or drop a detection
    for own, predicted, apart in zip(actual.outputs, simulated.outputs, gap.outputs, strict=True):
        name, error, cost = own.spec.name, own.difference, predicted.difference
        if own.resized_frames > allowed * predicted.resized_frames + spare:
            yield (
                f"On the {place}, output {name} differs in size from float on {own.resized_frames} "
                f"frame(s); on the simulator, on {predicted.resized_frames}."
            )
        is_few = not is_exact and not own.spec.dtype.startswith("float") and error.count < _FEW_CHOICES
        if is_few or not error.count:
            continue
        noise = _FLOAT_NOISE * math.sqrt(error.signal / error.count)
        if apart.difference.mad > noise and error.mad > allowed * cost.mad:
            yield (
                f"On the {place}, output {name} differs from the simulator's by {apart.difference.mad:.4g} "
                f"on average, and lies {error.mad:.4g} from float where the simulator lies {cost.mad:.4g}."
            )


def _far(output: OutputComparison) -> str:
    if output.worst_db < min(output.difference.sqnr_db, _POOR_SQNR_DB):
        return f"The scores in output {output.spec.name} are far from float, at {output.worst_db:.1f} dB."
    return f"Output {output.spec.name} is far from float, at {output.difference.sqnr_db:.1f} dB."


def _stuck(output: OutputComparison) -> str:
    name, missed = output.spec.name, output.stuck.missed
    return f"Output {name} is the same on every frame, while the float model's varies by {missed:.3g}."
