from rich.console import Console
from rich.filesize import decimal

from edgekit.report.results.optimize import OptimizedModel, OptimizeResult
from edgekit.report.terminal import labelled, show_warnings
from edgekit.report.terminal.optimize_fp16 import show_halved
from edgekit.report.terminal.optimize_fusion import show_fused
from edgekit.report.terminal.optimize_wrapping import show_embedded, show_loop


def render(result: OptimizeResult, console: Console) -> None:
    for note in result.notes:
        console.print(note)
    for model in result.models:
        _show_model(console, model)
    if result.copied:
        console.print(f"Copied {len(result.copied)} other file(s) to {result.output}.")


def _show_model(console: Console, model: OptimizedModel) -> None:
    sizes = f"{decimal(model.bytes_before)} to {decimal(model.bytes_after)}"
    labelled(
        console, "Wrote", "bold green", f"{model.output} from {model.source}: {sizes}, opset {model.opset}"
    )
    if model.fused:
        show_fused(console, model.fused)
    check = model.check
    labelled(
        console,
        "Checked:",
        "bold",
        f"on {check.frames} {'random ' * check.random}frame(s) in onnxruntime on this CPU, {check.output} "
        f"changed most, by {check.change:.2g} of its RMS (limit {check.limit:g}).",
    )
    if model.fp16:
        show_halved(console, model.fp16)
    if model.loop:
        show_loop(console, model.loop)
    if model.embedded:
        show_embedded(console, model.embedded)
    show_warnings(console, model.warnings)
