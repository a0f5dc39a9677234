"""Freeing channels that a chain of sums forces to share one scale.

Where a Concat joins partial sums and is added to another tensor, several channels of that tensor are tied
together, however much their ranges differ. One multiplier layer after the Concat frees them.
"""

import numpy as np

from edgekit.graph.affine import batch_norm
from edgekit.graph.editor import Editor
from edgekit.graph.nodes import name_of
from edgekit.quantize.channels import tie_channels
from edgekit.quantize.sensitivity import Profile
from edgekit.tidl.layers import Kind, Network

_WORTH_A_LAYER = 3.0  # the factor by which the ties must raise the sum's noise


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
