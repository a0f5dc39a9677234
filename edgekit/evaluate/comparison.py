"""Runs frames through the float model and a quantized one, and sums up how they differ."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
import onnx

from edgekit.bundle import CHECK_RESULTS, FLOAT, Bundle, Manifest
from edgekit.errors import CheckFailed, InputError
from edgekit.evaluate.collapse import Collapse, Stuck
from edgekit.evaluate.parts import score_masks
from edgekit.metrics import Difference
from edgekit.tensors import Array, Feed, TensorSpec

_RANKS = {"TopK": 1, "NonMaxSuppression": 0}  # the output that holds indices
_GRID_TOLERANCE = 0.05  # of a pixel level; float32 noise stays far below it
_NO_CHANCE, _CONFIDENT = 0.01, 0.5


@dataclass(frozen=True)
class Distance:
    mad: float
    sqnr_db: float  # of the worst output


@dataclass(frozen=True)
class OutputKinds:
    ranked: frozenset[str] = frozenset()  # in the order of scores, where a near tie moves whole rows
    probabilities: frozenset[str] = frozenset()  # rightly round to 0 on frames with nothing to find
    scores: Mapping[str, Array] = field(default_factory=dict)  # where they lie among other values

    @classmethod
    def of(cls, bundle: Bundle) -> "OutputKinds":
        return cls(frozenset(_ranked(bundle)), frozenset(_probabilities(bundle)), score_masks(bundle))


def _ranked(bundle: Bundle) -> set[str]:
    found: set[str] = set()
    for node in onnx.load(bundle.path / FLOAT).graph.node:
        if not found.isdisjoint(node.input):
            found.update(filter(None, node.output))
        elif node.op_type in _RANKS:
            found.add(node.output[_RANKS[node.op_type]])
    return found


def _probabilities(bundle: Bundle) -> Iterator[str]:
    with np.load(bundle.path / CHECK_RESULTS) as results:
        for name, values in results.items():
            if values.dtype.kind == "f" and values.min(initial=0) == 0 and 0.5 < values.max(initial=0) <= 1:
                yield name


@dataclass
class OutputComparison:
    spec: TensorSpec
    kinds: OutputKinds = field(default_factory=OutputKinds)
    difference: Difference = field(default_factory=Difference)
    only_zeros: bool = True
    resized_frames: int = 0  # where a size that depends on the data differed, so nothing was compared
    differing_pixels: int = 0
    float_values: int = 0  # these two count the resized frames too
    values: int = 0
    float_peak: float = 0.0
    of_scores: Difference = field(default_factory=Difference)
    top_score: float = 0.0
    stuck: Stuck = field(default_factory=Stuck)
    collapse: Collapse = field(init=False)

    def __post_init__(self) -> None:
        self.collapse = Collapse(self.spec)

    @property
    def is_mask(self) -> bool:
        shape = self.spec.shape
        return np.dtype(self.spec.dtype).kind in "iu" and len(shape) >= 3 and min(shape[-2:]) > 1

    @property
    def is_ranked(self) -> bool:
        return self.spec.name in self.kinds.ranked

    @property
    def is_idle(self) -> bool:
        """A probability that both models keep near 0."""
        is_low = self.difference.max_abs < _NO_CHANCE and self.float_peak < _NO_CHANCE
        return is_low and self.spec.name in self.kinds.probabilities

    @property
    def sqnr_tells(self) -> bool:
        return self.spec.dtype.startswith("float") and not (self.is_ranked or self.is_idle)

    @property
    def scores_db(self) -> float | None:
        """Of the scores alone, where they lie beside other values and the frames show something."""
        return self.of_scores.sqnr_db if self.top_score >= _CONFIDENT else None

    @property
    def worst_db(self) -> float:
        return min(self.difference.sqnr_db, math.inf if self.scores_db is None else self.scores_db)

    def add(self, expected: Array, actual: Array) -> Difference:
        found = Difference()
        self.float_values += expected.size
        self.values += actual.size
        if actual.shape == expected.shape:
            found = Difference.between(expected, actual)
            self.difference += found
            self.only_zeros &= not actual.any()
            self.float_peak = max(self.float_peak, float(expected.max(initial=0)))
            self.stuck.add(expected, actual)
            if (where := self.kinds.scores.get(self.spec.name)) is not None:
                self.of_scores += Difference.between(expected[where], actual[where])
                self.top_score = max(self.top_score, float(expected[where].max()))
            if self.is_mask:
                self.differing_pixels += int(np.count_nonzero(actual != expected))
        elif -1 in self.spec.shape:
            self.resized_frames += 1
        else:
            raise CheckFailed(
                f"Output {self.spec.name} came back as {list(actual.shape)}, not {list(expected.shape)}.",
                "Compile and deploy again: what ran does not fit this model.",
            )
        self.collapse.add(expected, actual)
        return found


@dataclass
class Comparison:
    outputs: list[OutputComparison]
    seconds: list[float] = field(default_factory=list)
    off_grid_frames: int = 0

    @classmethod
    def of(cls, manifest: Manifest, kinds: OutputKinds | None = None) -> "Comparison":
        return cls([OutputComparison(spec, kinds or OutputKinds()) for spec in manifest.outputs])

    @property
    def total(self) -> Difference:
        return sum((output.difference for output in self.outputs), Difference())

    @property
    def distance(self) -> Distance:
        figures = [output.difference.sqnr_db for output in self.outputs if output.difference.count]
        return Distance(self.total.mad, float(np.min(figures)) if figures else math.nan)

    def check_frame(self, manifest: Manifest, frame: Feed, expected: Feed) -> None:
        for name in (output.spec.name for output in self.outputs):
            if np.isnan(expected[name]).any():
                raise InputError(
                    f"The float model itself gives NaN in {name} on frame {len(self.seconds) + 1}.",
                    "Check that frame, and that its values are in the model's units.",
                )
        self.off_grid_frames += _off_grid(manifest, frame)

    def add(self, expected: Feed, actual: Feed) -> float:
        """Returns the frame's mean absolute difference."""
        found = [output.add(expected[output.spec.name], actual[output.spec.name]) for output in self.outputs]
        return sum(found, Difference()).mad


def _off_grid(manifest: Manifest, frame: Feed) -> bool:
    return any(
        np.abs(adapter.unrounded(frame[name]) - adapter.pixels(frame[name])).max() > _GRID_TOLERANCE
        for name, adapter in manifest.adapters.items()
    )
