"""Large and global pools, as chains of the small ones that TIDL has."""

from collections.abc import Iterator
from itertools import product

import numpy as np
import onnx_ir as ir

from edgekit.graph.folding import batch_norm
from edgekit.graph.nodes import attribute, attributes, op_of, shape_of
from edgekit.rewrite.convolutions import NO_FORM, Conv, convolve, subsample
from edgekit.rewrite.site import Declined, Site, or_decline

Step = tuple[int, int]  # kernel and stride
_STEPS = ((3, 1), (2, 2), (3, 2), (1, 2))
_LARGEST_PLANE = 1024
_ACCURATE_PLANE = 256  # TIDL rounds 4096 / (H x W) to a whole number, which is off by 3% here


def max_pool(site: Site) -> ir.Value | None:
    kernel, strides = attribute(site.node, "kernel_shape"), attribute(site.node, "strides")
    if not _is_plain_and_stuck(site):
        return None
    if (
        site.result_shape[2:] == (1, 1)
        and tuple(kernel) == site.shape[2:]
        and not any(attribute(site.node, "pads"))
    ):
        return global_max(site, site.x)
    if kernel[0] != kernel[1] or strides[0] != strides[1]:
        raise Declined("its window or its strides are not square")
    for chain in sorted(_chains(kernel[0], strides[0]), key=len):
        rows, columns = (_pads_along(site, axis, chain) for axis in range(2))
        if rows and columns:
            value = site.x
            for (size, stride), (top, bottom), (left, right) in zip(chain, rows, columns, strict=True):
                value = max_step(site, value, size, stride, [top, left, bottom, right])
            return site.fitted(value)
    raise Declined("no chain of small pools has exactly its windows")


def average_pool(site: Site) -> ir.Value | None:
    if not _is_plain_and_stuck(site):
        return None
    kernel, strides, pads = (attribute(site.node, name) for name in ("kernel_shape", "strides", "pads"))
    spans = [site.shape[2 + k] + pads[k] + pads[k + 2] - kernel[k] for k in range(2)]
    has_whole_windows = site.result_shape[2:] == tuple(
        span // s + 1 for span, s in zip(spans, strides, strict=True)
    )
    if not has_whole_windows or (any(pads) and not attribute(site.node, "count_include_pad")):
        raise Declined("its border windows are partial, so they have other divisors")
    if not any(pads) and spans == [0, 0]:
        return global_average(site, site.x)
    value = site.x
    while not any(pads) and not any(size % 2 for size in (*kernel, *strides)):
        value = _pool(site, "AveragePool", value, 2, 2)
        kernel, strides = [size // 2 for size in kernel], [size // 2 for size in strides]
    if kernel == [1, 1]:
        return subsample(site, value, strides)
    channels = site.shape[1]
    weights = np.full((channels, 1, *kernel), 1 / np.prod(kernel), np.float32)
    return or_decline(
        convolve(site, value, Conv(weights, None, tuple(strides), tuple(pads), group=channels)), NO_FORM
    )


def global_pool(site: Site) -> ir.Value | None:
    if not site.is_stuck:
        return None
    if len(site.shape) != 4:
        raise Declined("it needs a tensor of 4 axes")
    return (global_max if op_of(site.node) == "GlobalMaxPool" else global_average)(site, site.x)


def _is_plain_and_stuck(site: Site) -> bool:
    is_dense = attribute(site.node, "dilations", [1, 1]) == [1, 1]
    if site.is_stuck and not (len(site.shape) == 4 and len(site.node.outputs) == 1 and is_dense):
        raise Declined("it needs an undilated 2-D pool with one output")
    return site.is_stuck


def _pool(
    site: Site, op: str, x: ir.Value, size: int, stride: int, pads: list[int] | None = None
) -> ir.Value:
    """Chains from one tensor share their first steps, as the pools of a spatial pyramid can."""
    settings = {"kernel_shape": [size, size], "strides": [stride, stride], "pads": pads or [0, 0, 0, 0]}
    order = list(site.editor.graph).index
    for node in x.consumers():
        if op_of(node) == op and attributes(node) == settings and order(node) < order(site.node):
            return node.outputs[0]
    return site.editor.add(op, x, **settings)


def max_step(site: Site, x: ir.Value, size: int, stride: int, pads: list[int]) -> ir.Value:
    """Where TIDL would misplace the padding, it pools more windows, and the right ones are picked."""
    direct = _pool(site, "MaxPool", x, size, stride, pads)
    if site.accepts(direct) or (size != 3 and any(pads[:2])):
        return direct
    if not any(pads[:2]) and stride == 2:
        x = site.editor.add("MaxPool", x, kernel_shape=[size] * 2, strides=[2, 2], pads=[0] * 4, ceil_mode=1)
    else:
        x = _pool(site, "MaxPool", x, 3, 1, [1] * 4)
        for axis, pad in enumerate(pads[:2], 2):
            x = site.cropped(x, axis, 1 - pad, shape_of(x)[axis])
        x = subsample(site, x, [stride] * 2)
    return site.fitted(x, shape_of(direct)[2:])


def global_max(site: Site, value: ir.Value) -> ir.Value:
    while shape_of(value)[2:] != (1, 1):
        value = _pool(site, "MaxPool", value, 3, 2, [1, 1, 1, 1])
    return value


def global_average(site: Site, value: ir.Value) -> ir.Value:
    gain, plane = 1.0, int(np.prod(shape_of(value)[2:]))
    if plane == 1:
        return value
    goal = _ACCURATE_PLANE if plane > _LARGEST_PLANE else _LARGEST_PLANE
    while True:
        _, channels, height, width = shape_of(value)
        is_odd = height % 2 or width % 2
        if height * width <= (_LARGEST_PLANE if is_odd else goal):
            break
        if is_odd:
            value = site.editor.add("Pad", value, [0, 0, 0, 0, 0, 0, height % 2, width % 2])
            gain *= (height + height % 2) * (width + width % 2) / (height * width)
        value = _pool(site, "AveragePool", value, 2, 2)
    value = site.editor.add("GlobalAveragePool", value)
    return value if gain == 1 else batch_norm(site.editor, value, np.full(channels, gain), np.zeros(channels))


def _chains(kernel: int, stride: int, steps: tuple[Step, ...] = _STEPS) -> Iterator[list[Step]]:
    """Sequences of small max pools whose windows together span exactly this kernel and stride."""
    if kernel == stride == 1:
        yield []
    for size, step in steps:
        rest, misfit = divmod(kernel - size, step)
        if rest >= 0 and not misfit and stride % step == 0 and (size >= step or rest == 0):
            # A chain takes its strides in a row, which bounds the search.
            later = _STEPS[1:] if step == 2 and stride > 2 else _STEPS
            yield from ([(size, step), *chain] for chain in _chains(rest + 1, stride // step, later))


def _pads_along(site: Site, axis: int, chain: list[Step]) -> list[tuple[int, int]] | None:
    """Padding for each step such that every result sees just the inputs of its original window."""
    kernel, stride, begin = (attribute(site.node, name)[axis] for name in ("kernel_shape", "strides", "pads"))
    size, count = site.shape[2 + axis], site.result_shape[2 + axis]
    wanted = [(max(k * stride - begin, 0), min(k * stride - begin + kernel, size)) for k in range(count)]
    end = max((count - 1) * stride + kernel - size - begin, 0)
    for extra in range(stride):
        for pads in product(_shares(begin, chain), _shares(end + extra, chain)):
            paired = [(first, max(first, last)) for first, last in zip(*pads, strict=True)]  # as TIDL pads
            if _windows(size, chain, paired)[:count] == wanted:
                return paired
    return None


def _shares(total: int, chain: list[Step]) -> Iterator[list[int]]:
    """Ways to pad by `total` inputs, at most 1 per step, the early steps first."""
    if not chain:
        yield from [[]] if total == 0 else []
        return
    (size, stride), *rest = chain
    for pad in (1, 0) if size > 1 and total else (0,):
        if (total - pad) % stride == 0:
            yield from ([pad, *later] for later in _shares((total - pad) // stride, rest))
            if stride == 1:
                break


def _windows(size: int, chain: list[Step], pads: list[tuple[int, int]]) -> list[tuple[int, int]]:
    spans = [(index, index + 1) for index in range(size)]
    for (kernel, stride), (begin, end) in zip(chain, pads, strict=True):
        starts = range(-begin, len(spans) + end - kernel + 1, stride) if spans else ()
        spans = [(spans[max(start, 0)][0], spans[min(start + kernel, len(spans)) - 1][1]) for start in starts]
    return spans
