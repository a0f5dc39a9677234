"""Added multipliers that let scales pass through SiLU and HardSwish, and free channels that sums tie.

x * gate(x) becomes x * gate(s x), where s is a multiplier per channel. That costs two layers, so it is done
only where it pays.

Where a Concat joins partial sums and is added to another tensor, several channels of that tensor are tied
together, however much their ranges differ. One multiplier layer after the Concat frees them.

A Clip such as Relu6 fixes the scales of its convolution's channels, however much their weights differ. A
multiplier between the two frees those as well.
"""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from edgekit.graph.editor import Editor
from edgekit.graph.folding import batch_norm
from edgekit.graph.nodes import data, name_of
from edgekit.quantize.channels import SIGMOID_FLAT, Ties, channel_count, tie_channels
from edgekit.quantize.equalise import minimise, ties_of
from edgekit.quantize.noise import NoiseModel
from edgekit.quantize.sensitivity import Profile
from edgekit.tidl.layers import Kind, Layer, Network
from edgekit.tidl.simulate.arithmetic import signs

_FORGONE = 0.1  # the gates left out may together add this share to the predicted noise
_NOTICEABLE = 0.01  # of all the noise
_ROUGH_STEPS = 14
_WORTH_A_LAYER = 3.0  # the factor by which the ties must raise the sum's noise


def choose_gates(network: Network, profiles: Mapping[str, Profile]) -> list[Layer]:
    signed = signs(network)  # with an unsigned input, the result would turn unsigned
    candidates = [
        layer
        for layer in network.layers
        if (layer.is_swish or (layer.kind is Kind.TABLE and layer.op == "HardSwish"))
        and len(network.shape(layer.output)) == 4
        and signed[layer.inputs[0]]
    ]
    if not candidates:
        return []
    ties = ties_of(network, profiles, candidates)
    plain, gated = (
        _noise_by_scale(network, profiles, each, ties) for each in (ties_of(network, profiles), ties)
    )
    # Activations whose results are added share their scales, so they get gates together or not at all.
    sharing = defaultdict(list)
    for layer in candidates:
        if np.isnan(ties.held[variables := ties.variables[layer.output]]).any():
            sharing[tuple(variables)].append(layer)
    gains = {key: float((plain - gated)[list(key)].sum()) for key in sharing}
    allowance, chosen = _FORGONE * gated.sum(), set()
    for key in sorted(sharing, key=lambda key: gains[key] / len(sharing[key])):
        allowance -= max(gains[key], 0)
        if allowance < 0:
            chosen.update(sharing[key])
    return [layer for layer in candidates if layer in chosen]


def _noise_by_scale(
    network: Network, profiles: Mapping[str, Profile], ties: Ties, blamed: Ties
) -> np.ndarray:
    """The least noise under `ties`, shared out among the scales of `blamed`."""
    noise = NoiseModel(network, profiles, ties, {})
    of_ranges, of_weights, _ = noise.evaluate(minimise(noise, ties, steps=_ROUGH_STEPS))
    shares = [(term.layer.output, cost) for term, cost in zip(noise.ranges, of_ranges, strict=True)]
    for term, cost in zip(noise.weights, of_weights, strict=True):
        shares += [(term.layer.inputs[0], cost / 2), (term.layer.output, cost / 2)]
    found = np.zeros(len(blamed.held))
    for tensor, cost in shares:
        np.add.at(found, blamed.variables[tensor], cost / len(blamed.variables[tensor]))
    return found


def insert_gates(network: Network, layers: list[Layer]) -> None:
    """With multipliers of 1, for equalisation to set. Each is pinned where its gate has gone flat."""
    editor = Editor(network.model)
    for layer in layers:
        x, ones = data(layer.node), np.ones(channel_count(network, layer.output))
        flat = SIGMOID_FLAT if layer.is_swish else 4
        scaled = batch_norm(editor.at(layer.node), x, ones, 0 * ones, (-flat, flat))
        if layer.is_swish:
            layer.node.replace_input_with(0, scaled)
        else:
            gate = editor.add("HardSigmoid", scaled, alpha=1 / 6, beta=0.5)
            editor.replace(layer.node.outputs[0], editor.add("Mul", x, gate))
    editor.sweep()


def free_clips(network: Network, profiles: dict[str, Profile]) -> None:
    """Move a Clip behind a multiplier where the weights' noise is worth that, and profile the new tensor."""
    clipped = [
        k for k in network.layers if k.op == "Conv" and k.pin and k.bounds[0] == 0 and len(k.nodes) == 2
    ]
    if not clipped:
        return
    editor, ties = Editor(network.model), ties_of(network, profiles)
    noise = NoiseModel(network, profiles, ties, {})
    of_ranges, of_weights, _ = noise.evaluate(minimise(noise, ties, steps=_ROUGH_STEPS))
    pairs = zip(noise.ranges, of_ranges, strict=True)
    rounding = {term.layer: cost for term, cost in pairs if not term.is_bias}
    least = _NOTICEABLE * (of_ranges.sum() + of_weights.sum())
    for term, cost in zip(noise.weights, of_weights, strict=True):
        if (layer := term.layer) in clipped and cost > max(_WORTH_A_LAYER * rounding[layer], least):
            clip, ones = layer.nodes[-1], np.ones(channel_count(network, layer.output))
            free = editor.at(clip).add("Relu", data(clip))
            editor.replace(clip.outputs[0], batch_norm(editor, free, ones, 0 * ones, layer.bounds))
            profiles[name_of(free)] = profiles[layer.output]
    editor.sweep()


def untie_sums(network: Network, profiles: dict[str, Profile]) -> None:
    """Insert the multipliers, with weight 1, and give their outputs a profile."""
    editor, ties = Editor(network.model), tie_channels(network)
    for layer in (layer for layer in network.layers if layer.kind is Kind.ADD):
        variables, own = ties.variables[layer.output], profiles[layer.output]
        tied = np.zeros(len(ties.held))
        np.maximum.at(tied, variables, own.reach)
        if own.sensitivity @ tied[variables] ** 2 <= _WORTH_A_LAYER * (own.sensitivity @ own.reach**2):
            continue
        for index, name in enumerate(layer.inputs):
            value, inner = layer.node.inputs[index], ties.variables[name]
            if (
                value is not None
                and network.producers[name].kind is Kind.CONCAT
                and len(set(inner)) < len(inner)
            ):
                ones = np.ones(len(inner))
                freed = batch_norm(editor.at(layer.node), value, ones, 0 * ones)
                layer.node.replace_input_with(index, freed)
                profiles[name_of(freed)] = profiles[name]
