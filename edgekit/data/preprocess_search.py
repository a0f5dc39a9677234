"""The preprocessing that turns a given image into a given tensor."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from itertools import product
from typing import Any, get_args

import numpy as np
from PIL import Image

from edgekit.data.preprocess import ImageInput, Placement, channels_last, placement, resampled
from edgekit.recipe import Interpolation, Preprocess
from edgekit.tensors import Array, TensorSpec

TOLERANCE = 0.5  # pixel levels, root mean square; rounding alone gives about 0.3
_IMAGENET = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)
_USUAL_STATISTICS = [
    *(((mean,), (std,)) for mean, std in [(0.0, 1.0), (0.0, 255.0), (127.5, 127.5), (128.0, 128.0)]),
    _IMAGENET,
    (_IMAGENET[0][::-1], _IMAGENET[1][::-1]),
]
_FINALISTS = 6  # placements that are tried with every filter

Layout = tuple[Preprocess, Placement]


@dataclass(frozen=True)
class Attempt:
    settings: Preprocess
    where: Placement
    difference: float  # in pixel levels, root mean square


def changes(old: Preprocess, new: Preprocess) -> dict[str, Any]:
    return {key: value for key, value in asdict(new).items() if value != getattr(old, key)}


class Matcher:
    """An image, and the tensor of `spec` that another pipeline made of it."""

    def __init__(self, image: Image.Image, tensor: Array, spec: TensorSpec) -> None:
        plain = ImageInput(spec, Preprocess())
        self._spec, self._size, self._normalises = spec, plain.size, plain.adapter is not None
        self._theirs = channels_last(tensor, plain.axis).astype(np.float64)
        self._image = image.convert("L") if self._theirs.shape[2] == 1 else image

    def attempt(self, settings: Preprocess) -> Attempt:
        """How near these very settings come, with sizes rounded either way."""
        attempts = [self._measured(*layout) for layout in self._roundings(settings)]
        return attempts[0] if attempts[0].difference <= TOLERANCE else _best(attempts, settings)

    def search(self, start: Preprocess) -> Attempt:
        """The nearest settings. Those that make no difference stay as in `start`."""
        attempts = []
        for (settings, where), how in product(self._likely_layouts(start), get_args(Interpolation)):
            attempts.append(self._fitted(replace(settings, interpolation=how), where))
        return self.attempt(_best(attempts, start).settings)

    def _measured(self, settings: Preprocess, where: Placement) -> Attempt:
        target = ImageInput(self._spec, settings)
        mean, std = (target.adapter.mean, target.adapter.std) if target.adapter else (0, 1)
        return Attempt(settings, where, _rms(self._theirs * std + mean - target.pixels(self._image, where)))

    def _roundings(self, settings: Preprocess) -> Iterator[Layout]:
        """Our placement, then those of libraries that round a size or a half pixel the other way."""
        ours = placement(self._image.size, self._size, settings)
        yield settings, ours
        if settings.resize == "stretch" or self._image.size == self._size:
            return
        centred = settings.resize == "crop" or settings.pad_position == "centre"
        spares = np.divide(ours.scaled, ours.input)
        # A crop fixes its tighter side. In a letterbox, int(side * scale) can fall short on that too.
        steps = [(0,) if settings.resize == "crop" and one == min(spares) else (0, -1, 1) for one in spares]
        for across, down in product(*steps):
            width, height = ours.scaled[0] + across, ours.scaled[1] + down
            rooms = (self._size[0] - width, self._size[1] - height)
            for x, y in product(*({room // 2, -(-room // 2)} if centred else {0} for room in rooms)):
                other = replace(ours, scaled=(width, height), offset=(x, y))
                if other != ours and min(width, height) > 0 and (min(rooms) >= 0 or max(rooms) <= 0):
                    yield settings, other

    def _likely_layouts(self, start: Preprocess) -> list[Layout]:
        """Judged by the green channel, whose place is the same in both colour orders."""
        middle = self._theirs.shape[2] // 2
        green = self._image.getchannel(middle)
        green = green.reduce(max(1, min(green.size) // (2 * max(self._size))))

        def misfit(layout: Layout) -> float:
            where = layout[1]
            ours = resampled(green, where.scaled, where.window, "bilinear")[..., 0]
            return -_correlation(ours, self._theirs[where.covered][..., middle])

        side, _ = max(zip(self._size, self._image.size, strict=True), key=lambda pair: pair[0] / pair[1])

        def crop(length: int) -> Preprocess:
            return replace(start, resize="crop", crop_share=_share(side, length))

        stride = max(1, side // 50)
        rough = min(range(side, 2 * side + 1, stride), key=lambda n: misfit(next(self._roundings(crop(n)))))
        options = [start, replace(start, resize="stretch")]
        options += [replace(start, resize="letterbox", pad_position=at) for at in ("centre", "top-left")]
        options += [replace(start, resize="crop")]
        options += map(crop, range(max(side, rough - stride), rough + stride + 1))
        layouts: dict[Placement, Layout] = {}
        # Where one setting gives a placement exactly, another that needs a rounding for it must lose.
        exact = [next(self._roundings(option)) for option in options]
        for layout in exact + [layout for option in options for layout in self._roundings(option)]:
            layouts.setdefault(layout[1], layout)
        return sorted(layouts.values(), key=misfit)[:_FINALISTS]

    def _fitted(self, settings: Preprocess, where: Placement) -> Attempt:
        """With the colour order, mean, std and pad colour that suit this placement and filter best."""
        shown = resampled(self._image, where.scaled, where.window, settings.interpolation)
        ours, theirs = (part.reshape(-1, shown.shape[2]) for part in (shown, self._theirs[where.covered]))
        sample = slice(None, None, len(ours) // 20_000 * 2 + 1)
        ours, theirs = ours[sample].astype(np.float64), theirs[sample]
        orders = {bgr: ours[:, ::-1] if bgr else ours for bgr in (settings.bgr, not settings.bgr)}
        bgr = max(orders, key=lambda order: sum(map(_correlation, orders[order].T, theirs.T)))
        settings, levels = replace(settings, bgr=bgr), self._theirs
        if self._normalises:
            settings = _normalising(settings, orders[bgr], theirs)
            levels = levels * settings.std + settings.mean
        padding = np.ones(levels.shape[:2], bool)
        padding[where.covered] = False
        if padding.any():
            colour = np.rint(np.median(levels[padding], axis=0)).clip(0, 255).astype(int)
            if (colour != settings.pad_color).any():
                settings = replace(settings, pad_color=_short(colour))
        return self._measured(settings, where)


def _normalising(settings: Preprocess, ours: Array, theirs: Array) -> Preprocess:
    """Fit `ours = theirs * std + mean`. The present, usual and round values win if they do as well."""
    spread = theirs.std(axis=0)
    std = np.divide(ours.std(axis=0), spread, out=np.ones_like(spread), where=spread > 0)
    mean = ours.mean(axis=0) - theirs.mean(axis=0) * std

    def error(pair: tuple[tuple[float, ...], tuple[float, ...]]) -> float:
        usable = {len(pair[0]), len(pair[1])} <= {1, ours.shape[1]} and min(pair[1]) > 0
        return _rms(theirs * pair[1] + pair[0] - ours) if usable else np.inf

    fits = [(_short(mean.round(digits) + 0.0), _short(std.round(digits))) for digits in (0, 1, 2, 6)]
    enough = np.hypot(1.05 * error(fits[-1]), 0.2)  # OpenCV's own rounding darkens by a tenth of a level
    pairs = [(settings.mean, settings.std), min(_USUAL_STATISTICS, key=error), *fits]
    chosen = next(pair for pair in pairs if error(pair) <= enough)
    return replace(settings, mean=chosen[0], std=chosen[1])


def _best(attempts: list[Attempt], start: Preprocess) -> Attempt:
    return min(attempts, key=lambda one: one.difference + 0.01 * len(changes(start, one.settings)))


def _share(side: int, length: int) -> float:
    """The shortest decimal for a crop of `side` out of `length`."""
    shares = (side * unit // length / unit for unit in (1000, 10_000, 100_000, 10**8))
    return next(share for share in shares if int(side / share + 1e-6) == length)


def _short(values: Array) -> tuple[Any, ...]:
    return tuple((values[:1] if np.ptp(values) == 0 else values).tolist())


def _correlation(first: Array, second: Array) -> float:
    first, second = (part.ravel() - part.mean() for part in (first, second))
    return float(np.mean(first * second)) / (_rms(first) * _rms(second) or 1)


def _rms(values: Array) -> float:
    return float(np.sqrt(np.mean(values**2)))
