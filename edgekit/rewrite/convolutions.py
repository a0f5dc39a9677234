"""Convolutions in forms that TIDL accepts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import product

import numpy as np
import onnx_ir as ir

from edgekit.graph.nodes import attribute, data, multiply_accumulates, op_of, parameter, shape_of, variables
from edgekit.rewrite.site import Declined, Site, or_decline
from edgekit.tensors import Array

_MOST_TAPS = 7
NO_FORM = "no exact form has a kernel, stride and padding that TIDL takes"
_NOT_PLAIN = "it needs a 2-D layer with stored weights"


@dataclass(frozen=True)
class Conv:
    weights: Array
    bias: Array | None = None
    strides: tuple[int, ...] = (1, 1)
    pads: tuple[int, ...] = (0, 0, 0, 0)
    dilations: tuple[int, ...] = (1, 1)
    group: int = 1

    @classmethod
    def of(cls, node: ir.Node) -> "Conv | None":
        if (
            len(shape_of(data(node))) != 4
            or variables(node) != [node.inputs[0]]
            or "pads" not in node.attributes
        ):
            return None
        lists = (tuple(attribute(node, name, [1, 1])) for name in ("strides", "pads", "dilations"))
        strides, pads, dilations = lists
        return cls(
            parameter(node, 1), parameter(node, 2), strides, pads, dilations, attribute(node, "group", 1)
        )

    def write(self, site: Site, x: ir.Value, op: str = "Conv") -> ir.Value:
        return site.editor.add(
            op,
            x,
            self.weights.astype(np.float32),
            self.bias,
            kernel_shape=list(self.weights.shape[2:]),
            strides=list(self.strides),
            pads=list(self.pads),
            dilations=list(self.dilations),
            group=self.group,
        )

    def result_size(self, x: ir.Value) -> list[int]:
        spans = (np.array(self.weights.shape[2:]) - 1) * self.dilations + 1
        room = np.add(self.pads[:2], self.pads[2:]) + shape_of(x)[2:] - spans
        return [int(size) for size in room // self.strides + 1]

    def widened(self, size: Sequence[int]) -> "Conv":
        """With zeros around the kernel, and padding for them to read."""
        extra = [new - taps for new, taps in zip(size, self.weights.shape[2:], strict=True)]
        # The zeros go where they even out the padding.
        before = [min(max((e + self.pads[k + 2] - self.pads[k]) // 2, 0), e) for k, e in enumerate(extra)]
        after = [e - b for e, b in zip(extra, before, strict=True)]
        weights = np.pad(self.weights, [(0, 0), (0, 0), *zip(before, after, strict=True)])
        growth = zip(self.pads, (*before, *after), self.dilations * 2, strict=True)
        return replace(self, weights=weights, pads=tuple(pad + more * step for pad, more, step in growth))

    def regrouped(self, merged: int) -> "Conv":
        """With every `merged` groups as one, whose weights are block diagonal."""
        outputs, inputs, *taps = self.weights.shape
        blocks = self.weights.reshape(self.group // merged, merged, -1, inputs, *taps)
        weights = np.einsum("gmoihw,mn->gmonihw", blocks, np.eye(merged, dtype=np.float32))
        return replace(
            self, weights=weights.reshape(outputs, merged * inputs, *taps), group=self.group // merged
        )


def convolve(site: Site, x: ir.Value, conv: Conv) -> ir.Value | None:
    """The cheapest exact form of `conv` that the accelerator takes."""
    if min(conv.strides) > 2 and conv.dilations == (1, 1) and conv.group == 1:
        return whole if site.accepts(whole := conv.write(site, x)) else _by_phases(site, x, conv)
    if max(conv.weights.shape[2:]) > _MOST_TAPS:
        return _in_parts(site, x, conv)
    strides = [conv.strides]
    if conv.strides[0] == conv.strides[1] and conv.strides[0] % 2 == 0:
        strides.append((2, 2))
    for stride in dict.fromkeys([*strides, (1, 1)]):
        for form, write in product(_forms(replace(conv, strides=stride)), (_evenly_padded, _after_a_pad)):
            if site.accepts(result := write(site, x, form)):
                thinned = subsample(site, result, [a // b for a, b in zip(conv.strides, stride, strict=True)])
                return site.fitted(thinned, conv.result_size(x))
    return None


def _evenly_padded(site: Site, x: ir.Value, conv: Conv) -> ir.Value:
    """No end is padded less than its start. That only adds rows and columns at the end."""
    top, left, bottom, right = conv.pads
    return replace(conv, pads=(top, left, max(top, bottom), max(left, right))).write(site, x)


def _after_a_pad(site: Site, x: ir.Value, conv: Conv) -> ir.Value:
    if any(conv.pads):
        x = site.editor.add("Pad", x, [0, 0, *conv.pads[:2], 0, 0, *conv.pads[2:]])
    return replace(conv, pads=(0, 0, 0, 0)).write(site, x)


def _by_phases(site: Site, x: ir.Value, conv: Conv) -> ir.Value | None:
    """Each block of pixels that a large stride steps over becomes channels, and the stride becomes 1."""
    (outputs, channels, *kernel), (down, across) = conv.weights.shape, conv.strides
    taps = [-(-size // stride) for size, stride in zip(kernel, conv.strides, strict=True)]
    rows, columns = (size + more - 1 for size, more in zip(conv.result_size(x), taps, strict=True))
    batch, _, height, width = shape_of(x)
    ends = max(rows * down - conv.pads[0] - height, 0), max(columns * across - conv.pads[1] - width, 0)
    if any(pads := [0, 0, *conv.pads[:2], 0, 0, *ends]):
        x = site.editor.add("Pad", x, pads)
    blocks = site.reshaped(
        site.fitted(x, (rows * down, columns * across)), (batch, channels, rows, down, columns, across)
    )
    deep = site.editor.add("Transpose", blocks, perm=[0, 1, 3, 5, 2, 4])
    spare = [(0, 0), (0, 0), (0, taps[0] * down - kernel[0]), (0, taps[1] * across - kernel[1])]
    weights = np.pad(conv.weights, spare).reshape(outputs, channels, taps[0], down, taps[1], across)
    dense = Conv(weights.transpose(0, 1, 3, 5, 2, 4).reshape(outputs, -1, *taps), conv.bias)
    return convolve(site, site.reshaped(deep, (batch, channels * down * across, rows, columns)), dense)


def _forms(conv: Conv) -> Iterator[Conv]:
    kernel = conv.weights.shape[2:]
    squares = ((wider, wider) for wider in (3, 5, 7) if max(kernel) <= wider <= max(kernel) + 2)
    shapes = [conv.widened(size) for size in dict.fromkeys([kernel, tuple(k | 1 for k in kernel), *squares])]
    yield from shapes
    if conv.group > 1:
        merged = next(count for count in range(2, conv.group + 1) if conv.group % count == 0)
        yield from (shape.regrouped(merged) for shape in shapes)


def _in_parts(site: Site, x: ir.Value, conv: Conv) -> ir.Value | None:
    """A large kernel, as the sum of its tiles."""
    kernel, terms = conv.weights.shape[2:], list[ir.Value]()
    runs = (np.array_split(np.arange(taps), -(-taps // _MOST_TAPS)) for taps in kernel)
    for rows, columns in product(*runs):
        value, pads = x, list(conv.pads)
        for axis, taps in enumerate((rows, columns)):
            pads[axis] -= int(taps[0]) * conv.dilations[axis]
            pads[axis + 2] -= int(kernel[axis] - 1 - taps[-1]) * conv.dilations[axis]
            start, stop = max(-pads[axis], 0), shape_of(x)[2 + axis] + min(pads[axis + 2], 0)
            if start >= stop:  # it reads only padding
                break
            value = site.cropped(value, 2 + axis, start, stop)
        else:
            tile = conv.weights[:, :, rows[:, None], columns]
            part = replace(
                conv, weights=tile, bias=None if terms else conv.bias, pads=tuple(max(p, 0) for p in pads)
            )
            if (term := convolve(site, value, part)) is None:
                return None
            terms.append(term)
    return reduce(partial(site.editor.add, "Add"), terms) if terms else None


def subsample(site: Site, x: ir.Value, steps: list[int]) -> ir.Value:
    """Every nth row and column, from the first."""
    while steps[0] % 2 == steps[1] % 2 == 0:
        x = site.editor.add("MaxPool", x, kernel_shape=[1, 1], strides=[2, 2], pads=[0, 0, 0, 0])
        steps = [step // 2 for step in steps]
    for axis, step in enumerate(steps, 2):
        if step > 1:
            if missing := -shape_of(x)[axis] % step:
                x = site.editor.add("Pad", x, [missing * (k == 4 + axis) for k in range(8)])
            shape = list(shape_of(x))
            shape[axis] //= step
            run = shape[3] if axis == 2 else 1  # folded so that what is kept starts each row
            folded = site.reshaped(x, (*shape[:2], shape[2] * shape[3] // run, step * run))
            x = site.reshaped(site.cropped(folded, 3, 0, run), tuple(shape))
    return x


def supported_conv(site: Site) -> ir.Value | None:
    if not site.is_stuck or len(site.shape) == 5:
        return None
    return or_decline(convolve(site, site.x, or_decline(Conv.of(site.node), _NOT_PLAIN)), NO_FORM)


def pad_into_conv(site: Site) -> ir.Value | None:
    pad, conv = site.x.producer(), Conv.of(site.node)
    if pad is None or conv is None or op_of(pad) != "Pad" or variables(pad) != [pad.inputs[0]]:
        return None
    pads = np.zeros((2, 4), int)
    pads[:, parameter(pad, 3, np.arange(4))] = parameter(pad, 1).reshape(2, -1)
    is_zero = attribute(pad, "mode", "constant") == "constant" and not np.any(parameter(pad, 2, 0))
    if not is_zero or pads.min() < 0 or pads[:, :2].any():
        return None
    return convolve(site, data(pad), replace(conv, pads=tuple((pads[:, 2:].ravel() + conv.pads).tolist())))


def supported_conv_transpose(site: Site) -> ir.Value | None:
    if not site.is_stuck:
        return None
    conv = or_decline(Conv.of(site.node), _NOT_PLAIN)
    if conv.strides[0] != conv.strides[1]:
        raise Declined("its two strides differ")
    return or_decline(_as_four_by_four(site, conv) or _as_sub_pixel(site, conv), NO_FORM)


def _as_four_by_four(site: Site, conv: Conv) -> ir.Value | None:
    if conv.weights.shape[2:] != (3, 3) or conv.dilations != (1, 1):
        return None
    extra = attribute(site.node, "output_padding", [0, 0])
    pads = (*conv.pads[:2], *(pad + 1 - more for pad, more in zip(conv.pads[2:], extra, strict=True)))
    wider = replace(conv, weights=np.pad(conv.weights, [(0, 0), (0, 0), (0, 1), (0, 1)]), pads=pads)
    result = wider.write(site, site.x, "ConvTranspose") if min(pads) >= 0 else None
    return result if result is not None and site.accepts(result) else None


def _as_sub_pixel(site: Site, conv: Conv) -> ir.Value | None:
    """One ordinary convolution per phase of the output, interleaved by DepthToSpace."""
    stride, picks, pads = conv.strides[0], [], [0, 0, 0, 0]
    for axis in range(2):
        size, taps, pad = site.shape[2 + axis], conv.weights.shape[2 + axis], conv.pads[axis]
        spots = np.arange(taps) * conv.dilations[axis]
        count = -(-site.result_shape[2 + axis] // stride)
        first, last = min(-((spots[-1] - pad) // stride), 0), max((stride - 1 + pad) // stride, size - count)
        read = np.arange(stride)[:, None] + pad - stride * np.arange(first, last + 1)
        picks.append((read[:, :, None] == spots).astype(np.float32))  # [phase, new tap, old tap]
        pads[axis], pads[axis + 2] = int(-first), int(count + last - size)
    grouped = conv.weights.reshape(conv.group, -1, *conv.weights.shape[1:])
    weights = np.einsum("gioyx,ruy,svx->gorsiuv", grouped, *picks, optimize=True)
    bias = None if conv.bias is None else conv.bias.repeat(stride * stride)
    phases = convolve(
        site, site.x, Conv(weights.reshape(-1, *weights.shape[4:]), bias, pads=tuple(pads), group=conv.group)
    )
    if phases is None or stride == 1:
        return phases
    return site.fitted(site.editor.add("DepthToSpace", phases, blocksize=stride, mode="CRD"))


def conv_3d(site: Site) -> ir.Value | None:
    """Depth joins the channels, and the weights become banded."""
    node = site.node
    if len(site.shape) != 5:
        return None
    if variables(node) != [site.x] or site.shape[0] != 1 or "pads" not in node.attributes:
        raise Declined("it needs stored weights and a batch of 1")
    weights, bias, group = parameter(node, 1), parameter(node, 2), attribute(node, "group", 1)
    strides, pads, dilations = (attribute(node, name, [1] * 3) for name in ("strides", "pads", "dilations"))
    (_, channels, depth, *size), (outputs, _, taps, *kernel) = site.shape, weights.shape
    deep = site.result_shape[2]
    site.require_worth(multiply_accumulates(node) * depth // taps)
    read = np.arange(deep)[:, None] * strides[0] - pads[0] + np.arange(taps) * dilations[0]
    banded = np.einsum(
        "oitvw,ptd->opidvw", weights, (read[:, :, None] == np.arange(depth)).astype(np.float32)
    )
    flat = Conv(
        banded.reshape(outputs * deep, -1, *kernel),
        None if bias is None else bias.repeat(deep),
        tuple(strides[1:]),
        (*pads[1:3], *pads[4:]),
        tuple(dilations[1:]),
        group,
    )
    result = convolve(site, site.reshaped(site.x, (1, channels * depth, *size)), flat)
    return site.reshaped(or_decline(result, NO_FORM), site.result_shape)
