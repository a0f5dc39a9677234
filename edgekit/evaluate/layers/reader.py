"""Reading the tensors inside a model, such as each layer's result in `sim.onnx`."""

from collections.abc import Collection
from pathlib import Path

import onnx

from edgekit.bundle import Feed
from edgekit.graph.draft import pruned
from edgekit.graph.session import Session


class LayerReader:
    """Runs a model, and returns `tensors` as its own nodes compute them.

    Whatever reads one of the float tensors in `given` takes it from the feed instead. Each layer then
    works on inputs from elsewhere, so that a difference stays in the layer that caused it.
    """

    def __init__(self, path: Path, tensors: Collection[str], given: Collection[str] = ()) -> None:
        model = onnx.load(path)
        graph = model.graph
        taken = {name for node in graph.node for name in (*node.input, *node.output)}
        suffix = "/computed"
        while any(name + suffix in taken for name in given):
            suffix += "_"
        renamed = {name: name + suffix for name in given}
        for node in graph.node:
            node.output[:] = [renamed.get(name, name) for name in node.output]
        self._sources = {name: renamed.get(name, name) for name in tensors}
        del graph.output[:]
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in self._sources.values())
        graph.input.extend(
            onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in given
        )
        self._session = Session(pruned(model), frugal=True)

    def run(self, feed: Feed) -> Feed:
        results = self._session.run(feed)
        return {name: results[source] for name, source in self._sources.items()}
