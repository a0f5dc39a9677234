"""`sim.onnx`, and how far it can be trusted."""

from collections.abc import Mapping

import numpy as np
import onnx

from edgekit.graph.draft import Draft
from edgekit.tensors import PixelAdapter, TensorSpec
from edgekit.tidl.layers import Kind
from edgekit.tidl.simulate.arithmetic import FixedLayer, is_calibrated, to_grid
from edgekit.tidl.simulate.calibration import Calibration
from edgekit.tidl.simulate.importer import Imported
from edgekit.tidl.simulate.precision import NARROW

_SEEN = (11, 2)  # the release on whose emulator the rules were observed
_RECIPROCAL = "the chip only estimates a reciprocal"


def simulation(imported: Imported, adapters: Mapping[str, PixelAdapter]) -> onnx.ModelProto:
    """The imported model with the inputs of the user's own: each adapter is part of the graph."""
    network, draft = imported.network, imported.draft()
    inputs = [network.tensors[name] for name in network.inputs]
    pixels = {
        spec.name: _write_adapter(draft, spec, adapters[spec.name])
        for spec in inputs
        if spec.name in adapters
    }
    adapting = len(draft)
    imported.write(draft)
    model = draft.finish(
        [TensorSpec(spec.name, spec.shape) if spec.name in pixels else spec for spec in inputs],
        map(network.tensors.__getitem__, network.outputs),
        10 if imported.is_wide else network.model.ir_version,
    )
    for node in model.graph.node[adapting:]:
        node.input[:] = [pixels.get(name, name) for name in node.input]
    return model


def _write_adapter(draft: Draft, spec: TensorSpec, adapter: PixelAdapter) -> str:
    shape = (-1,) + (1,) * (len(spec.shape) - 1 - adapter.channel_axis)
    mean, std = (np.array(part, np.float32).reshape(shape) for part in (adapter.mean, adapter.std))
    unrounded = draft.then("Add", draft.then("Mul", spec.name, std), mean)
    return draft.then("QuantizeLinear", unrounded, 1.0, np.zeros((), np.uint8))


def changed_parameters(imported: Imported) -> list[str]:
    """The layers whose stored weights or bias do not reach the accumulator as they are."""
    return [layer.output for layer, fixed in imported.fixed.items() if not _keeps_parameters(fixed)]


def _keeps_parameters(fixed: FixedLayer) -> bool:
    layer = fixed.layer
    if layer.weights is None or fixed.weights is None or layer.op in ("Relu", "Clip"):
        return True
    if not np.array_equal(fixed.weights.values, layer.weights):
        return False
    if layer.bias is None or fixed.bias is None:
        return True
    stored = to_grid(layer.bias, fixed.precision.inner).values
    return np.array_equal(stored, layer.bias) and np.array_equal(fixed.bias / fixed.accumulator, layer.bias)


def parameter_errors(imported: Imported) -> dict[str, float]:
    """Per layer with parameters, the most that TIDL's rounding will move one."""
    found = {}
    for layer, fixed in imported.fixed.items():
        if layer.kind is Kind.TABLE and not layer.is_swish:  # it has a weight of 1 that it never uses
            found[layer.output] = 2.0 ** (1 - fixed.precision.inner)
        if layer.weights is None or fixed.weights is None or layer.has_stored_operand:
            continue
        errors = [fixed.weights.values - layer.weights]
        # A PRelu also has a weight of 1, which no grid holds.
        others = (layer.weights, np.ones(1, np.float32)) if layer.kind is Kind.PRELU else (layer.bias,)
        errors += [to_grid(part, fixed.precision.inner).values - part for part in others if part is not None]
        found[layer.output] = max(float(np.abs(error).max()) for error in errors)
    return found


def approximations(imported: Imported, options: Mapping[str, str]) -> dict[str, str]:
    """The layers where the chip may differ from `sim.onnx`, each with the cause and the tolerance."""
    if Calibration.of(options).adjusts_parameters:
        return {"*": "in TIDL's own calibration one rounding can halve a scale; no tolerance is promised"}
    return {
        name: f"{cause}; within {steps} step{'s' * (steps > 1)}"
        for name, (cause, steps) in _inexact_layers(imported).items()
    }


def tolerances(imported: Imported, options: Mapping[str, str]) -> dict[str, int]:
    """How many steps each approximate layer may lie from `sim.onnx`'s, when both have the same inputs."""
    listed = approximations(imported, options)
    return {name: steps for name, (_, steps) in _inexact_layers(imported).items() if name in listed}


def _inexact_layers(imported: Imported) -> dict[str, tuple[str, int]]:
    found, is_seen = {}, imported.sdk.release >= _SEEN
    for layer, fixed in imported.fixed.items():
        source = imported.network.producers.get(layer.inputs[0])
        is_wide = fixed.precision != NARROW
        if is_wide and layer.kind is Kind.CONV:
            found[layer.output] = "16-bit sums exceed float32", 1
        elif layer.kind is Kind.SOFTMAX:
            found[layer.output] = _RECIPROCAL, 2 if is_seen else 4
        elif layer.kind is Kind.NORM:
            found[layer.output] = _RECIPROCAL, 1
        elif layer.kind is Kind.TABLE and not is_seen:
            found[layer.output] = "this release's lookup tables have not been seen", 1
        elif layer.kind is Kind.TABLE:
            if is_wide and layer.op in ("Sigmoid", "Tanh", "Gelu") and not layer.is_swish:
                found[layer.output] = _RECIPROCAL, 1
        elif not is_wide and layer.kind is not Kind.INPUT and fixed.output.levels * 2**fixed.shift > 2**23:
            found[layer.output] = "sums may exceed 2^23", 1
        elif source is not None and source.kind is Kind.ARM:
            found[layer.output] = "rounds floats from the Arm, whose last bits vary", 1
        if _is_borderline(imported, fixed):
            found[layer.output] = "its range is within 0.5% of a power of two, so the scale may differ", 1
    return found


def _is_borderline(imported: Imported, fixed: FixedLayer) -> bool:
    if imported.is_pinned or not is_calibrated(fixed.layer) or fixed.layer.kind is Kind.INPUT:
        return False
    low, high = imported.ranges[fixed.layer]
    return 0.5 < max(high, -low) / fixed.output.limit < 0.5025


def inferred_rules(imported: Imported) -> tuple[str, ...]:
    """What the prediction takes for granted, and was never seen at work."""
    is_seen = imported.sdk.release == _SEEN
    return () if is_seen else (f"SDK {imported.sdk.name} computes as SDK 11.2 was seen to",)
