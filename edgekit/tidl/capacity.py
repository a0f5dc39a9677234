"""How many layers one of TIDL's subgraphs can hold."""

from collections.abc import Iterator

from edgekit.graph.nodes import name_of, op_of
from edgekit.targets import Sdk
from edgekit.tidl.plan import Plan, entering, leaving

_MAX_LAYERS = 1536


def capacity_warnings(plan: Plan, sdk: Sdk) -> Iterator[str]:
    for nodes in plan.subgraphs:
        # Relu and Clip mostly merge into the layer before. Each end gets a data layer and a conversion.
        layers = sum(len(node.outputs) for node in nodes if op_of(node) not in ("Relu", "Clip"))
        layers += 2 * (len(entering(nodes)) + len(leaving(nodes)))
        if layers > _MAX_LAYERS:
            yield (
                f"The subgraph that starts at {name_of(nodes[0])!r} has about {layers} layers, and TIDL of "
                f"SDK {sdk.name} holds {_MAX_LAYERS}, so TI's compiler is likely to fail. "
                "Shorten the model, or split it with --keep-on-arm NODE."
            )
