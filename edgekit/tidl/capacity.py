"""How much one of TIDL's subgraphs can hold."""

from collections.abc import Iterator

from edgekit.graph.nodes import name_of, op_of
from edgekit.targets import Sdk
from edgekit.tidl.plan import Plan, entering, leaving

_MAX_LAYERS, _MAX_INPUTS = 1536, 32
_SPLIT = "split it with --keep-on-arm NODE."


def capacity_warnings(plan: Plan, sdk: Sdk) -> Iterator[str]:
    max_outputs = 128 if sdk.release >= (9, 2) else 32  # as many as io.bin has room for
    for nodes in plan.subgraphs:
        inputs, outputs = len(entering(nodes)), len(leaving(nodes))
        # Relu and Clip mostly merge into the layer before. Each end gets a data layer and a conversion.
        layers = sum(len(node.outputs) for node in nodes if op_of(node) not in ("Relu", "Clip"))
        layers += 2 * (inputs + outputs)
        for count, most, amount, remedy in (
            (layers, _MAX_LAYERS, f"about {layers} layers", "Shorten the model, or"),
            (inputs, _MAX_INPUTS, f"{inputs} inputs", "Join inputs before it, or"),
            (outputs, max_outputs, f"{outputs} outputs", "Join outputs with a Concat, or"),
        ):
            if count > most:
                yield (
                    f"The subgraph that starts at {name_of(nodes[0])!r} has {amount}, and TIDL of SDK "
                    f"{sdk.name} holds {most}, so TI's compiler is likely to fail. {remedy} {_SPLIT}"
                )
