"""Which layers TIDL computes in 16 bits, given the names that ask for it."""

from collections import defaultdict
from collections.abc import Collection, Mapping

from edgekit.graph.nodes import RESHAPES
from edgekit.tidl.layers import Kind, Layer, Network
from edgekit.tidl.simulate.arithmetic import Precision
from edgekit.tidl.simulate.ranges import CONVERTED, range_name

NARROW, WIDE = Precision(8, 8), Precision(16, 16)


def can_change_precision(layer: Layer) -> bool:
    """TIDL would let an average pool do so too, but clips its negative results to 0."""
    return layer.op == "Conv" or layer.kind in (Kind.SCALE, Kind.ADD, Kind.MUL)


def spread(network: Network, outputs: Collection[str], weights: Collection[str]) -> dict[Layer, Precision]:
    """The layers that are not plain 8-bit. `outputs` and `weights` are TIDL's two lists of names."""
    found: dict[Layer, Precision] = {}
    layers, namesakes = [k for k in network.layers if k.kind is not Kind.ARM], defaultdict(list)
    for layer in layers:
        namesakes[tidl_name(network, layer)].append(layer)

    def widen(layer: Layer, output: bool) -> None:
        before = found.get(layer)
        is_ambiguous = _may_be_renamed(network, layer) or len(namesakes[tidl_name(network, layer)]) > 1
        output = output or not can_change_precision(layer) or before == WIDE or is_ambiguous
        found[layer] = WIDE if output else Precision(16, 8)
        if before is None and (_misreads_8_bits(layer) or not can_change_precision(layer)):
            widen_inputs(layer)
        if output and before != WIDE:
            for reader in (reader for name in layer.outputs for reader in network.consumers[name]):
                if reader.kind is not Kind.ARM:
                    widen(reader, output=False)
                    widen_inputs(reader)
            for twin in namesakes[tidl_name(network, layer)]:
                widen(twin, output=True)

    def widen_inputs(layer: Layer) -> None:
        for name in layer.inputs if layer.kind is not Kind.INPUT else ():
            if found.get(source := network.producers[name]) != WIDE:
                widen(source, output=True)

    for layer in layers:
        if not (names := {layer.output, tidl_name(network, layer)}).isdisjoint([*outputs, *weights]):
            widen(layer, output=not names.isdisjoint(outputs))
    return found


def _misreads_8_bits(layer: Layer) -> bool:
    """In 16 bits, a sum misreads unsigned 8-bit terms, and a multiplier per channel cuts its bias short.

    A stored operand gets 16 bits only beside an input that has them.
    """
    if layer.op in ("Conv", "BatchNormalization") and layer.weights is not None:
        return layer.weights.size == len(layer.weights)
    return layer.kind is Kind.ADD or layer.has_stored_operand


def _may_be_renamed(network: Network, layer: Layer) -> bool:
    """By a reshape that TIDL drops. Only the list of outputs can then name it."""
    readers = (reader for reader in network.consumers[layer.output] if reader.op in RESHAPES)
    return any(network.shape(reader.output)[-3:] == network.shape(layer.output)[-3:] for reader in readers)


def name_lists(network: Network, precisions: Mapping[Layer, Precision]) -> tuple[list[str], list[str]]:
    """TIDL's two lists, with every layer. Told of only some, 11.2 puts layers of its own between the others.

    It reads them before it has named a subgraph's ends, and again afterwards.
    """
    wide = [layer for layer, precision in precisions.items() if precision == WIDE]
    outputs = (name for k in wide for name in (range_name(k), tidl_name(network, k), *k.outputs[1:]))
    return list(dict.fromkeys(outputs)), [tidl_name(network, k) for k in precisions if precisions[k] != WIDE]


def tidl_name(network: Network, layer: Layer) -> str:
    """Where a result leaves its subgraph, the conversion to float takes its name."""
    readers = network.consumers[layer.output]
    leaves = layer.output in network.outputs or any(k.kind in (Kind.ARM, Kind.INPUT) for k in readers)
    return layer.output + CONVERTED if leaves and layer.kind is not Kind.INPUT else range_name(layer)


def everywhere(network: Network) -> dict[Layer, Precision]:
    return {layer: WIDE for layer in network.layers if layer.kind is not Kind.ARM}


def needs_input_conversion(network: Network, precisions: Mapping[Layer, Precision]) -> bool:
    """One option decides for all inputs. Pixels are better off without: it shrinks them by 1/128."""
    return any(not k.nodes or k in precisions for k in network.layers if k.kind is Kind.INPUT)
