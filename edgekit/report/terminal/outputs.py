import math
from collections.abc import Sequence

from rich.console import Console

from edgekit.report.results.eval import OutputResult
from edgekit.report.terminal import show_table


def show_outputs(console: Console, outputs: Sequence[OutputResult]) -> None:
    """Masks get a table of their own: the distance between two class numbers means nothing."""
    numbers, masks = [], []
    for o in outputs:
        if o.pixels and o.differing_pixels is not None:
            share = f"{o.differing_pixels / o.pixels:.3%}"
            masks.append((o.name, f"{o.differing_pixels:,} of {o.pixels:,}", share))
        elif math.isnan(o.sqnr_db) and o.max_abs == 0:
            numbers.append((o.name, "-", "-", "no values to compare"))
        else:
            numbers.append((o.name, f"{o.mad:.4g}", f"{o.max_abs:.4g}", f"{o.sqnr_db:.1f} dB"))
    if numbers:
        show_table(console, ("output", "mean abs diff", "largest", "SQNR"), numbers)
    if masks:
        show_table(console, ("mask", "differing pixels", "share"), masks)
