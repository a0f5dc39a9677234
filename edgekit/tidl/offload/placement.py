"""What edgekit keeps on the Arm although TIDL would take it."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import onnx_ir as ir

from edgekit.errors import InputError
from edgekit.graph.nodes import (
    RESHAPES,
    data,
    is_static,
    multiply_accumulates,
    name_of,
    only_consumer,
    op_of,
    reads,
    shape_of,
    size_of,
    variables,
)
from edgekit.targets import Sdk
from edgekit.tidl.layers import SQUASHING, STEEP, Kind
from edgekit.tidl.lowering import kind_of
from edgekit.tidl.offload.fusion import fusion_of, whole_layer
from edgekit.tidl.offload.hazards import hazard, is_wide_softmax
from edgekit.tidl.offload.operators import refusal
from edgekit.tidl.simulate.ranges import takes_ranges

SEEN_SINCE = (11, 0)  # earlier releases normalise in whole numbers, and multiply only tensors of one sign
DECODES = "decodes the results: boxes and scores must not share one 8-bit scale"
_ONLY_REARRANGES = "only rearranges a tensor of the Arm's"
_TOO_LITTLE = "has too little work to repay a trip to the accelerator"
CONSEQUENCES = (_ONLY_REARRANGES, _TOO_LITTLE)  # of what keeps another node on the Arm
_REARRANGES = RESHAPES | {"Transpose"}
Reasons = dict[ir.Node, str]


def place(model: ir.Model, sdk: Sdk, requested: Reasons | None = None) -> dict[str, str]:
    """The deny list: node names, each with its reason."""
    nodes = list(model.graph)
    reasons = {node: why for node in nodes if (why := obstacle(node, sdk))} | (requested or {})
    for node in _decoding_tail(nodes, reasons):
        if node not in (requested or {}):
            reasons[node] = DECODES
    for node in filter(_follows_a_shared_transpose, nodes):
        reasons.setdefault(node, "TIDL would fuse it with the Transpose before it, which others read too")
    if not takes_ranges(sdk):
        for node in _tail(nodes):
            if op_of(node) in SQUASHING and not _is_a_gate(node):
                reasons.setdefault(node, "this release would cap the scores at what calibration saw")
    for node in nodes:
        if why := _better_in_float(node):
            reasons.setdefault(node, why)
    for node in _tail(nodes):
        if any(source in reasons for source in node.predecessors()):
            reasons.setdefault(node, _TOO_LITTLE)
    for node in _rearranging_for(nodes, reasons):
        reasons.setdefault(node, _ONLY_REARRANGES)
    if any(map(multiply_accumulates, nodes)):
        for island in _connected([node for node in nodes if node not in reasons]):
            if not any(map(multiply_accumulates, island)):
                reasons.update(dict.fromkeys(island, _TOO_LITTLE))
    return {name_of(part): why for node, why in reasons.items() for part in whole_layer(node)}


def require_resolved_reshapes(model: ir.Model) -> None:
    """Fail where a Reshape loses sizes that were known. After NonMaxSuppression and the like, none are."""
    unsized: set[ir.Node | None] = set()
    for node in model.graph:
        if not unsized.isdisjoint(value.producer() for value in reads(node)):
            unsized.add(node)
        elif not all(map(is_static, node.outputs)):
            if op_of(node) == "Reshape" and node.outputs[0].uses():
                raise InputError(
                    f"The shape of {node.outputs[0].name!r} is not fixed: Reshape {node.name!r} takes it "
                    f"from {data(node, 1).name!r}, which is known only at run time.",
                    "TIDL needs fixed shapes. Export the model with constant sizes in that Reshape.",
                )
            unsized.add(node)


def obstacle(node: ir.Node, sdk: Sdk) -> str | None:
    """What keeps this node on the Arm, whatever its neighbours are."""
    if found := refusal(node, sdk):
        return found
    if not all(map(size_of, (*variables(node), *node.outputs))):
        return "has an empty tensor, which no range can be measured on"
    if kind_of(node) is None:
        return f"edgekit cannot predict TIDL's arithmetic for this {node.op_type}"
    if sdk.release < SEEN_SINCE and _is_recent(node):
        return "edgekit knows TIDL's arithmetic for this only from SDK {}.{}".format(*SEEN_SINCE)
    return hazard(node)


def precedes_work(node: ir.Node) -> bool:
    return _reaches_work(node, ir.Node.successors)


def follows_work(node: ir.Node) -> bool:
    return _reaches_work(node, ir.Node.predecessors)


def _reaches_work(start: ir.Node, neighbours: Callable[[ir.Node], Sequence[ir.Node]]) -> bool:
    pending, seen = [start], {start}
    for node in pending:
        for other in (other for other in neighbours(node) if other not in seen):
            if _is_learned(other):
                return True
            seen.add(other)
            pending.append(other)
    return False


def _is_recent(node: ir.Node) -> bool:
    return bool(fusion_of(node)) or kind_of(node) is Kind.PRODUCT or _is_optional(node)


def _is_optional(node: ir.Node) -> bool:
    """Of little work, and worth its rounding only where it keeps a subgraph whole."""
    is_with_stored = kind_of(node) in (Kind.ADD, Kind.MUL) and len(variables(node)) == 1
    return (op_of(node) in (*STEEP, "Abs", "Max", "Min") and not fusion_of(node)) or is_with_stored


def _better_in_float(node: ir.Node) -> str | None:
    if _is_optional(node) or (op_of(node) == "Softmax" and is_static(data(node)) and is_wide_softmax(node)):
        if not precedes_work(node):
            return "follows the last weighted layer, where float costs no further subgraph"
        if op_of(node) in STEEP and not follows_work(node):
            return "precedes the first weighted layer, where float costs no further subgraph"
    return None


def _tail(nodes: list[ir.Node]) -> list[ir.Node]:
    """What follows the last learned layers."""
    tail: dict[ir.Node, None] = {}
    for node in reversed(nodes):
        if not _is_learned(node) and all(reader in tail for reader in _readers(node, nodes)):
            tail[node] = None
    return [node for node in nodes if node in tail]


def _follows_a_shared_transpose(node: ir.Node) -> bool:
    if op_of(node) != "Transpose":
        return False
    between = [data(node)]
    while (source := between[-1].producer()) is not None and op_of(source) in RESHAPES:
        between.append(data(source))
    return op_of(source) == "Transpose" and not all(map(only_consumer, between))


def _is_a_gate(node: ir.Node) -> bool:
    return any(op_of(reader) == "Mul" and len(variables(reader)) == 2 for reader in node.successors())


def _decoding_tail(nodes: list[ir.Node], on_arm: Reasons) -> Iterator[ir.Node]:
    """The tail's parts that join unlike values or flattened heads."""
    for part in _connected(_tail(nodes)):
        if any(_joins_heads(node, part, on_arm) for node in part):
            decoding: dict[ir.Node, None] = {}
            for node in part:
                is_activation = op_of(node) in ("Relu", "Clip") and data(node).producer() not in decoding
                if not is_activation:
                    decoding[node] = None
            yield from decoding


def _readers(node: ir.Node, nodes: list[ir.Node]) -> list[ir.Node]:
    readers = [reader for value in node.outputs for reader in value.consumers()]
    if all(reader.graph is node.graph for reader in readers):
        return readers
    return [other for other in nodes if not set(node.outputs).isdisjoint(reads(other))]


def _is_learned(node: ir.Node) -> bool:
    """A one-channel convolution of a Softmax only takes an expectation, as box decoders do."""
    if op_of(node) == "Conv" and shape_of(node.outputs[0])[1:2] == (1,):
        return op_of(_origin(data(node))) != "Softmax"
    return multiply_accumulates(node) > 0


def _joins_heads(node: ir.Node, part: list[ir.Node], on_arm: Reasons) -> bool:
    if op_of(node) != "Concat":
        return False
    origins = [_origin(value) for value in variables(node)]
    squashed = {op_of(origin) in ("Sigmoid", "Softmax") for origin in origins}
    is_flattened = len(shape_of(node.outputs[0])) != 4
    is_computed = any(origin in on_arm or (origin in part and _rescales(origin)) for origin in origins)
    return len(squashed) > 1 or is_flattened or is_computed


def _rescales(node: ir.Node | None) -> bool:
    return node is not None and op_of(node) in ("Mul", "Div") and len(variables(node)) == 1


def _origin(value: ir.Value) -> ir.Node | None:
    node = value.producer()
    while node is not None and op_of(node) in _REARRANGES | {"Slice", "Split"}:
        node = data(node).producer()
    return node


def _rearranging_for(nodes: list[ir.Node], on_arm: Reasons) -> Iterator[ir.Node]:
    """Reshapes next to the Arm join it: they are free there, and tensors cross with their channels."""
    for node in nodes:
        if op_of(node) in _REARRANGES and data(node).producer() in on_arm:
            yield node
        if kind_of(node) is Kind.INDEX and op_of(node) == "Cast" and data(node).producer() in on_arm:
            yield node
    for node in reversed(nodes):
        readers = node.outputs[0].consumers()
        if op_of(node) in _REARRANGES and readers and all(reader in on_arm for reader in readers):
            yield node


def _connected(nodes: Iterable[ir.Node]) -> list[list[ir.Node]]:
    """The nodes in connected sets, each in the order given."""
    order = {node: index for index, node in enumerate(nodes)}
    left, found = set(order), []
    for start in order:
        if start in left:
            left.remove(start)
            part = [start]
            for node in part:
                neighbours = left.intersection((*node.predecessors(), *node.successors()))
                left -= neighbours
                part += neighbours
            found.append(sorted(part, key=order.__getitem__))
    return found
