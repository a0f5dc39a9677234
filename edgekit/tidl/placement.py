"""What edgekit keeps on the Arm although TIDL would take it."""

from collections.abc import Iterable, Iterator

import onnx_ir as ir

from edgekit.errors import InputError
from edgekit.graph.nodes import (
    RESHAPES,
    attribute,
    clip_bounds,
    data,
    is_static,
    multiply_accumulates,
    name_of,
    op_of,
    reads,
    resize_factors,
    shape_of,
    size_of,
    variables,
)
from edgekit.targets import Sdk
from edgekit.tidl.layers import Kind
from edgekit.tidl.lowering import kind_of
from edgekit.tidl.operators import refusal

_WIDEST_SOFTMAX = 32  # an even spread then still has 8 of the 256 steps
_REARRANGES = RESHAPES | {"Transpose"}
Reasons = dict[ir.Node, str]


def place(model: ir.Model, sdk: Sdk, requested: Reasons | None = None) -> dict[str, str]:
    """The deny list: node names, each with its reason."""
    nodes = list(model.graph)
    reasons = {node: why for node in nodes if (why := obstacle(node, sdk))} | (requested or {})
    for node in _decoding_tail(nodes, reasons):
        if node not in (requested or {}):
            reasons[node] = "decodes the results: boxes and scores must not share one 8-bit scale"
    for node in _rearranging_for(nodes, reasons):
        reasons.setdefault(node, "only rearranges a tensor of the Arm's")
    if any(map(multiply_accumulates, nodes)):
        for island in _connected([node for node in nodes if node not in reasons]):
            if not any(map(multiply_accumulates, island)):
                reasons.update(
                    dict.fromkeys(island, "has too little work to repay a trip to the accelerator")
                )
    return {name_of(node): reason for node, reason in reasons.items()}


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
    if node.op_type == "Softmax":
        width = shape_of(data(node))[attribute(node, "axis", -1)]
        if width > _WIDEST_SOFTMAX:
            return (
                f"width = {width}, so 8-bit probabilities would round to 0; allowed: up to {_WIDEST_SOFTMAX}"
            )
    if node.op_type == "Clip":
        low, high = clip_bounds(node)
        if low not in (0, -high):
            return f"min, max = {low:g}, {high:g}, which TIDL would not enforce; allowed: min 0 or -max"
    if kind_of(node) is Kind.INTERPOLATE and (factor := resize_factors(node)[-1]) > 4:
        return (
            f"scales = {factor:g}, which TIDL would enlarge in steps, with other results; "
            "allowed: up to 4, or any with --approximate resize-mode"
        )
    if node.op_type == "AveragePool" and not _averages_whole_windows(node):
        return "its border windows are partial, and TIDL divides by the whole window"
    return None


def _averages_whole_windows(node: ir.Node) -> bool:
    pads, kernel, strides = (attribute(node, name) for name in ("pads", "kernel_shape", "strides"))
    sizes = zip(shape_of(data(node))[2:], shape_of(node.outputs[0])[2:], strict=True)
    inside = all(
        (new - 1) * strides[k] + kernel[k] <= old + pads[k] + pads[k + 2]
        for k, (old, new) in enumerate(sizes)
    )
    return inside and (not any(pads) or bool(attribute(node, "count_include_pad", 0)))


def _decoding_tail(nodes: list[ir.Node], on_arm: Reasons) -> Iterator[ir.Node]:
    """What follows the last learned layers, where it joins unlike values or flattened heads."""
    tail: dict[ir.Node, None] = {}
    for node in reversed(nodes):
        if not _is_learned(node) and all(reader in tail for reader in _readers(node, nodes)):
            tail[node] = None
    for part in _connected([node for node in nodes if node in tail]):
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
