"""Frames for a model with free dimensions and integer inputs: the user's, or plausible random ones."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import onnx_ir as ir

from edgekit.data.frames import Frames, open_frames
from edgekit.errors import InputError
from edgekit.frontend.onnx_file import check_input_size, check_inputs
from edgekit.graph.nodes import RESHAPES, data, name_of, op_of, shape_of, spec_of
from edgekit.recipe import Preprocess
from edgekit.shell import quoted
from edgekit.tensors import Array, Feed, TensorSpec

Shapes = Mapping[str, tuple[int, ...]]


@dataclass(frozen=True)
class _Guess:
    """Sizes for free dimensions."""

    batch: int
    length: int
    channels: int
    image_side: int
    feature_side: int  # of a map that has other than 1 or 3 channels, such as a latent


_GUESSES = (
    _Guess(1, 32, 3, 224, 32),
    _Guess(2, 19, 3, 64, 16),
    _Guess(3, 8, 4, 32, 8),
    _Guess(1, 77, 3, 224, 16),
)


def open_samples(model: ir.Model, source: Path | None, shape: Shapes, preprocess: Preprocess) -> Frames:
    """The frames in `source`, or else four seeded ones. Free sizes come from `shape`, the arrays or a guess.

    The first random frame has a batch of 1 and no padding. The others differ in size, and their masks pad.
    """
    check_inputs(model, shape)
    if source is None:
        count = range(len(_GUESSES))
        inputs = [[(spec, _rows(value)) for spec, value in _sized(model, shape, _GUESSES[k])] for k in count]
        return Frames([f"random[{k}]" for k in count], [partial(_random_frame, inputs[k], k) for k in count])
    specs = [_stated(value, shape) for value in model.graph.inputs]
    return open_frames(source, specs, preprocess)


def _stated(value: ir.Value, shape: Shapes) -> TensorSpec:
    if value.shape is None and name_of(value) not in shape:
        raise InputError(
            f"Input {value.name!r} states no shape.",
            f"Give one with --shape {quoted(name_of(value))}=1,3,H,W.",
        )
    declared = tuple(size if size > 0 else -1 for size in shape_of(value))
    return replace(spec_of(value), shape=tuple(shape.get(name_of(value), declared)))


def _sized(model: ir.Model, shape: Shapes, guess: _Guess) -> list[tuple[TensorSpec, ir.Value]]:
    """Dimensions of one name get one size."""
    named = {
        str(dimension): size
        for value in model.graph.inputs
        for dimension, size in zip(value.shape or (), shape.get(name_of(value), ()), strict=False)
        if _is_named(dimension)
    }
    found = []
    for value in model.graph.inputs:
        spec = _stated(value, shape)
        sizes = list(spec.shape)
        for axis, dimension in enumerate(value.shape or ()):
            if sizes[axis] < 0:
                size = _guessed(sizes, axis, guess)
                sizes[axis] = named.setdefault(str(dimension), size) if _is_named(dimension) else size
        check_input_size(spec.name, sizes)
        found.append((replace(spec, shape=tuple(sizes)), value))
    return found


def _is_named(dimension: int | ir.SymbolicDim) -> bool:
    return not isinstance(dimension, int) and dimension.value is not None


def _guessed(sizes: list[int], axis: int, guess: _Guess) -> int:
    if axis == 0:
        return guess.batch
    if len(sizes) < 4:
        return guess.length
    if axis == 1 and sizes[-1] not in (1, 3):
        return guess.channels
    return guess.image_side if len(sizes) == 4 and {1, 3} & {sizes[1], sizes[-1]} else guess.feature_side


def _rows(value: ir.Value) -> int | None:
    """The length of the shortest table that `value` indexes, such as a vocabulary."""
    found = []
    for node, index in value.uses():
        if op_of(node) == "Gather" and index == 1 and data(node).const_value is not None:
            found.append(shape_of(data(node))[node.attributes.get_int("axis", 0)])
        elif op_of(node) in {*RESHAPES, "Cast", "Identity"} and index == 0:
            found.append(_rows(node.outputs[0]) or 0)
    return min((rows for rows in found if rows > 0), default=None)


def _random_frame(inputs: list[tuple[TensorSpec, int | None]], seed: int) -> Feed:
    rng = np.random.default_rng(seed)

    def values(spec: TensorSpec, rows: int | None) -> Array:
        name, is_whole = spec.name.lower(), np.dtype(spec.dtype).kind in "biu"
        if rows or (spec.dtype == "uint8" and "mask" not in name):
            return rng.integers(0, rows or 256, spec.shape)
        if "timestep" in name:
            return rng.integers(1, 1000, spec.shape)
        if len(spec.shape) > 1 and (is_whole or "mask" in name):
            return _mask(spec.shape, rng) if seed else np.ones(spec.shape)
        return rng.integers(1, 4, spec.shape) if is_whole else rng.standard_normal(spec.shape)

    return {spec.name: np.asarray(values(spec, rows)).astype(spec.dtype) for spec, rows in inputs}


def _mask(shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    """Each row keeps its start and pads its end."""
    kept = rng.integers(max(shape[-1] // 3, 1), max(shape[-1], 2), (*shape[:-1], 1))
    return np.arange(shape[-1]) < kept
