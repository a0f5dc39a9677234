"""What the page shows beyond the JSON. Only two numbers a frame grow with the data."""

import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from edgekit.evaluate.tasks import Task
from edgekit.metrics import in_parts
from edgekit.tensors import Array, Feed

_BINS = 64


class Shelved(Mapping[str, Array]):
    """Tensors that wait in a temporary file, since a segmenter's scores can take 160 MB a frame."""

    def __init__(self, tensors: Mapping[str, Array]) -> None:
        self._file, self._starts = tempfile.TemporaryFile(), {}  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        for name, values in tensors.items():
            self._starts[name] = self._file.tell()
            np.save(self._file, values)

    def __getitem__(self, name: str) -> Array:
        self._file.seek(self._starts[name])
        return np.asarray(np.load(self._file))

    def __iter__(self) -> Iterator[str]:
        return iter(self._starts)

    def __len__(self) -> int:
        return len(self._starts)


@dataclass(frozen=True)
class Sample:
    name: str
    index: int
    figure: float
    frame: Feed
    expected: Mapping[str, Array]  # float's outputs
    actual: Mapping[str, Array]  # the top step's


@dataclass(frozen=True)
class Histogram:
    tensor: str
    edges: Array  # one more than the counts
    expected: Array
    actual: Array

    @classmethod
    def of(cls, tensor: str, pairs: Callable[[], Iterable[tuple[Array, Array]]]) -> "Histogram":
        """`pairs` gives float's values and the quantized ones, frame by frame."""

        def parts() -> Iterator[tuple[int, Array]]:
            for pair in pairs():
                for side, values in enumerate(pair):
                    yield from ((side, part[np.isfinite(part)]) for part in in_parts(values))

        ends = [end for _, part in parts() if part.size for end in (part.min(), part.max())]
        edges, counts = np.histogram_bin_edges(ends, _BINS), np.zeros((2, _BINS), np.int64)
        for side, part in parts():
            counts[side] += np.histogram(part, _BINS, (edges[0], edges[-1]))[0]
        return cls(tensor, edges, *counts)


@dataclass(frozen=True, kw_only=True)
class Evidence:
    task: Task[Any] | None = None  # reads answers from outputs
    worst: Sequence[Sample] = ()  # the worst first
    output_histograms: Sequence[Histogram] = ()  # over the worst frames
    layer_histograms: Sequence[Histogram] = ()  # of the layers with most local error, on one frame
    errors: Sequence[float] = field(default_factory=list)  # each frame's mean absolute difference
    seconds: Sequence[float] = field(default_factory=list)  # each frame's, on the top step
