from collections import Counter

from rich.console import Console

from edgekit.optimize.fp16.step import Halved
from edgekit.report.terminal import labelled

_REASONS = {
    "blocked": "as asked",
    "normalisation": "in normalisations",
    "sizes": "for computing sizes",
    "constant": "for constants that fp16 cannot hold",
    "range": "for values too large for fp16",
    "error": "for their error",
}


def show_halved(console: Console, halved: Halved) -> None:
    ends = "fp16" if halved.half_io else "float32"
    labelled(console, "fp16:", "bold", f"{halved.nodes} node(s), with {ends} inputs and outputs.")
    for reason, words in _REASONS.items():
        if kept := Counter(node.op for node in halved.kept if node.reason == reason):
            ops = ", ".join(f"{count} {op}" for op, count in kept.most_common())
            console.print(f"  Kept in float32 {words}: {ops}.")
    if halved.clamped:
        console.print(f"  Brought {len(halved.clamped)} mask or epsilon constant(s) into fp16's range.")
    limit = f" (tolerance {halved.tolerance:g})" if halved.tolerance else ""
    console.print(
        f"  With fp16 rounding simulated, outputs differ by at most {halved.max_abs:.2g}{limit}, "
        f"and by {halved.change:.2g} of their RMS."
    )
