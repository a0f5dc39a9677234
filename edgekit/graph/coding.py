"""How a QuantizeLinear or DequantizeLinear node maps integers to real numbers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from edgekit.bundle import Array
from edgekit.graph.integer_ops import unrecoverable
from edgekit.graph.nodes import attribute, constant, data, only_consumer, op_of, operand, parameter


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
