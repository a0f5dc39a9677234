"""Chains of Reshape and Transpose as one rearrangement, and any tensor framed as an image."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from operator import mul

import numpy as np
import onnx_ir as ir

from edgekit.graph.nodes import RESHAPES, attribute, data, is_image, is_static, op_of, shape_of
from edgekit.rewrite.site import Site
from edgekit.tensors import Array
from edgekit.tidl.offload.hazards import MIRRORED

Shape = tuple[int, ...]
_MOST_AXES = 6


@dataclass(frozen=True)
class View:
    """`source.reshape(sizes).transpose(order).reshape(shape)`. No size is 1, or spans two of its axes."""

    source: ir.Value
    sizes: Shape
    order: Shape
    shape: Shape

    @classmethod
    def plain(cls, value: ir.Value) -> "View":
        sizes = tuple(size for size in shape_of(value) if size > 1)
        return cls(value, sizes, tuple(range(len(sizes))), shape_of(value))

    @classmethod
    def of(cls, value: ir.Value, order: Sequence[int] | None = None) -> "View":
        """From the earliest tensor that `value` only rearranges, with its axes in `order` if given."""
        node, view = value.producer(), cls.plain(value)
        if node is not None and op_of(node) in RESHAPES and is_static(data(node)):
            view = cls.of(data(node)).reshaped(shape_of(value))
        elif node is not None and op_of(node) == "Transpose":
            view = cls.of(data(node), attribute(node, "perm", range(len(view.shape))[::-1]))
        if order is None:
            return view
        moved = view._transposed(order)
        if moved is None or len(moved._runs) >= _MOST_AXES:
            moved = cls.plain(value)._transposed(order)
        assert moved is not None
        return moved

    @property
    def moves(self) -> bool:
        return len(self._runs) > 1

    @property
    def is_of_a_layer(self) -> bool:
        """Whether the source is an image that the model computed."""
        return is_image(self.source) and op_of(self.source.producer()) not in ("", "Cast")

    @property
    def channel_axis(self) -> int | None:
        """The axis that holds the channels of that image, and nothing else."""
        if not self.is_of_a_layer or (cut := self._by_axis()) is None:
            return None
        view, axes = cut
        return axes.index(view._channels) if view._channels and view._channels in axes else None

    @property
    def puts_channels_last(self) -> bool:
        """Whether that is all it does to the image that a layer computed."""
        channels = self._channels if self.channel_axis == len(self.shape) - 1 else []
        return bool(channels) and list(self.order) == [*range(len(channels), len(self.sizes)), *channels]

    def reshaped(self, shape: Sequence[int]) -> "View":
        return replace(self, shape=tuple(shape))

    def channels_behind(self, axis: int, indices: Array) -> "tuple[Array, View] | None":
        """If `axis` holds only a part of the channels: those that `indices` keep, and the view of them."""
        if not self.is_of_a_layer or (cut := self._by_axis()) is None:
            return None
        view, axes = cut
        if len(axes[axis]) != 1 or (part := axes[axis][0]) not in view._channels:
            return None
        channels = np.arange(shape_of(self.source)[1]).reshape(view.sizes[: len(view._channels)])
        sizes = (*view.sizes[:part], len(indices), *view.sizes[part + 1 :])
        shape = (*self.shape[:axis], len(indices), *self.shape[axis + 1 :])
        order = view.order
        if len(indices) == 1:
            sizes, order = sizes[:part] + sizes[part + 1 :], tuple(k - (k > part) for k in order if k != part)
        return channels.take(indices, part).ravel(), View(self.source, sizes, order, shape)

    def write(self, site: Site, source: ir.Value | None = None) -> ir.Value:
        """With at most one Transpose. `source` stands in for the view's own."""
        value, runs = source or self.source, self._runs
        if self.moves:
            stored = sorted(runs)
            axes = [math.prod(self.sizes[k] for k in run) for run in stored]
            framed = (1,) * max(4 - len(axes), 1) + tuple(axes)
            ones = len(framed) - len(axes)
            order = [*range(ones), *(ones + stored.index(run) for run in runs)]
            whole = self._order_of_whole_axes(value)
            value = site.editor.add(
                "Transpose", value if whole else site.reshaped(value, framed), perm=whole or order
            )
        return site.reshaped(value, self.shape)

    @property
    def _channels(self) -> list[int]:
        """The places in `sizes` that make up the source's channels."""
        ends = accumulate(self.sizes, mul)
        return [place for place, end in enumerate(ends) if end <= shape_of(self.source)[1]]

    @property
    def _runs(self) -> list[list[int]]:
        runs: list[list[int]] = []
        for place in self.order:
            if runs and runs[-1][-1] + 1 == place:
                runs[-1].append(place)
            else:
                runs.append([place])
        return runs

    def _order_of_whole_axes(self, source: ir.Value) -> list[int] | None:
        """For a Transpose of the image itself, with no Reshape before it."""
        shape = shape_of(source)
        long = [axis for axis, size in enumerate(shape) if size > 1]
        if not is_image(source) or self.sizes != tuple(shape[axis] for axis in long):
            return None
        moved, short = [long[place] for place in self.order], sorted({0, 1, 2, 3} - set(long))
        if len(self.shape) == 4 and [size for size in self.shape if size > 1] == [shape[k] for k in moved]:
            order = [(moved if size > 1 else short).pop(0) for size in self.shape]
            return short + moved if order[0] or (order == MIRRORED and len(long) < 3) else order
        return short + moved

    def _transposed(self, order: Sequence[int]) -> "View | None":
        if (cut := self._by_axis()) is None:
            return None
        view, axes = cut
        places = tuple(place for axis in order for place in axes[axis])
        return replace(view, order=places, shape=tuple(self.shape[axis] for axis in order))

    def _by_axis(self) -> "tuple[View, list[list[int]]] | None":
        """The view with its sizes cut where its own axes end, and the places that make up each axis."""
        axes, position = list[list[int]](), 0
        for size in self.shape:
            axes.append([])
            while size > 1:
                place = self.order[position]
                if size % self.sizes[place]:
                    return None if self.sizes[place] % size else self._cut(place, size)._by_axis()
                axes[-1].append(place)
                size, position = size // self.sizes[place], position + 1
        return self, axes

    def _cut(self, place: int, outer: int) -> "View":
        sizes = (*self.sizes[:place], outer, self.sizes[place] // outer, *self.sizes[place + 1 :])
        order = (new for k in self.order for new in ((k, k + 1) if k == place else (k + (k > place),)))
        return replace(self, sizes=sizes, order=tuple(order))


@dataclass(frozen=True)
class Framing:
    """Which axes of a tensor become the channels, the rows and the columns of an image."""

    groups: tuple[list[int], list[int], list[int]]

    @classmethod
    def in_order(cls, rank: int) -> "Framing":
        axes = list(range(rank))
        return cls((axes[:-2], axes[-2:-1], axes[-1:]))

    @classmethod
    def with_channels(cls, shape: Shape, channels: list[int]) -> "Framing":
        rest = [axis for axis in range(len(shape)) if axis not in channels]
        columns = [axis for axis in rest if shape[axis] > 1][-1:]
        return cls((channels, [axis for axis in rest if axis not in columns], columns))

    @classmethod
    def with_columns(cls, rank: int, columns: list[int]) -> "Framing":
        return cls(([], [axis for axis in range(rank) if axis not in columns], columns))

    @classmethod
    def apart(cls, shape: Shape, axis: int, channels: int | None) -> "Framing":
        """`axis` shares its group with no other long one, and `channels` are kept as such if possible."""
        before, after = list(range(axis)), list(range(axis + 1, len(shape)))
        if channels not in (None, axis):
            earlier, later = ([k for k in side if k != channels] for side in (before, after))
            if math.prod(shape[k] for k in later) == 1:
                return cls(([channels], earlier + later, [axis]))
            if math.prod(shape[k] for k in earlier) == 1:
                return cls(([channels], [*earlier, axis], later))
        if channels == axis or math.prod(shape[:axis]) == 1:
            return cls.with_channels(shape, [axis])
        return cls((before, [axis], after) if after else (before[:-1], before[-1:], [axis]))

    def axis_of(self, axis: int) -> int:
        return next(place for place, group in enumerate(self.groups, 1) if axis in group)

    def image_shape(self, shape: Shape) -> Shape:
        return (1, *(math.prod(shape[axis] for axis in group) for group in self.groups))

    def holds(self, shape: Shape, whole: Shape) -> bool:
        """Whether an operand of `shape` still broadcasts to `whole` once both are framed."""
        pairs = zip(self.image_shape(self._ranked(shape)), self.image_shape(whole), strict=True)
        return all(size in (1, full) for size, full in pairs)

    def image(self, site: Site, value: ir.Value) -> ir.Value:
        shape = self._ranked(shape_of(value))
        if self._order == sorted(self._order):
            return View.of(value).reshaped(self.image_shape(shape)).write(site)
        view = View.of(site.reshaped(value, shape), self._order)
        return view.reshaped(self.image_shape(shape)).write(site)

    def stored(self, values: Array, whole: Shape) -> Array:
        """A constant that broadcasts to `whole`, repeated as far as its framing needs."""
        shape = list(self._ranked(values.shape))
        for group in (group for group in self.groups if any(shape[axis] > 1 for axis in group)):
            for axis in group:
                shape[axis] = whole[axis]
        repeated = np.broadcast_to(values, shape).transpose(self._order)
        return np.ascontiguousarray(repeated.reshape(self.image_shape(tuple(shape))))

    def back(self, site: Site, image: ir.Value, shape: Shape) -> ir.Value:
        ordered = site.reshaped(image, tuple(shape[axis] for axis in self._order))
        return View.of(ordered, np.argsort(self._order).tolist()).write(site)

    @property
    def _order(self) -> list[int]:
        return [axis for group in self.groups for axis in group]

    def _ranked(self, shape: Shape) -> Shape:
        return (1,) * (len(self._order) - len(shape)) + tuple(shape)
