from rich.console import Console

from edgekit.optimize.embedding import Embedded
from edgekit.optimize.loop_check import LIMIT, Looped
from edgekit.report.terminal import labelled


def show_loop(console: Console, loop: Looped) -> None:
    pairs = ", ".join(f"{result} feeds {source}" for source, result in loop.states.items())
    takes = f"a 1-D tensor with each step's {loop.timestep}" if loop.timestep else "their number, as an int64"
    labelled(console, "Loop:", "bold", f"between steps, {pairs}. The new input {loop.counter} takes {takes}.")
    if loop.change is not None:
        console.print(
            f"  After {loop.checked_steps} steps it differs from a Python loop over the same step by "
            f"{loop.change:.2g} of its RMS (limit {LIMIT:g})."
        )


def show_embedded(console: Console, embedded: Embedded) -> None:
    settings = embedded.preprocess
    mean, std = (",".join(f"{value:g}" for value in part) for part in (settings.mean, settings.std))
    labelled(
        console,
        "Embedded:",
        "bold",
        f"{embedded.input} takes the bytes of a PNG or JPEG file as uint8, in place of {embedded.replaces} "
        f"({settings.resize}, {settings.interpolation}, {'BGR' if settings.bgr else 'RGB'}, mean {mean}, "
        f"std {std}).",
    )
    console.print(
        f"  On {embedded.images} {'generated ' * embedded.generated}image(s) it is within "
        f"{embedded.max_levels:g} pixel level(s) of edgekit's preprocessing."
    )
    if embedded.jpeg_mean_levels is not None:
        console.print(
            f"  With its own JPEG decoder, the worst mean is {embedded.jpeg_mean_levels:.2f} levels."
        )
    console.print("  It loads only with onnxruntime-extensions, which TI's boards lack.")
