"""TIDL's layers under the names that the user's model has."""

from collections.abc import Collection
from dataclasses import dataclass

from edgekit.graph.nodes import name_of
from edgekit.tidl.layers import Network


@dataclass(frozen=True)
class UserNames:
    network: Network
    known: Collection[str]  # the tensors of the user's model

    def of(self, tensor: str) -> str:
        """The user's name for a layer's output. A layer that edgekit added keeps its own."""
        layer = self.network.producers.get(tensor)
        merged = [name_of(node.outputs[0]) for node in reversed(layer.nodes)] if layer else []
        origin = self.network.origin(tensor)
        return next((name for name in (origin, *merged) if name in self.known), origin)

    def describe(self, tensor: str) -> str:
        layer, name = self.network.producers.get(tensor), self.of(tensor)
        if layer is None:
            return repr(name)
        if not layer.nodes:
            return f"{name!r} (its conversion to fixed point)"
        while self.of(tensor) not in self.known and (source := self.network.producers.get(tensor)):
            tensor = next(iter(source.inputs), "")
        added = "" if name in self.known else f", which edgekit added after {self.of(tensor)!r}"
        return f"{name!r} ({layer.op or 'on the Arm'}{added})"
