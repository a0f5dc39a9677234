"""TIDL's fixed-point rules. A scale multiplies: integer = real x scale.

They follow the import tool and the host reference kernels of SDK 11.2.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from edgekit.graph.nodes import attribute, data, shape_of
from edgekit.tensors import Array
from edgekit.tidl.layers import Kind, Layer, Network

Extremes = tuple[float, float]
FAINTEST = 2.0**-40  # a smaller range is taken for this one, so that products of scales stay within float32
_MARGIN = 1 + 1e-12  # keeps a ratio that was made a power of two from missing it by a rounding error


@dataclass(frozen=True)
class Format:
    scale: float
    signed: bool
    bits: int = 8

    @property
    def levels(self) -> int:
        """How many steps span the range from 0 up."""
        return 1 << (self.bits - self.signed)

    @property
    def limit(self) -> float:
        return self.levels / self.scale

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(f"{'i' if self.signed else 'u'}{self.bits // 8}")

    @property
    def integers(self) -> Array:
        return np.arange(-self.levels * self.signed, self.levels)

    def saturate(self, integers: Array) -> Array:
        return integers.clip(-self.levels * self.signed, self.levels - 1)


@dataclass(frozen=True)
class Mode:
    """The options that change TIDL's arithmetic."""

    caps_weights: bool = False  # lowers scales to make biases fit
    free_scales: bool = False  # not only powers of two
    converts_inputs: bool = True  # on the accelerator


@dataclass(frozen=True)
class Precision:
    """The bits of a layer's parameters and arithmetic, and those of its output."""

    inner: int = 8
    output: int = 8


@dataclass(frozen=True)
class Grid:
    integers: Array  # as float32, which holds them exactly
    scale: float

    @property
    def values(self) -> Array:
        return self.integers / np.float32(self.scale)


@dataclass(frozen=True)
class FixedLayer:
    """A layer with every integer and scale decided."""

    layer: Layer
    inputs: tuple[Format, ...]
    output: Format
    precision: Precision
    accumulator: float  # the scale of the sum, before its shift
    weights: Grid | None = None
    bias: Array | None = None  # what the accumulator receives, in its own units
    multipliers: tuple[float, ...] = ()  # per input of a sum; of a pool's sum; of pixels; of a PRelu's input
    mode: Mode = Mode()

    @property
    def operand_scales(self) -> list[float]:
        """Of an element-wise layer or a product. A stored operand comes last."""
        return [operand.scale for operand in (*self.inputs, self.weights) if operand]

    @property
    def shift(self) -> float:
        return math.log2(self.accumulator / self.output.scale)


def power_above(value: float) -> float:
    """The least power of two that is not below `value`."""
    mantissa, exponent = math.frexp(value or 1.0)
    return math.ldexp(1.0, exponent - (mantissa == 0.5))


def power_below(value: float) -> float:
    return 1 / power_above(1 / value)


def natural_scale(values: Array, bits: int, mode: Mode = Mode()) -> float:
    top = max(float(values.max()), float(-values.min()), FAINTEST**2)
    return (1 << (bits - 1)) / (top if mode.free_scales else power_above(top))


def to_grid(values: Array, bits: int, scale: float | None = None) -> Grid:
    """Round half away from zero. A top value of exactly +2^k does not fit, and is clamped."""
    scale, half = scale or natural_scale(values, bits), 1 << (bits - 1)
    scaled = values * np.float32(scale)
    whole = np.trunc(scaled)
    return Grid((whole + np.trunc(2 * (scaled - whole))).clip(-half, half - 1), scale)


def bias_multiplier_limit(source: Format, bits: int) -> int:
    """The bias is `bits` wide, and reaches the accumulator times a factor that must fit the input's type."""
    return (1 << (bits - source.signed)) - 1


def largest_exact_bias(source: Format, bits: int) -> int:
    """In accumulator units."""
    return ((1 << (bits - 1)) - 1) * (bias_multiplier_limit(source, bits) + 1) // 2


def is_calibrated(layer: Layer) -> bool:
    """Whether the layer's scale depends on the frames."""
    return layer.pin is None and layer.kind not in (
        Kind.ARM,
        Kind.MOVE,
        Kind.INTERPOLATE,
        Kind.SOFTMAX,
        Kind.INDEX,
    )


def is_signed(layer: Layer, signed_inputs: list[bool]) -> bool:
    if layer.bounds[0] == 0 or layer.kind is Kind.SOFTMAX:
        return False
    if layer.kind is Kind.TABLE:
        return layer.is_swish or layer.op != "Sigmoid"
    if layer.kind is Kind.INPUT:
        return not layer.nodes
    if layer.kind is Kind.MUL and layer.weights is None:  # whatever a Clip says
        return any(signed_inputs)
    has_signed_part = layer.weights is not None or layer.kind in (Kind.PRODUCT, Kind.NORM)
    return layer.pin is not None or has_signed_part or any(signed_inputs)


def signs(network: Network) -> dict[str, bool]:
    """Whether each tensor on the accelerator is signed."""
    found: dict[str, bool] = {}
    for layer in (layer for layer in network.layers if layer.kind is not Kind.ARM):
        sign = is_signed(layer, [found.get(name, True) for name in layer.inputs])
        found.update(dict.fromkeys(layer.outputs, sign))
    return found


def fix(
    layer: Layer,
    inputs: tuple[Format, ...],
    extremes: Extremes = (0.0, 0.0),
    precision: Precision = Precision(),
    mode: Mode = Mode(),
) -> FixedLayer:
    """Import one layer."""
    unit = Format(1.0, is_signed(layer, [source.signed for source in inputs]), precision.output)
    reach = max(extremes[1], -extremes[0] if unit.signed else 0.0)
    if layer.op in ("Gemm", "MatMul", "GlobalAveragePool"):
        reach = max(reach, 1.25 * extremes[1])
    reach = reach and max(reach, FAINTEST)
    fixed = FixedLayer(layer, inputs, unit, precision, math.inf, mode=mode)
    if layer.has_stored_operand and layer.weights is not None:
        grid = to_grid(layer.weights, precision.inner, natural_scale(layer.weights, precision.inner, mode))
        fixed = replace(fixed, weights=grid)

    match layer.kind:
        case Kind.INPUT if not mode.converts_inputs and layer.nodes:
            return replace(fixed, accumulator=1.0, multipliers=(1.0,))
        case Kind.INPUT if layer.nodes:  # the multiplier, 128, does not fit in 8 bits
            fixed = replace(fixed, accumulator=128.0, multipliers=(127.0 if unit.bits == 8 else 128.0,))
        case Kind.INPUT:
            fixed = replace(fixed, accumulator=128.0 if unit.bits == 8 else 2.0**30)
        case Kind.MOVE | Kind.INTERPOLATE | Kind.INDEX:
            kept = inputs[0].scale * 2 ** (precision.output - inputs[0].bits)
            return replace(fixed, output=replace(unit, scale=kept), accumulator=kept)
        case Kind.SOFTMAX:
            return replace(fixed, output=replace(unit, scale=unit.levels))
        case Kind.NORM:
            scale = unit.levels / (reach or 1 if mode.free_scales else power_above(reach))
            return replace(fixed, output=replace(unit, scale=min(max(scale, 1), 2.0**16)))
        case Kind.TABLE:  # it counts as a layer of weight 1, unless it was fused from several nodes
            gain = 1 if len(layer.nodes) > 1 else 1 << (precision.inner - 1)
            fixed = replace(fixed, accumulator=gain * inputs[0].scale)
        case Kind.CONV | Kind.SCALE:
            fixed = _weighted(fixed)
        case Kind.PRELU:
            fixed = _prelu(fixed)
        case Kind.ADD | Kind.CONCAT | Kind.EXTREME:
            fixed = _sum(fixed)
        case Kind.MUL | Kind.PRODUCT:
            product = math.prod(fixed.operand_scales)
            fixed = replace(fixed, accumulator=_lowered(product, fixed) if mode.caps_weights else product)
        case Kind.AVERAGE:
            fixed = _average(fixed)

    reach = layer.pin or reach
    share = power_below(unit.levels / reach / fixed.accumulator * _MARGIN) if reach > 0 else 1
    return replace(fixed, output=replace(unit, scale=fixed.accumulator * min(share, 1)))


def bias_multiplier(fixed: FixedLayer) -> float:
    assert fixed.layer.bias is not None
    return fixed.accumulator / natural_scale(fixed.layer.bias, fixed.precision.inner, fixed.mode)


def _weighted(fixed: FixedLayer) -> FixedLayer:
    layer, source, bits = fixed.layer, fixed.inputs[0], fixed.precision.inner
    assert layer.weights is not None
    bias = layer.bias if layer.bias is not None and layer.bias.any() else None
    scale = natural_scale(layer.weights, bits, fixed.mode)
    if fixed.mode.caps_weights and bias is not None and layer.op in ("Conv", "ConvTranspose"):
        scale = min(scale, natural_scale(bias, 2 * bits - source.signed, fixed.mode) / source.scale)
    scale = _aligned(source.scale * scale, fixed) / source.scale
    fixed = replace(fixed, weights=to_grid(layer.weights, bits, scale), accumulator=source.scale * scale)
    if bias is None:
        return fixed
    stored = to_grid(bias, bits, natural_scale(bias, bits, fixed.mode)).integers.astype(np.float64)
    factor = bias_multiplier(fixed)
    limit, half = bias_multiplier_limit(source, bits), 1 << (bits - 1)
    if factor <= 1:
        return replace(fixed, bias=np.trunc(stored * factor))
    if factor <= limit:
        return replace(fixed, bias=stored * math.trunc(factor))
    product = np.trunc(stored * factor).clip(-2 * half * half, 2 * half * half - 1)
    return replace(fixed, bias=limit * np.trunc(product / limit).clip(-half, half - 1))


def _aligned(accumulator: float, fixed: FixedLayer) -> float:
    """A pinned output must lie a whole shift below the accumulator."""
    if fixed.layer.pin is None or (pinned := fixed.output.levels / fixed.layer.pin) > accumulator:
        return accumulator
    return pinned * power_below(accumulator / pinned)


def _lowered(accumulator: float, fixed: FixedLayer) -> float:
    """With bias_clipping off, a pinned element-wise layer gets the next scale below that fits its pin.

    A sum lowers its multipliers to match. A product has none, and so comes out up to twice too large.
    """
    return _aligned(accumulator / _MARGIN**2, fixed) if _needs_shift(accumulator, fixed) else accumulator


def _needs_shift(accumulator: float, fixed: FixedLayer) -> bool:
    return fixed.layer.pin is not None and accumulator * fixed.layer.pin > fixed.output.levels * _MARGIN


def _prelu(fixed: FixedLayer) -> FixedLayer:
    assert fixed.layer.weights is not None
    bits = fixed.precision.inner
    stored = to_grid(fixed.layer.weights, bits, natural_scale(fixed.layer.weights, bits, fixed.mode))
    slopes = Grid(np.trunc(stored.values * (1 << bits)), float(1 << bits))
    gain = to_grid(np.ones(1, np.float32), bits)
    accumulator = fixed.inputs[0].scale * gain.scale
    return replace(fixed, weights=slopes, multipliers=(gain.integers.item(),), accumulator=accumulator)


def _sum(fixed: FixedLayer) -> FixedLayer:
    headroom = 1 << (fixed.precision.inner - (1 if fixed.layer.kind is Kind.CONCAT else 2))
    accumulator = headroom * min(fixed.operand_scales)
    if fixed.mode.caps_weights:
        accumulator = _lowered(accumulator, fixed)
    multipliers = tuple(float(math.trunc(accumulator / scale)) for scale in fixed.operand_scales)
    return replace(fixed, accumulator=accumulator, multipliers=multipliers)


def pool_window(layer: Layer) -> int:
    return math.prod(attribute(layer.node, "kernel_shape") or shape_of(data(layer.node))[2:])


def pool_fraction(layer: Layer, bits: int) -> tuple[int, int]:
    """What an average pool multiplies its sum by, as a numerator and a denominator."""
    window = pool_window(layer)
    if layer.op == "GlobalAveragePool":
        return int(4096 / window + 0.5), 4096
    is_coarse = window in (4, 9) and attribute(layer.node, "strides") == [2, 2] and bits == 8
    unit = 256 if is_coarse else 4096
    return unit // window, unit


def _average(fixed: FixedLayer) -> FixedLayer:
    multiplier, unit = pool_fraction(fixed.layer, fixed.precision.inner)
    return replace(fixed, accumulator=fixed.inputs[0].scale * unit, multipliers=(float(multiplier),))
