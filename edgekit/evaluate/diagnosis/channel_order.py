"""Whether the float model itself does better on the labels with red and blue exchanged."""

from collections.abc import Sequence
from typing import Any

from edgekit.bundle import Feed
from edgekit.data.frames import Frames
from edgekit.data.sampling import spaced
from edgekit.evaluate.calibrated import Colours
from edgekit.evaluate.tasks import Task, TaskScore
from edgekit.graph.session import Session, in_parallel

_FIRST_LOOK, _CLOSER_LOOK = 48, 512  # frames
_LEAST_GAIN, _FRAMES_GAINED = 0.03, 4


def gain_from_swapping(task: Task[Any], frames: Frames, colours: Colours, reference: Session) -> str | None:
    def both(index: int) -> tuple[int, Feed, Feed]:
        frame = frames[index]
        return index, reference.run(frame), reference.run(colours.swapped(frame))

    def scored(indices: Sequence[int]) -> TaskScore:
        scorer = task.scorer()
        for results in in_parallel(both, indices):
            scorer.add(*results)
        return scorer.result()

    labelled = sorted(task.labels.by_frame) if task.labels else []
    if not labelled:
        return None
    score = scored(spaced(labelled, _FIRST_LOOK))
    if score.drop <= 0 and len(labelled) > _FIRST_LOOK:
        score = scored(spaced(labelled, _CLOSER_LOOK))
    main = score.metrics[0]
    if main.drop_interval[1] < 0 and -main.drop >= max(_LEAST_GAIN, _FRAMES_GAINED / score.frames):
        return (
            f"With red and blue exchanged, the float model's {main.title} rises from {main.float:.1%} "
            f"to {main.quantized:.1%} on {score.frames} frames."
        )
    return None
