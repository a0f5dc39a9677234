"""What a comparison means: reasons to fail, and reasons to look closer."""

from collections.abc import Iterator

from edgekit.evaluate.comparison import Comparison

_POOR_SQNR_DB = 6.0  # the error is then half the size of the signal
_POOR_MASK_SHARE = 0.1


def broken_outputs(comparison: Comparison) -> Iterator[str]:
    for output in comparison.outputs:
        if not output.difference.finite:
            yield f"Output {output.spec.name} holds NaN or infinite values."
        elif output.only_zeros and output.difference.signal > 0:
            yield f"Output {output.spec.name} is all zeros on every frame; the float model's is not."
        else:
            yield from output.collapse.faults()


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
        if output.is_mask:
            if output.differing_pixels > _POOR_MASK_SHARE * output.difference.count:
                share = output.differing_pixels / output.difference.count
                yield f"Output {name} is far from float: {share:.0%} of its pixels differ."
        elif output.difference.sqnr_db < _POOR_SQNR_DB:
            yield f"Output {name} is far from float, at {output.difference.sqnr_db:.1f} dB."
