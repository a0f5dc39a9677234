from rich.console import Console

from edgekit.optimize.fusion import Fused
from edgekit.report.terminal import labelled, show_warnings


def show_fused(console: Console, fused: Fused) -> None:
    kinds = {"attention": fused.attention, "LayerNorm": fused.layer_norm, "Gelu": fused.gelu}
    counts = ", ".join(
        f"{count.fused} {kind}" + (f" ({count.already} came fused)" if count.already else "")
        for kind, count in kinds.items()
    )
    if any(count.fused for count in kinds.values()):
        labelled(console, "Fused:", "bold", f"{counts}. For onnxruntime on a CPU or GPU, not for TIDL.")
    else:
        labelled(console, "Fused nothing:", "yellow", f"{counts}.")
    show_warnings(
        console,
        [f"Fusing {kind} was undone. {count.undone}" for kind, count in kinds.items() if count.undone],
    )
