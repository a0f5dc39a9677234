"""Whether a model still does its job: classifying, segmenting or detecting."""

from collections.abc import Callable
from typing import Any

import numpy as np

from edgekit.bundle import Manifest
from edgekit.data.frames import Frames
from edgekit.data.labels.classes import read_class_names
from edgekit.errors import InputError
from edgekit.evaluate.tasks.classify import Classify
from edgekit.evaluate.tasks.detect import Detect
from edgekit.evaluate.tasks.score import TaskScore, check_limits
from edgekit.evaluate.tasks.segment import Segment
from edgekit.evaluate.tasks.task import Answer, Boxes, Classes, Masks, Scorer, Setting, Task
from edgekit.recipe import EvalSettings
from edgekit.tensors import Feed

__all__ = [
    "Answer",
    "Boxes",
    "Classes",
    "Masks",
    "Scorer",
    "Task",
    "TaskScore",
    "open_task",
    "refuse_idle_options",
]

_TASKS: dict[str, Callable[[Setting], Task[Any]]] = {
    "classify": Classify,
    "segment": Segment,
    "detect": Detect,
}
_SAMPLES = 8
_ANY_TASK = ("labels", "classes", "task_output", "min", "max_drop")
_ONE_TASK = {"ignore_index": "segment", "layout": "detect", "box_format": "detect", "confidence": "detect"}


def open_task(
    settings: EvalSettings, manifest: Manifest, frames: Frames, reference: Callable[[Feed], Feed]
) -> Task[Any] | None:
    """Reads and checks the labels. `reference` runs the float model, whose values show how to read it."""
    refuse_idle_options(settings)
    if settings.task is None:
        return None
    outputs = {spec.name: spec for spec in manifest.outputs}
    if unknown := [name for name in settings.task_output if name not in outputs]:
        raise InputError(f"The model has no output {unknown[0]}.", f"Choose from: {', '.join(outputs)}.")
    setting = Setting(
        settings,
        manifest,
        frames,
        [outputs[name] for name in dict.fromkeys(settings.task_output or outputs)],
        read_class_names(settings.classes) if settings.classes else [],
        np.linspace(0, len(frames) - 1, min(len(frames), _SAMPLES), dtype=int).tolist(),
        lambda index: reference(frames[index]),
    )
    task = _TASKS[settings.task](setting)
    check_limits(settings, task.titles)
    return task


def refuse_idle_options(settings: EvalSettings) -> None:
    for key in (*_ANY_TASK, *_ONE_TASK):
        needed = _ONE_TASK.get(key)
        if getattr(settings, key) not in (None, (), {}) and (
            settings.task is None or needed not in (None, settings.task)
        ):
            raise InputError(
                f"--{key.replace('_', '-')} needs --task {needed or 'classify, segment or detect'}.",
                f"Name that task, or leave out the flag and `{key}` under [eval].",
            )
    if settings.labels and settings.data is None:
        raise InputError("--labels needs --data.", "Name the frames that the labels belong to.")
