"""Convolutions in forms that TIDL accepts."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from edgekit.bundle import Array
from edgekit.graph.nodes import attribute, attributes, data, op_of, operand, parameter, shape_of, variables
from edgekit.rewrite.site import Site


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

    def widened(self, size: int) -> "Conv":
        """With zeros around the kernel, and padding for them to read."""
        extra = [size - taps for taps in self.weights.shape[2:]]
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
    strides = [conv.strides]
    if conv.strides[0] == conv.strides[1] and conv.strides[0] % 2 == 0:
        strides.append((2, 2))
    for stride in dict.fromkeys([*strides, (1, 1)]):
        for form in _forms(replace(conv, strides=stride)):
            if site.accepts(result := form.write(site, x)):
                return subsample(site, result, [a // b for a, b in zip(conv.strides, stride, strict=True)])
    return None


def _forms(conv: Conv) -> Iterator[Conv]:
    size = max(conv.weights.shape[2:])
    shapes = [conv, *(conv.widened(wider) for wider in (3, 5, 7) if size <= wider <= size + 2)]
    yield from shapes
    if conv.group > 1:
        merged = next(count for count in range(2, conv.group + 1) if conv.group % count == 0)
        yield from (shape.regrouped(merged) for shape in shapes)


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
    conv = Conv.of(site.node)
    return convolve(site, site.x, conv) if conv and site.is_stuck else None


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
    conv = Conv.of(site.node)
    if conv is None or not site.is_stuck or conv.strides[0] != conv.strides[1]:
        return None
    return _as_four_by_four(site, conv) or _as_sub_pixel(site, conv)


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


def as_gemm(site: Site) -> ir.Value | None:
    """A MatMul with stored weights, with the Add after it if there is one; or a Gemm with odd settings."""
    node, bias = site.node, None
    if op_of(node) == "Add":
        sources = variables(node)
        product = sources[0].producer() if len(sources) == 1 and len(sources[0].uses()) == 1 else None
        if product is None or op_of(product) != "MatMul" or sources[0].is_graph_output():
            return None
        node, bias = product, parameter(node, int(node.inputs[0] is sources[0]))
    elif op_of(node) == "Gemm":
        if (
            not site.is_stuck
            or attribute(node, "transA")
            or (operand(node, 2) and parameter(node, 2) is None)
        ):
            return None
        bias = parameter(node, 2, np.zeros(1, np.float32)) * np.float32(attribute(node, "beta", 1))
    weights, settings = parameter(node, 1), attributes(node)
    if np.ndim(weights) != 2 or site.result_shape != shape_of(node.outputs[0]):
        return None
    weights = (weights if settings.get("transB") else weights.T) * np.float32(settings.get("alpha", 1))
    if bias is not None:
        if bias.size not in (1, len(weights)) or bias.size != (bias.shape or (1,))[-1]:
            return None
        bias = np.broadcast_to(bias.ravel(), len(weights)).copy()
    rows = site.reshaped(data(node), (int(np.prod(shape_of(data(node))[:-1])), weights.shape[1]))
    return site.reshaped(site.editor.add("Gemm", rows, weights, bias, transB=1), site.result_shape)
