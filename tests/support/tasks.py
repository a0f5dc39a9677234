"""Tasks on made-up outputs, with no model."""

import numpy as np
from PIL import Image

from edgekit.bundle import Manifest
from edgekit.data.frames import Frames
from edgekit.evaluate.tasks import open_task
from edgekit.options import override
from edgekit.recipe import EvalSettings, Preprocess
from edgekit.tensors import TensorSpec


def frames_at(paths, root=None):
    """Each frame is its own index."""
    names = [path.relative_to(root or path.parent).as_posix() for path in paths]
    return Frames(names, [lambda k=k: k for k in range(len(paths))], paths=paths)


def images(folder, count, size):
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{k:03}.png" for k in range(count)]
    for path in paths:
        Image.new("L", size).save(path)
    return frames_at(paths)


def task_on(expected, task, *, frames=None, size=(64, 64), preprocess=None, shapes=None, **options):
    outputs = tuple(
        TensorSpec(name, (shapes or {}).get(name, values.shape), str(values.dtype))
        for name, values in expected[0].items()
    )
    manifest = Manifest(
        name="m",
        method="static",
        sdk="11.2",
        compiled=False,
        inputs=(TensorSpec("x", (1, 3, *size[::-1])),),
        outputs=outputs,
        preprocess=preprocess or Preprocess(),
    )
    indices = range(len(expected))
    frames = frames or Frames([f"x.npy[{k}]" for k in indices], [lambda k=k: k for k in indices])
    settings = override(EvalSettings(), task=task, data="frames", **options)
    return open_task(settings, manifest, frames, expected.__getitem__)


def scored(expected, actual, task, **options):
    scorer = task_on(expected, task, **options).scorer()
    for index, pair in enumerate(zip(expected, actual, strict=True)):
        scorer.add(index, *pair)
    return scorer.result()


def feeds(stack, name="y"):
    return [{name: np.asarray(values)[None]} for values in stack]
