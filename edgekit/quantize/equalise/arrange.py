"""Exact changes that give a graph the shape in which TIDL keeps what the quantizer decides."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial

import numpy as np
import onnx_ir as ir

from edgekit.graph.editor import Editor
from edgekit.graph.folding import batch_norm
from edgekit.graph.nodes import data, name_of, op_of, variables
from edgekit.quantize.channels import channel_count, has_weights, is_gate, tie_channels
from edgekit.quantize.handoff import rescale, store
from edgekit.targets import Sdk
from edgekit.tensors import Array
from edgekit.tidl.layers import UNBOUNDED, Kind, Layer, Network
from edgekit.tidl.lowering import merges_clip
from edgekit.tidl.offload.fusion import GELU
from edgekit.tidl.simulate.arithmetic import power_above, signs

Lower = Callable[[], Network]
Scales = dict[str, Array]
_GREY = 128
_WIDE_FLAT = 16
_GELU_FADES = (-3.4, -2.7)


def spell_out_scales(network: Network) -> None:
    """Arithmetic with a constant becomes a BatchNormalization, whose weight and bias can be fitted."""
    editor = Editor(network.model)
    for layer in network.layers:
        if layer.kind is Kind.SCALE and layer.op in ("Add", "Sub", "Mul", "Div"):
            assert layer.weights is not None and layer.bias is not None
            spelt = batch_norm(editor.at(layer.node), variables(layer.node)[0], layer.weights, layer.bias)
            editor.replace(layer.node.outputs[0], spelt)
    editor.sweep()


def fold_pixel_gain(lower: Lower) -> list[Scales]:
    """Where pixels are only multiplied, let the weights further on do it."""
    applied = []
    for name in [layer.output for layer in lower().layers if _scales_pixels(layer)]:
        network = lower()
        layer, ties = network.producers[name], tie_channels(network)
        assert layer.weights is not None
        if ties.hold(name, layer.weights.astype(np.float64)):
            rescale(network, scales := ties.scales())
            applied.append(scales)
            layer.node.outputs[0].replace_all_uses_with(data(layer.node))
            Editor(network.model).sweep()
    return applied


def centre_pixels(lower: Lower) -> list[Scales]:
    """Where the mean is mid-grey, let the next weights do all but subtract it. Pixels then lose nothing.

    They are negated too, since -1 is on the grid of weights and 1 is not.
    """
    applied = []
    for name in [layer.output for layer in lower().layers if _subtracts_grey(layer)]:
        network = lower()
        layer, ties = network.producers[name], tie_channels(network)
        assert layer.weights is not None
        if all(map(has_weights, network.consumers[name])) and ties.hold(
            name, -layer.weights.astype(np.float64)
        ):
            rescale(network, scales := ties.scales())
            applied.append(scales)
            editor = Editor(network.model)
            editor.extend(layer.node.outputs[0], partial(_clipped, editor, (-_GREY, _GREY)))
    return applied


def align_clips(lower: Lower) -> list[Scales]:
    """Rescale so that a Clip such as Relu6 ends at a power of two, and so pins a power-of-two scale."""
    while True:
        network = lower()
        ties, editor = tie_channels(network), Editor(network.model)
        clips = {
            layer: layer.pin / power_above(layer.pin) for layer in network.layers if layer.pin is not None
        }
        stuck = [layer for layer, factor in clips.items() if not ties.hold(layer.output, factor)]
        if not clips:
            return []
        if not stuck:
            break
        _isolate(editor, network, stuck[0])
    rescale(network, ties.scales())
    editor = Editor(network.model)  # knows the names that rescaling took
    for layer in lower().layers:
        if layer.pin is not None:
            top = power_above(layer.pin)
            store(editor, replace(layer, bounds=(-top if layer.bounds[0] else 0.0, top)))
    editor.sweep()
    return [ties.scales()]


def add_pins(network: Network, sdk: Sdk) -> None:
    """End each layer that can take one in a Clip. Its bounds stay open until the layer is fitted."""
    editor = Editor(network.model)
    for layer in network.layers:
        last = layer.nodes[-1] if merges_clip(layer, sdk) else None
        if last is not None and op_of(last) != "Clip":
            if op_of(last) == "Relu":
                editor.replace(last.outputs[0], _clipped(editor.at(last), layer.bounds, data(last)))
            else:
                editor.extend(last.outputs[0], partial(_clipped, editor, layer.bounds))
    editor.sweep()


def gate_wide_tables(network: Network, wide: Collection[Layer]) -> tuple[str, ...]:
    """Returns the tensors that have to be wide for it."""
    return (*_gate_silus(network, wide), *_gate_gelus(network, wide))


def _gate_silus(network: Network, wide: Collection[Layer]) -> list[str]:
    """In 16 bits TIDL's SiLU is 256 straight pieces over the whole range, and one of them spans its bend."""
    editor, names = Editor(network.model), []
    for layer in (layer for layer in wide if is_gate(network, layer)):  # at -8 it is not yet 0 in 16 bits
        store(editor, replace(layer, bounds=(-_WIDE_FLAT, _WIDE_FLAT)))
    signed = signs(network)  # a product of unsigned tensors would be unsigned, and SiLU is signed
    for layer in (layer for layer in wide if layer.is_swish and signed[layer.inputs[0]]):
        x, ones = data(layer.node), np.ones(channel_count(network, layer.output))
        bounded = batch_norm(editor.at(layer.node), x, ones, 0 * ones, (-_WIDE_FLAT, _WIDE_FLAT))
        layer.node.replace_input_with(0, bounded)
        editor.extend(layer.nodes[-1].outputs[0], partial(_clipped, editor, UNBOUNDED))
        names += [name_of(bounded), layer.output]
    editor.sweep()
    return names


def _clipped(editor: Editor, bounds: tuple[float, float], value: ir.Value) -> ir.Value:
    return editor.add("Clip", value, *(np.array(edge, np.float32) for edge in bounds))


def _gate_gelus(network: Network, wide: Collection[Layer]) -> tuple[str, ...]:
    """In 16 bits TIDL's Gelu is x / 400 far below 0, which outweighs a sparse layer's true results.

    A gate takes that away, and leaves an error of 0.001.
    """
    editor, gelus = Editor(network.model), [layer for layer in wide if layer.op == GELU]
    shut, fully_open = _GELU_FADES
    ramp = {"alpha": 1 / (fully_open - shut), "beta": shut / (shut - fully_open)}

    def gated(x: ir.Value, gelu: ir.Value) -> ir.Value:
        return _clipped(editor, UNBOUNDED, editor.add("Mul", gelu, editor.add("HardSigmoid", x, **ramp)))

    for layer in gelus:
        editor.extend(layer.nodes[-1].outputs[0], partial(gated, data(layer.node)))
    return tuple(layer.output for layer in gelus)


def _scales_pixels(layer: Layer) -> bool:
    return (means := _pixel_means(layer)) is not None and not means.any()


def _subtracts_grey(layer: Layer) -> bool:
    return (means := _pixel_means(layer)) is not None and bool((abs(means - 127.5) < 0.501).all())


def _pixel_means(layer: Layer) -> Array | None:
    """What a layer subtracts from the pixels before it scales them, if that is all it does."""
    if layer.op != "BatchNormalization" or layer.kind is not Kind.SCALE or len(layer.nodes) > 1:
        return None
    source = data(layer.node).producer()
    if source is not None and op_of(source) == "Transpose":
        source = data(source).producer()
    assert layer.weights is not None and layer.bias is not None
    return -layer.bias / layer.weights if op_of(source) == "Cast" and (layer.weights > 0).all() else None


def _isolate(editor: Editor, network: Network, layer: Layer) -> None:
    """Put a multiplier of 1 on each side of a Clip that needs one, to absorb the Clip's scale."""
    ones = np.ones(channel_count(network, layer.output))

    def multiplier(value: ir.Value) -> ir.Value:
        return batch_norm(editor, value, ones, 0 * ones)

    if layer.kind is not Kind.CONV and layer.op != "BatchNormalization":
        clip = next(node for node in layer.nodes if op_of(node) in ("Relu", "Clip"))
        clipped = multiplier(batch_norm(editor.at(clip), data(clip), ones, 0 * ones, layer.bounds))
        editor.replace(layer.nodes[-1].outputs[0], clipped)
        editor.sweep()
    else:
        editor.extend(layer.nodes[-1].outputs[0], multiplier)
