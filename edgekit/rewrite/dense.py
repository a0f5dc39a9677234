"""Products with a stored matrix."""

import math

import numpy as np
import onnx_ir as ir

from edgekit.graph.nodes import attribute, attributes, data, op_of, operand, parameter, shape_of, variables
from edgekit.rewrite.convolutions import Conv
from edgekit.rewrite.site import Declined, Site
from edgekit.rewrite.views import Framing
from edgekit.tensors import Array


def mixed(site: Site, x: ir.Value, axis: int, weights: Array, bias: Array | None = None) -> ir.Value:
    """`weights @ x` along an axis. The other positions are pixels of a 1x1 convolution, which rounds once."""
    shape = shape_of(x)
    framing = Framing.with_channels(shape, [axis])
    image = Conv(weights[:, :, None, None], bias).write(site, framing.image(site, x))
    return framing.back(site, image, (*shape[:axis], len(weights), *shape[axis + 1 :]))


def as_gemm(site: Site) -> ir.Value | None:
    """A MatMul with stored weights, with the Add after it if there is one; or a Gemm with odd settings."""
    node, bias = site.node, None
    if op_of(node) == "Add":
        sources = variables(node)
        product = sources[0].producer() if len(sources) == 1 and len(sources[0].uses()) == 1 else None
        if product is None or op_of(product) != "MatMul" or sources[0].is_graph_output():
            return None
        node, bias = product, parameter(node, int(node.inputs[0] is sources[0]))
    elif op_of(node) == "Gemm":
        if not site.is_stuck:
            return None
        if attribute(node, "transA") or (operand(node, 2) and parameter(node, 2) is None):
            raise Declined("its input is transposed, or its bias is computed")
        bias = parameter(node, 2, np.zeros(1, np.float32)) * np.float32(attribute(node, "beta", 1))
    if len(variables(node)) > 1 and op_of(node) == "MatMul":
        return None
    weights, settings = parameter(node, 1), attributes(node)
    if np.ndim(weights) != 2 or site.result_shape != shape_of(node.outputs[0]):
        raise Declined("it needs a stored matrix as its second input, and a bias that keeps its shape")
    weights = (weights if settings.get("transB") else weights.T) * np.float32(settings.get("alpha", 1))
    if bias is not None:
        if bias.size not in (1, len(weights)) or bias.size != (bias.shape or (1,))[-1]:
            raise Declined("its bias is not one value for each output")
        bias = np.broadcast_to(bias.ravel(), len(weights)).copy()
    *outer, width = shape_of(x := data(node))
    if math.prod(outer) > 1:
        return mixed(site, x, len(outer), weights, bias)
    row = site.editor.add("Gemm", site.reshaped(x, (1, width)), weights, bias, transB=1)
    return site.reshaped(row, site.result_shape)
