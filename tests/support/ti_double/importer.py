"""Turns a subgraph's nodes into TIDL's float layers.

A layer is a dict, so that net.bin can hold it: `kind`, `inputs`, `outputs` and what its kind needs.
`bounds` are those of merged activations; `names` gives the initializer behind each parameter.
"""

from collections import Counter
from math import inf

import numpy as np
from onnx import TensorProto

from .graph import attributes

TAKES_ACTIVATION = {"conv", "deconv", "dense", "norm", "add", "mul", "concat"}


def import_subgraph(graph, nodes, release):
    inputs, outputs = graph.reads(nodes), graph.gives(nodes)
    uses = Counter([*outputs, *(name for node in nodes for name in node.input)])
    layers = [
        {
            "kind": "input",
            "inputs": [],
            "outputs": [name],
            "bytes": graph.element_type(name) == TensorProto.UINT8,
        }
        for name in inputs
    ]
    for node in nodes:
        layer = {"inputs": graph.variables(node), "outputs": node.output[:], **_describe(graph, node)}
        if layer["kind"] == "softmax":
            layer["float_output"] = not any(node.output[0] in other.input for other in nodes)
        private = [
            other
            for other in layers
            if other["outputs"][0] in layer["inputs"] and uses[other["outputs"][0]] == 1
        ]
        if not any(_absorb(producer, layer, node.op_type, release.number) for producer in private):
            layers.append(layer)
    return {"inputs": inputs, "outputs": outputs, "layers": layers}


def _absorb(producer, layer, operator, release):
    """Merge the layer into a producer that has no other consumer, if TIDL would."""
    kind = producer["kind"]
    if operator in ("Relu", "Clip") and kind in TAKES_ACTIVATION:
        if (operator, kind) == ("Clip", "deconv") and release < (11, 2):
            return False
        low, high = producer.get("bounds", (-inf, inf))
        producer["bounds"] = max(low, layer["bounds"][0]), min(high, layer["bounds"][1])
    elif (
        release >= (11, 2)
        and (producer.get("function"), layer["kind"]) == ("Sigmoid", "mul")
        and producer["inputs"][0] in layer["inputs"]
    ):
        producer["function"] = "SiLU"
    else:
        return False
    producer["outputs"] = layer["outputs"]
    return True


def _describe(graph, node):
    given = attributes(node)
    source = graph.variables(node)[0]
    shape, result = graph.shape(source), graph.shape(node.output[0])
    names = dict(zip(("weight", "bias"), node.input[1:], strict=False))

    def per_channel(values):
        return None if values is None else values.reshape(-1, *[1] * (len(result) - 2))

    match node.op_type:
        case "Conv" | "ConvTranspose":
            weight, bias = graph.argument(node, 1), per_channel(graph.argument(node, 2))
            group, transposed = given.get("group", 1), node.op_type == "ConvTranspose"
            window = _window(given, weight.shape[2:], shape, result, transposed)
            if weight.shape == (group, 1, 1, 1) and shape == result and window["stride"] == 1:
                return _weighted("norm", per_channel(weight), bias, names)
            return {
                **_weighted("deconv" if transposed else "conv", weight, bias, names),
                **window,
                "group": group,
            }
        case "Gemm" | "MatMul":
            weight = graph.argument(node, 1)
            return _weighted(
                "dense", weight.T if given.get("transB") else weight, graph.argument(node, 2), names
            )
        case "BatchNormalization":
            gain, offset, mean, variance = (per_channel(graph.argument(node, place)) for place in range(1, 5))
            weight = gain / np.sqrt(variance + np.float32(given.get("epsilon", 1e-5)))
            return _weighted("norm", weight, offset - mean * weight, names)
        case "Add" | "Mul" if len(graph.variables(node)) == 1:
            (name,) = set(node.input) - {source}
            if node.op_type == "Mul":
                return _weighted("norm", graph.constants[name], None, {"weight": name})
            return _weighted("norm", 1, graph.constants[name], {"bias": name})
        case "Add" | "Mul":
            return {"kind": node.op_type.lower()}
        case "Relu":
            return {**_weighted("norm", 1, None, {}), "bounds": (0, inf)}
        case "Clip":
            bounds = graph.argument(node, 1, "min", -inf), graph.argument(node, 2, "max", inf)
            return {
                **_weighted("norm", 1, None, {}),
                "bounds": [np.asarray(bound).item() for bound in bounds],
            }
        case "PRelu" | "LeakyRelu":
            slope = np.asarray(graph.argument(node, 1, "alpha", 0.01), np.float32)
            return {**_weighted("prelu", 1, None, {"slope": names.get("weight")}), "slope": slope}
        case "Concat":
            return {"kind": "concat", "axis": given["axis"]}
        case "AveragePool":
            return {"kind": "pool", **_window(given, given["kernel_shape"], shape, result)}
        case "GlobalAveragePool":
            return {"kind": "global_pool", "kernel": shape[2:]}
        case "Sigmoid" | "Tanh" | "HardSigmoid" | "HardSwish":
            return {"kind": "table", "function": node.op_type, "arguments": given}
        case "Softmax":
            return {"kind": "softmax", "axis": given.get("axis", -1)}
        case "ArgMax":
            return {"kind": "argmax", "axis": given.get("axis", -1), "indices": "int64"}
        case "Cast" if given["to"] == TensorProto.UINT8:
            return {"kind": "cast", "indices": "uint8"}
        case "Cast":
            return {"kind": "cast"}
        case "Resize" if given.get("mode") == "linear":
            return {"kind": "bilinear", "factor": result[2] // shape[2]}
    return graph.piece([node])  # it only moves or picks values


def _weighted(kind, weight, bias, names):
    layer = {"kind": kind, "weight": np.asarray(weight, np.float32), "names": names}
    return layer | {"bias": bias} if np.any(bias) else layer


def _window(given, kernel, shape, result, transposed=False):
    stride, dilation = given.get("strides", [1, 1])[0], given.get("dilations", [1, 1])
    before = given.get("pads", [0, 0])[:2]
    if given.get("auto_pad", "").startswith("SAME") or "output_shape" in given:
        few, many = (shape, result) if transposed else (result, shape)
        totals = [
            max((few[2 + axis] - 1) * stride + (kernel[axis] - 1) * dilation[axis] + 1 - many[2 + axis], 0)
            for axis in (0, 1)
        ]
        before = [(total + (given.get("auto_pad") != "SAME_UPPER")) // 2 for total in totals]
    return {
        "kernel": list(kernel),
        "stride": stride,
        "dilation": dilation,
        "before": before,
        "size": result[2:],
    }
