"""One layer as a function of arrays: in float, or in the chip's integers."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edgekit.bundle import Array, TensorSpec
from edgekit.graph.draft import Draft, pruned
from edgekit.graph.nodes import name_of, op_of
from edgekit.graph.session import Session
from edgekit.tidl.arithmetic import FixedLayer
from edgekit.tidl.layers import UNBOUNDED, Kind, Layer, Network
from edgekit.tidl.precision import NARROW
from edgekit.tidl.simulator import WIDE_OPSET, dequantize, integers_of, write_layer


class Kernel:
    def __init__(self, draft: Draft, inputs: list[TensorSpec], outputs: Sequence[str]) -> None:
        self._names = [spec.name for spec in inputs]
        self._session = Session(pruned(draft.finish(dict.fromkeys(inputs), outputs)), fast=True)

    def __call__(self, inputs: Sequence[Array]) -> list[Array]:
        return list(self._session.run(dict(zip(self._names, inputs, strict=True))).values())


class FloatLayer:
    """A layer in float. The merged Relu or Clip is a step of its own, since fitting aims before it."""

    def __init__(self, network: Network, layer: Layer) -> None:
        self._bounds, self._kernel = layer.bounds, None
        merged = layer.kind is not Kind.ARM
        nodes = [node for node in layer.nodes if not (merged and op_of(node) in ("Relu", "Clip"))]
        if nodes:
            draft = Draft(network.model.opset_imports)
            for node in nodes:
                draft.copy(node)
            inputs = [network.tensors[network.origin(name)] for name in layer.inputs]
            self._kernel = Kernel(
                draft, inputs, list(map(name_of, nodes[-1].outputs)) if merged else layer.outputs
            )

    def unbounded(self, inputs: Sequence[Array]) -> list[Array]:
        return self._kernel(inputs) if self._kernel else [inputs[0].copy()]

    def bound(self, outputs: list[Array]) -> list[Array]:
        if self._bounds != UNBOUNDED:
            np.clip(outputs[0], *self._bounds, out=outputs[0])
        return outputs

    def __call__(self, inputs: Sequence[Array]) -> list[Array]:
        return self.bound(self.unbounded(inputs))


def integer_kernel(network: Network, fixed: FixedLayer) -> Kernel:
    """Integers in and out."""
    layer, opsets = fixed.layer, dict(network.model.opset_imports)
    if fixed.precision != NARROW:
        opsets[""] = WIDE_OPSET
    draft, inputs = Draft(opsets, network.names), [network.tensors[name] for name in layer.inputs]
    if fixed.inputs and inputs[0].dtype == "float32":
        for name, form in dict(zip(layer.inputs, fixed.inputs, strict=True)).items():
            dequantize(draft, form, name)
        pairs = zip(inputs, fixed.inputs, strict=True)
        inputs = [
            replace(spec, name=integers_of(draft, spec.name), dtype=form.dtype.name) for spec, form in pairs
        ]
    write_layer(draft, fixed)
    outputs = [name if layer.kind is Kind.INDEX else integers_of(draft, name) for name in layer.outputs]
    return Kernel(draft, inputs, outputs)
