"""What `optimize` prints."""

from collections import Counter

from rich.filesize import decimal

from edgekit.cli.terminal import GOOD, Screen
from edgekit.optimizer import OptimizedModel, OptimizeResult
from edgekit.optimizer.embedding import Embedded
from edgekit.optimizer.fp16 import Halved
from edgekit.optimizer.fusion import Fused
from edgekit.optimizer.loop import LIMIT, Looped

_REASONS = {
    "blocked": "as asked",
    "normalisation": "in normalisations",
    "sizes": "for computing sizes",
    "constant": "for constants that fp16 cannot hold",
    "range": "for values too large for fp16",
    "error": "for their error",
}


def show_optimize(result: OptimizeResult, screen: Screen) -> None:
    for note in result.notes:
        screen.line(note)
    for model in result.models:
        _show_model(screen, model)
    if result.copied:
        screen.line(f"Copied {len(result.copied)} other file(s) to {result.output}.")
    outcome = f"{len(result.models)} model(s), checked against the original, in {result.output}."
    screen.end("Done:", GOOD, outcome, "`edgekit profile` times a model beside its original.")


def _show_model(screen: Screen, model: OptimizedModel) -> None:
    sizes = f"{decimal(model.bytes_before)} to {decimal(model.bytes_after)}"
    screen.labelled("Wrote", GOOD, f"{model.output} from {model.source}: {sizes}, opset {model.opset}")
    if model.fused:
        show_fused(screen, model.fused)
    check = model.check
    screen.labelled(
        "Checked:",
        "bold",
        f"on {check.frames} {'random ' * check.random}frame(s) in onnxruntime on this CPU, {check.output} "
        f"changed most, by {check.change:.2g} of its RMS (limit {check.limit:g}).",
    )
    if model.fp16:
        show_halved(screen, model.fp16)
    if model.loop:
        show_loop(screen, model.loop)
    if model.embedded:
        show_embedded(screen, model.embedded)
    screen.warnings(model.warnings)


def show_fused(screen: Screen, fused: Fused) -> None:
    kinds = {"attention": fused.attention, "LayerNorm": fused.layer_norm, "Gelu": fused.gelu}
    counts = ", ".join(
        f"{count.fused} {kind}" + (f" ({count.already} came fused)" if count.already else "")
        for kind, count in kinds.items()
    )
    if any(count.fused for count in kinds.values()):
        screen.labelled("Fused:", "bold", f"{counts}. For onnxruntime on a CPU or GPU, not for TIDL.")
    else:
        screen.labelled("Fused nothing:", "yellow", f"{counts}.")
    screen.warnings(
        [f"Fusing {kind} was undone. {count.undone}" for kind, count in kinds.items() if count.undone],
    )


def show_halved(screen: Screen, halved: Halved) -> None:
    ends = "fp16" if halved.half_io else "float32"
    screen.labelled("fp16:", "bold", f"{halved.nodes} node(s), with {ends} inputs and outputs.")
    for reason, words in _REASONS.items():
        if kept := Counter(node.op for node in halved.kept if node.reason == reason):
            ops = ", ".join(f"{count} {op}" for op, count in kept.most_common())
            screen.line(f"  Kept in float32 {words}: {ops}.")
    if halved.clamped:
        screen.line(f"  Brought {len(halved.clamped)} mask or epsilon constant(s) into fp16's range.")
    limit = f" (tolerance {halved.tolerance:g})" if halved.tolerance else ""
    screen.line(
        f"  With fp16 rounding simulated, outputs differ by at most {halved.max_abs:.2g}{limit}, "
        f"and by {halved.change:.2g} of their RMS."
    )


def show_loop(screen: Screen, loop: Looped) -> None:
    pairs = ", ".join(f"{result} feeds {source}" for source, result in loop.states.items())
    takes = f"a 1-D tensor with each step's {loop.timestep}" if loop.timestep else "their number, as an int64"
    screen.labelled("Loop:", "bold", f"between steps, {pairs}. The new input {loop.counter} takes {takes}.")
    if loop.change is not None:
        screen.line(
            f"  After {loop.checked_steps} steps it differs from a Python loop over the same step by "
            f"{loop.change:.2g} of its RMS (limit {LIMIT:g})."
        )


def show_embedded(screen: Screen, embedded: Embedded) -> None:
    settings = embedded.preprocess
    mean, std = (",".join(f"{value:g}" for value in part) for part in (settings.mean, settings.std))
    screen.labelled(
        "Embedded:",
        "bold",
        f"{embedded.input} takes the bytes of a PNG or JPEG file as uint8, in place of {embedded.replaces} "
        f"({settings.resize}, {settings.interpolation}, {'BGR' if settings.bgr else 'RGB'}, mean {mean}, "
        f"std {std}).",
    )
    screen.line(
        f"  On {embedded.images} {'generated ' * embedded.generated}image(s) it is within "
        f"{embedded.max_levels:g} pixel level(s) of edgekit's preprocessing."
    )
    if embedded.jpeg_mean_levels is not None:
        screen.line(f"  With its own JPEG decoder, the worst mean is {embedded.jpeg_mean_levels:.2f} levels.")
    screen.line("  It loads only with onnxruntime-extensions, which TI's boards lack.")
