"""What the page shows beyond the JSON. Only two numbers a frame grow with the data."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from edgekit.evaluate.tasks import Task
from edgekit.tensors import Array, Feed

_BINS = 64


@dataclass(frozen=True)
class Sample:
    name: str
    index: int
    figure: float
    frame: Feed
    expected: Feed  # float's outputs
    actual: Feed  # the top step's


@dataclass(frozen=True)
class Histogram:
    tensor: str
    edges: Array  # one more than the counts
    expected: Array
    actual: Array

    @classmethod
    def of(cls, tensor: str, expected: Sequence[Array], actual: Sequence[Array]) -> "Histogram":
        sides = [np.concatenate([part.ravel() for part in side]).astype("f8") for side in (expected, actual)]
        sides = [side[np.isfinite(side)] for side in sides]
        edges = np.histogram_bin_edges(np.concatenate(sides), _BINS)
        return cls(tensor, edges, np.histogram(sides[0], edges)[0], np.histogram(sides[1], edges)[0])


@dataclass(frozen=True, kw_only=True)
class Evidence:
    task: Task[Any] | None = None  # reads answers from outputs
    worst: Sequence[Sample] = ()  # the worst first
    output_histograms: Sequence[Histogram] = ()  # over the worst frames
    layer_histograms: Sequence[Histogram] = ()  # of the layers with most local error, on one frame
    errors: Sequence[float] = field(default_factory=list)  # each frame's mean absolute difference
    seconds: Sequence[float] = field(default_factory=list)  # each frame's, on the top step
