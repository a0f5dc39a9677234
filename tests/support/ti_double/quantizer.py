"""TIDL's quantizer: calibrates ranges, derives every scale and rounds the parameters.

A scale multiplies: integer = real x scale.
"""

from collections import defaultdict
from math import ceil, floor, frexp, inf, isfinite, prod
from typing import NamedTuple

import numpy as np

from .deviations import requested
from .execute import round_half_away, run_layers
from .precision import widths

MAX_PASSES = 2
PASSES_SCALE = {"onnx", "cast", "bilinear", "argmax"}
KEEPS_SIGN = {"add", "mul", "concat", "pool", "global_pool", *PASSES_SCALE}


class Rounding(NamedTuple):
    """What became of one parameter tensor."""

    layer: int
    name: str | None  # None where the import made it up, as with an unmerged Relu's weight
    error: float  # the largest, from rounding alone
    scale: float
    exact: bool  # whether the arithmetic uses the very values of the model


def quantize(net, frames, options):
    """The integer net and its roundings."""
    if options.bits == 32:
        return net, []
    extremes = _extremes(net, frames)
    ranges = {name: seen.mean(axis=0) for name, seen in extremes.items()}
    for name in net["inputs"]:
        seen = extremes[name] if options.converts_inputs else extremes[name][-1:]
        ranges[name] = seen.min(), seen.max()
    for _ in range(min(options.iterations, MAX_PASSES)):
        extremes = _extremes(_Pass(net, ranges, options).net, frames)
        ranges.update({name: seen.mean(axis=0) for name, seen in extremes.items()})
    final = _Pass(net, ranges, options)
    deviations = requested()
    for layer in final.net["layers"]:
        name = layer["outputs"][0]
        layer.update(floors=name in deviations.floors, offset=deviations.offsets.get(name, 0))
    return final.net, final.roundings


def _extremes(net, frames):
    seen = defaultdict(list)
    for frame in frames:
        run_layers(net, frame, lambda name, real: seen[name].append((real.min(), real.max())))
    return {name: np.array(pairs) for name, pairs in seen.items()}


def _ceil_log2(value):
    mantissa, exponent = frexp(value)
    return exponent - (mantissa == 0.5)


def _halvings(value, limit):
    """How often to halve the value until it is within the limit."""
    return _ceil_log2(value / limit) if value > limit else 0


def _is_pinned(layer):
    low, high = layer.get("bounds", (-inf, inf))
    return isfinite(high) and low in (0, -high)


class _Pass:
    """One derivation of all scales from one set of ranges."""

    def __init__(self, net, ranges, options):
        self.layers, self.ranges, self.options = net["layers"], ranges, options
        self.wide_layers, self.wide_results = widths(self.layers, options)
        self.halves = {}  # per tensor; `bits` and `half` are those of the layer at hand
        self.scales, self.unsigned, self.roundings = {}, {}, []
        layers = [self._convert(index, dict(layer)) for index, layer in enumerate(self.layers)]
        self.net = {**net, "layers": layers, "scales": self.scales}

    def _convert(self, index, layer):
        kind, name = layer["kind"], layer["outputs"][0]
        self.bits = 16 if name in self.wide_layers else 8
        self.half = 2 ** (self.bits - 1)
        self.halves.update(dict.fromkeys(layer["outputs"], 2**15 if name in self.wide_results else 2**7))
        layer["narrows"] = self.half > self.halves[name]
        self.unsigned.update(dict.fromkeys(layer["outputs"], self._is_unsigned(layer)))
        levels = self._levels(name)
        layer["limits"] = (0 if self.unsigned[name] else -levels), levels - 1
        if kind in PASSES_SCALE:
            layer["widens"] = self.halves[name] // self.halves[layer["inputs"][0]]
            scale = self.scales[layer["inputs"][0]] * layer["widens"]
        elif kind == "input":
            layer["truncates"] = not self.options.converts_inputs
            scale = 1.0 if layer["bytes"] else self._input_scale(layer)
        elif kind == "softmax":
            scale = float(levels)
        elif kind == "table":
            scale = levels / 2.0 ** _ceil_log2(self._range(layer))
        else:
            scale = self._shift(layer, self._accumulator_scale(index, layer))
        self.scales.update(dict.fromkeys(layer["outputs"], scale))
        return layer

    def _is_unsigned(self, layer):
        low = layer.get("bounds", (-inf, inf))[0]
        if isfinite(low):
            return low == 0
        if layer["kind"] in KEEPS_SIGN:
            return all(self.unsigned[name] for name in layer["inputs"])
        if layer["kind"] == "input":
            return layer["bytes"]
        return layer["kind"] == "softmax" or layer.get("function") in ("Sigmoid", "HardSigmoid")

    def _levels(self, name):
        return self.halves[name] * (2 if self.unsigned[name] else 1)

    def _range(self, layer):
        low, high = layer.get("bounds", (-inf, inf))
        if not (isfinite(low) and isfinite(high)):
            low, high = self.ranges[layer["outputs"][0]]
            high *= 1.25 if layer["kind"] in ("dense", "global_pool") else 1
        return float(max(abs(low), abs(high)))

    def _input_scale(self, layer):
        exponent = _ceil_log2(self._range(layer))
        if not self.options.converts_inputs:
            return self.half / 2.0**exponent
        return self._spare_biases(layer, self.half / 2.0**exponent) if exponent > 0 else float(self.half)

    def _accumulator_scale(self, index, layer):
        scales = [self.scales[name] for name in layer["inputs"]]
        match layer["kind"]:
            case "mul":
                return self._below_pin(layer, prod(scales))  # TIDL's fault: the product comes out doubled
            case "add" | "concat":
                room = self.half // 2 if layer["kind"] == "add" else self.half
                common = self._below_pin(layer, min(scales) * room)
                layer["gains"] = [int(common / scale) for scale in scales]
                return common
            case "pool":
                unit = 256 if layer["stride"] == 2 and layer["kernel"] in ([2, 2], [3, 3]) else 4096
                layer["gain"] = unit // prod(layer["kernel"])
                return scales[0] * unit
            case "global_pool":
                layer["gain"] = floor(4096 / prod(layer["kernel"]) + 0.5)
                return scales[0] * 4096
        return self._round_parameters(index, layer, scales[0])

    def _below_pin(self, layer, scale):
        """Without bias clipping, the pin is met by lowering the shift until it falls short of the scale."""
        if self.options.bias_clipping or not _is_pinned(layer):
            return scale
        pin = self._levels(layer["outputs"][0]) / layer["bounds"][1]
        shift = _halvings(scale * (1 - 1e-12), pin)
        return pin * 2 ** (shift - 1) if shift else scale

    def _shift(self, layer, accumulator_scale):
        """Set the layer's shift, and return its output scale."""
        # The margin keeps a ratio that was made a power of two from missing it by a rounding error.
        needed = self._range(layer) * accumulator_scale * (1 - 1e-12)
        shift = _halvings(needed, self._levels(layer["outputs"][0]))
        scale = accumulator_scale / 2**shift
        if shift and not _is_pinned(layer) and layer["kind"] not in ("pool", "global_pool"):
            scale = self._spare_biases(layer, scale)
            shift = _halvings(accumulator_scale, scale)
        layer.update(shift=shift, accumulator_scale=accumulator_scale)
        return scale

    def _spare_biases(self, layer, scale):
        """Give up half of the bits that a consumer's bias lacks."""
        if self.options.bias_clipping:
            return scale
        name = layer["outputs"][0]
        factors = [
            scale * self._own_scale(consumer["weight"]) / self._own_scale(consumer["bias"])
            for consumer in self.layers
            if name in consumer["inputs"] and "bias" in consumer
        ]
        return scale / 2 ** ceil(_halvings(max(factors, default=0), self._levels(name)) / 2)

    def _own_scale(self, values):
        peak = float(np.abs(values).max()) or 1.0
        return self.half / (2.0 ** _ceil_log2(peak) if self.options.power_of_two else peak)

    def _round(self, values, scale):
        return np.clip(round_half_away(values.astype(np.float64) * scale), -self.half, self.half - 1)

    def _round_parameters(self, index, layer, input_scale):
        def store(role, scale, rounded, used, used_scale, dtype):
            real = layer[role]
            error = float(np.abs((rounded / scale).astype(np.float32) - real).max())
            exact = np.array_equal((used / used_scale).astype(np.float32), real)
            self.roundings.append(Rounding(index, layer["names"].get(role), error, scale, exact))
            layer[role] = np.asarray(used).astype(dtype)

        input_levels = self.half * (2 if self.unsigned[layer["inputs"][0]] else 1)
        scale = self._own_scale(layer["weight"])
        if "bias" in layer and layer["kind"] in ("conv", "deconv") and not self.options.bias_clipping:
            scale = min(scale, input_levels * self._own_scale(layer["bias"]) / input_scale)
        if _is_pinned(layer):
            pin = self._levels(layer["outputs"][0]) / layer["bounds"][1]
            if input_scale * scale >= pin:
                scale = pin * 2.0 ** -_ceil_log2(pin / (input_scale * scale)) / input_scale
        weight = self._round(layer["weight"], scale)
        if layer["outputs"][0] in requested().moved_weights:
            weight.flat[0] += 1 if weight.flat[0] < 0 else -1
        store("weight", scale, weight, weight, scale, f"int{self.bits}")
        accumulator_scale = input_scale * scale

        if "bias" in layer:
            scale = self._own_scale(layer["bias"])
            bias = self._round(layer["bias"], scale)
            added = self._added_bias(bias, accumulator_scale / scale, input_levels - 1)
            store("bias", scale, bias, added, accumulator_scale, f"int{self.bits * 2}")
        if "slope" in layer:
            scale = self._own_scale(layer["slope"])
            slope = self._round(layer["slope"], scale)
            store("slope", scale, slope, np.trunc(256 * slope / scale), 256, np.int32)
        return accumulator_scale

    def _added_bias(self, bias, factor, top):
        """The bias enters as one more weight, times an input that can be `top` at most."""
        if factor <= 1:
            return np.trunc(bias * factor)
        if factor <= top:
            return bias * floor(factor)
        wide = 2 * self.half**2
        saturated = np.clip(bias * factor, -wide, wide - 1)
        return top * np.clip(np.trunc(saturated / top), -self.half, self.half - 1)
