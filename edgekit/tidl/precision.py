"""Which layers TIDL computes in 16 bits, given the names that ask for it."""

from collections.abc import Collection

from edgekit.targets import Sdk
from edgekit.tidl.arithmetic import Precision
from edgekit.tidl.layers import Kind, Layer, Network

NARROW, WIDE = Precision(8, 8), Precision(16, 16)


def can_change_precision(layer: Layer) -> bool:
    if layer.kind is Kind.CONV:
        return layer.op in ("Conv", "ConvTranspose")
    return layer.kind in (Kind.SCALE, Kind.AVERAGE, Kind.ADD, Kind.MUL)


def spread(
    network: Network, sdk: Sdk, outputs: Collection[str], weights: Collection[str]
) -> dict[Layer, Precision]:
    """The layers that are not plain 8-bit. `outputs` and `weights` are TIDL's two lists of names."""
    found: dict[Layer, Precision] = {}

    def widen(layer: Layer, output: bool) -> None:
        before = found.get(layer)
        output = output or not can_change_precision(layer) or before == WIDE
        found[layer] = WIDE if output else Precision(16, 8)
        if output and before != WIDE:
            for name in layer.outputs:
                for reader in network.consumers[name]:
                    if reader.kind not in (Kind.ARM, Kind.INPUT):
                        widen(reader, output=False)
                        widen_inputs(reader)
            if not can_change_precision(layer):
                widen_inputs(layer)

    def widen_inputs(layer: Layer) -> None:
        for name in layer.inputs if layer.kind is not Kind.INPUT else ():
            source = network.producers[name]
            # Otherwise 11.2 puts a widening layer between the two, which changes no value.
            is_alone = can_change_precision(source) and len(network.consumers[name]) == 1
            if found.get(source) != WIDE and (is_alone or sdk.release < (11, 2)):
                widen(source, output=True)

    for name in (*outputs, *weights):
        if (layer := network.producers.get(name)) is not None and layer.kind is not Kind.ARM:
            widen(layer, output=name in outputs)
    return found


def everywhere(network: Network) -> dict[Layer, Precision]:
    return {layer: WIDE for layer in network.layers if layer.kind is not Kind.ARM}
