"""What a QuantizeLinear does: it maps reals to integers, and may stand for a Relu or a Clip."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from edgekit.frontend.quantized.integer_ops import unrecoverable
from edgekit.graph.editor import Editor
from edgekit.graph.nodes import (
    RESHAPES,
    attribute,
    clip_bounds,
    constant,
    data,
    name_of,
    only_consumer,
    op_of,
    operand,
    parameter,
)
from edgekit.graph.session import Session
from edgekit.tensors import Array, Feed

_NEVER_NEGATIVE = ("Relu", "Sigmoid", "HardSigmoid", "Softmax", "Exp", "Abs", "Sqrt")
_KEEPS_SIGN_OF_FIRST = (
    *RESHAPES,
    *("MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool", "ReduceMean", "ReduceMax", "Resize"),
    *("Identity", "Transpose", "Slice", "Split", "Gather", "DepthToSpace", "SpaceToDepth", "Tile", "Expand"),
)
_KEEPS_SIGN_OF_ALL = ("Add", "Mul", "Div", "Concat", "Max", "Min")
_RELU6 = 6.0


@dataclass(frozen=True, eq=False)
class Coding:
    """real = (integer - zero) x scale, for integers from `least` to `most`."""

    scale: Array
    zero: Array
    kind: ir.DataType
    least: int
    most: int
    axis: int
    block: int

    @classmethod
    def of(cls, node: ir.Node) -> "Coding":
        scale, zero = constant(data(node, 1)), operand(node, 2)
        if scale is None or (zero is not None and zero.const_value is None):
            raise unrecoverable(f"the scale of {node.op_type} {node.name!r} is computed at run time")
        stated = zero or (data(node) if node.op_type == "DequantizeLinear" else None)
        kind = (stated and stated.dtype) or ir.DataType(attribute(node, "output_dtype") or ir.DataType.UINT8)
        if not kind.is_integer():
            raise unrecoverable(f"{node.op_type} {node.name!r} uses {kind.name.lower()}, which is no integer")
        zeros = np.asarray(parameter(node, 2, 0)).astype(np.int64)
        if not np.isfinite(scale).all() or zeros.size not in (1, scale.size):
            raise unrecoverable(f"the scale or zero point of {node.op_type} {node.name!r} is damaged")
        if scale.size == 1:
            scale, zeros = scale.reshape(()), zeros.reshape(())
        layout = attribute(node, "axis", 1), attribute(node, "block_size", 0)
        return cls(scale, np.broadcast_to(zeros, scale.shape), kind, int(kind.min), int(kind.max), *layout)

    def narrowed(self, clip: ir.Node) -> "Coding":
        least, most = (
            int(np.asarray(parameter(clip, k, e)).item()) for k, e in ((1, self.least), (2, self.most))
        )
        return replace(self, least=least, most=most)

    @property
    def is_per_tensor(self) -> bool:
        return self.scale.ndim == 0

    def agrees_with(self, other: "Coding") -> bool:
        return np.array_equal(self.scale, other.scale) and np.array_equal(self.zero, other.zero)

    def spread(self, shape: Sequence[int]) -> tuple[Array, Array]:
        """Scale and zero point, shaped to broadcast over a tensor."""

        def along_axis(values: Array) -> Array:
            if self.is_per_tensor:
                return values
            if self.block:
                return values.take(np.arange(shape[self.axis]) // self.block, self.axis)
            return values.reshape(-1, *[1] * (len(shape) - 1 - self.axis % len(shape)))

        return along_axis(self.scale), along_axis(self.zero)

    def real(self, integers: Array) -> Array:
        scale, zero = self.spread(integers.shape)
        steps = (integers.astype(np.int64) - zero).astype(np.float32)
        return np.asarray(steps * scale, scale.dtype)

    def integers(self, real: Array) -> Array:
        scale, zero = self.spread(real.shape)
        rounded = (np.rint(real / scale) + zero).clip(self.least, self.most)
        return np.asarray(rounded.astype(np.int64).astype(self.kind.numpy()))

    def bounds(self, shape: Sequence[int]) -> tuple[Array, Array]:
        scale, zero = self.spread(shape)
        low, high = (np.asarray((end - zero) * scale, scale.dtype) for end in (self.least, self.most))
        return low, high


def quantizer_of(node: ir.Node) -> tuple[Coding, ir.Value]:
    """A QuantizeLinear's coding and result. PyTorch follows it with a Clip where it uses fewer bits."""
    coding, reader = Coding.of(node), only_consumer(node.outputs[0])
    if reader and op_of(reader) == "Clip" and all(constant(v) is not None for v in reader.inputs[1:] if v):
        return coding.narrowed(reader), reader.outputs[0]
    return coding, node.outputs[0]


@dataclass(frozen=True)
class Reach:
    """A tensor on typical frames, just before it is quantized."""

    shape: tuple[int, ...]
    peak: float
    depth: float  # of its most negative value
    cut_below: bool  # by more than one 8-bit step, as a root mean square over the tensor
    cut_above: bool


def measure(
    model: ir.Model, codings: Mapping[ir.Node, Coding], frames: Sequence[Feed]
) -> dict[ir.Node, Reach]:
    if not (codings and frames):
        return {}
    proto = ir.to_proto(model)
    del proto.graph.output[:]
    for name in dict.fromkeys(name_of(data(node)) for node in codings):
        proto.graph.output.add(name=name)
    session, shapes = Session(proto), {}
    seen: dict[ir.Node, list[list[float]]] = {node: [] for node in codings}
    for frame in frames:
        tensors = session.run(frame)
        for node, coding in codings.items():
            values = tensors[name_of(data(node))].astype(np.float32, copy=False)
            shapes[node], values = values.shape, values.clip(*_later_bounds(node))
            seen[node].append(_figures(values, *coding.bounds(values.shape)))
    found = {}
    for node, rows in seen.items():
        peak, depth = np.max(rows, 0)[:2].tolist()
        below, above = (np.mean(rows, 0)[2:] > 1).tolist()
        found[node] = Reach(shapes[node], peak, depth, below, above)
    return found


def _later_bounds(node: ir.Node) -> tuple[float, float]:
    """What a Relu or Clip straight after the pair removes anyway need not be cut before it."""
    pair = only_consumer(node.outputs[0])
    reader = pair and only_consumer(pair.outputs[0])
    return clip_bounds(reader) if reader and op_of(reader) in ("Relu", "Clip") else (-np.inf, np.inf)


def _figures(values: Array, low: Array, high: Array) -> list[float]:
    step = np.maximum((high - low) / 255, 1e-20)
    cut = [np.square(np.maximum(excess / step, 0)).sum() for excess in (low - values, values - high)]
    return [values.max(initial=0), -values.min(initial=0), *(part / max(values.size, 1) for part in cut)]


class Saturator:
    """Writes, in forms that the chip applies, the bounds that a model relies on. The rest are dropped."""

    def __init__(self, editor: Editor) -> None:
        self.editor = editor
        self.relus = self.clips = 0
        self._unsigned: set[ir.Value] = set()

    def follow(self, node: ir.Node) -> None:
        """Call for each node in order, so that no Relu is added where it would do nothing."""
        op = op_of(node)
        operands = node.inputs if op in _KEEPS_SIGN_OF_ALL else node.inputs[:1]
        keeps = op in (*_KEEPS_SIGN_OF_ALL, *_KEEPS_SIGN_OF_FIRST) and all(map(self._is_unsigned, operands))
        if keeps or op in _NEVER_NEGATIVE or (op == "Clip" and clip_bounds(node)[0] >= 0):
            self._unsigned.update(node.outputs)

    def apply(self, value: ir.Value, coding: Coding, reach: Reach | None) -> ir.Value:
        below, above = (reach.cut_below, reach.cut_above) if reach else (False, False)
        if not (coding.zero == coding.least).all():
            return self._clip(value, coding, reach) if reach and (below or above) else value
        is_relu6 = coding.is_per_tensor and np.isclose(coding.bounds(())[1], _RELU6, 1e-3)
        if above or (is_relu6 and not self._is_unsigned(value)):
            value = self._clip(value, coding, reach)
        elif not self._is_unsigned(value) and (below or not value.is_graph_input()):
            self.relus += 1
            value = self.editor.add("Relu", value)
        self._unsigned.add(value)
        return value

    def _is_unsigned(self, value: ir.Value | None) -> bool:
        values = constant(value)
        return value in self._unsigned or (values is not None and bool((values >= 0).all()))

    def _clip(self, value: ir.Value, coding: Coding, reach: Reach | None) -> ir.Value:
        """The chip saturates only at 0 and c, or at -c and c."""
        self.clips += 1
        add, (low, high) = self.editor.add, coding.bounds(reach.shape if reach else ())
        if not coding.is_per_tensor:
            return add("Min", add("Max", value, low), high)
        if reach is None or low == 0:
            return add("Clip", value, low, high)
        edge = np.asarray(high if reach.cut_above else -low)
        spares_other_end = not (reach.cut_below and reach.cut_above) and (
            (reach.depth if reach.cut_above else reach.peak) <= edge
        )
        if spares_other_end or abs(high + low) <= 1.5 * coding.scale:
            return add("Clip", value, np.asarray(-edge), edge)
        shifted = add("Clip", add("Sub", value, low), np.zeros_like(low), np.asarray(high - low))
        return add("Add", shifted, low)
