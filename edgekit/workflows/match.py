"""Hold edgekit's preprocessing against the user's own."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

import numpy as np
from PIL import Image

from edgekit.bundle import Bundle
from edgekit.commands import Match
from edgekit.data.arrays import frame_readers, open_arrays
from edgekit.data.images import MAX_PIXELS, read_image
from edgekit.data.preprocess import channel_axis, placement
from edgekit.data.preprocess_search import TOLERANCE, Attempt, Matcher, changes
from edgekit.errors import InputError
from edgekit.keywords import MatchKeywords
from edgekit.options import PathLike
from edgekit.recipe import Preprocess, Recipe
from edgekit.tensors import Array, TensorSpec

_SAVE = 'Save what your model gets for this one image: numpy.save("tensor.npy", tensor).'


@dataclass(frozen=True, kw_only=True)
class MatchResult:
    """Differences are in pixel levels, as a root mean square."""

    ok: bool  # the settings as given agree with the tensor
    settings: Preprocess
    difference: float
    tolerance: float
    changes: dict[str, Any]  # to the settings, that come nearest; usable as keywords of `compile`
    changed_difference: float
    solved: bool  # with the changes, they agree
    warnings: tuple[str, ...]


def match(image: PathLike, tensor: PathLike, **keywords: Unpack[MatchKeywords]) -> MatchResult:
    """Say whether edgekit makes `tensor` of `image`, and if not, which settings would.

    What is not given comes from `bundle`, or else from `config`.
    """
    asked = Match.of(image=image, tensor=tensor, **keywords)
    manifest = Bundle.open(asked.bundle).manifest if asked.bundle else None
    settings = (asked.over(Recipe(preprocess=manifest.preprocess)) if manifest else asked.recipe).preprocess
    path = asked.image
    picture = read_image(path, bit_depth=settings.bit_depth)
    if not np.ptp(np.asarray(picture), axis=(0, 1)).any():
        raise InputError(f"{path} has only one colour, so it tells little.", "Use a colour photograph.")
    spec, values = _read_tensor(asked.tensor, manifest.inputs if manifest else ())
    matcher = Matcher(picture, values, spec)
    given = best = matcher.attempt(settings)
    if given.difference > TOLERANCE:
        best = min(given, matcher.search(settings), key=lambda attempt: attempt.difference)
    solved = best.difference <= TOLERANCE
    warnings = list(_caveats(picture, spec, best)) if solved else []
    if not solved and (stored := read_image(path, upright=False, bit_depth=settings.bit_depth)) != picture:
        unturned = Matcher(stored, values, spec).search(settings)
        if unturned.difference <= TOLERANCE:
            warnings.append(
                "Your pipeline ignores this image's EXIF rotation, which edgekit applies. Try an image "
                "without one. If the model learnt from unturned images, strip the tag from your frames."
            )
    return MatchResult(
        ok=given.difference <= TOLERANCE,
        settings=settings,
        difference=given.difference,
        tolerance=TOLERANCE,
        changes=changes(settings, best.settings),
        changed_difference=best.difference,
        solved=solved,
        warnings=tuple(warnings),
    )


def _read_tensor(path: Path, inputs: Sequence[TensorSpec]) -> tuple[TensorSpec, Array]:
    """Without a model's inputs, the tensor's own shape is taken for one."""
    if len(inputs) > 1:
        raise InputError(
            f"The model has {len(inputs)} inputs, so it takes arrays, which are not preprocessed.",
            "Leave out --bundle.",
        )
    if not inputs:
        stored = open_arrays(path)
        if len(stored) != 1:
            raise InputError(f"{path} holds {len(stored)} NumPy arrays, not one.", _SAVE)
        shape = next(iter(stored.values())).shape
        sample = (1, *shape) if len(shape) == 2 else shape[-3:]
        if channel_axis(sample) is None or not 0 < np.prod(sample) <= 3 * MAX_PIXELS:
            raise InputError(f"{path} has shape {shape}, which is no image of 1 or 3 channels.", _SAVE)
        inputs = [TensorSpec("tensor", (1, *sample))]
    readers = frame_readers(path, inputs)
    if len(readers) != 1:
        raise InputError(f"{path} holds {len(readers)} frames, not one.", _SAVE)
    return inputs[0], readers[0]()[inputs[0].name]


def _caveats(picture: Image.Image, spec: TensorSpec, found: Attempt) -> Iterator[str]:
    """What an agreement on this image does not show."""
    where = found.where
    if where != placement(where.original, where.input, found.settings):
        yield (
            "Your pipeline rounds this image's size or position the other way, by one pixel. No setting "
            "changes that, and the difference is measured with your rounding."
        )
    if where.scaled == where.original:
        yield "The image was not scaled, so it does not show the interpolation. Try one of another size."
    if where.scaled == where.input:
        width, height = where.input
        if abs(picture.width * height / picture.height - width) < 1:
            yield "The image has the input's proportions, so it does not show `resize`. Try one of others."
    if spec.shape[channel_axis(spec.shape) or 0] == 3 and not np.ptp(np.asarray(picture), axis=2).any():
        yield "The image is grey, so it does not show the colour order. Try a colour photograph."
