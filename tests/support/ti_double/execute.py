"""Runs subgraphs, in float or in integers, and whole models."""

from math import inf

import numpy as np

from .kernels import FUNCTIONS, accumulate, bilinear, run_piece, softmax


def round_half_away(values):
    return np.sign(values) * np.floor(np.abs(values) + 0.5)


def run_model(steps, run_subgraph, frame):
    """Every tensor that crosses from one step to another."""
    tensors = dict(frame)
    for step in steps:
        if isinstance(step, int):
            tensors.update(run_subgraph(step, tensors))
        else:
            results = run_piece(step, [tensors[name] for name in step["inputs"]])
            tensors.update(zip(step["outputs"], results, strict=True))
    return tensors


def run_net(net, feed):
    return real_outputs(net, run_layers(net, feed))


def run_layers(net, feed, observe=lambda name, real: None):
    """Every tensor of a subgraph. `observe` sees the real values that each range is calibrated on."""
    scales, tensors = net.get("scales"), {}
    for layer in net["layers"]:
        name = layer["outputs"][0]
        arrays = [tensors[source] for source in layer["inputs"]] or [feed[name].astype(np.float64)]
        arrays[0] = arrays[0] * layer.get("widens", 1)
        if layer["kind"] == "onnx":
            results = run_piece(layer, [arrays[0].astype(np.float32)])
            tensors.update(zip(layer["outputs"], [y.astype(arrays[0].dtype) for y in results], strict=True))
        elif layer["kind"] == "cast":
            tensors[name] = arrays[0]
        elif layer["kind"] == "argmax":
            tensors[name] = arrays[0].argmax(layer["axis"], keepdims=True)
        elif scales:
            tensors[name] = _integer_layer(layer, arrays, scales, observe)
        else:
            tensors[name] = _float_layer(layer, arrays)
            observe(name, tensors[name])
    return tensors


def real_outputs(net, tensors):
    scales = net.get("scales")
    indices = {layer["outputs"][0]: layer["indices"] for layer in net["layers"] if "indices" in layer}
    return {
        name: tensors[name].astype(indices[name])
        if name in indices
        else (tensors[name] / (scales[name] if scales else 1)).astype(np.float32)
        for name in net["outputs"]
    }


def _float_layer(layer, arrays):
    match layer["kind"]:
        case "input":
            return arrays[0]
        case "table":
            return FUNCTIONS[layer["function"]](arrays[0], **layer["arguments"])
        case "softmax":
            return softmax(arrays[0], layer["axis"])
        case "bilinear":
            return bilinear(arrays[0], layer["factor"])
    return np.clip(accumulate(layer, arrays), *layer.get("bounds", (-inf, inf)))


def _integer_layer(layer, arrays, scales, observe):
    x, name = arrays[0], layer["outputs"][0]
    match layer["kind"]:
        case "input":
            result = (np.trunc if layer["truncates"] else round_half_away)(x * scales[name])
        case "table" | "softmax":
            real = _float_layer(layer, [x / scales[layer["inputs"][0]]])
            if layer.get("float_output"):
                return real * scales[name]
            result = np.floor(real * scales[name] + 0.5)
        case "bilinear":
            result, factor = x, layer["factor"]
            while factor > 1:
                step = min(factor, 4)
                result, factor = np.floor(bilinear(result, step)), factor // step
        case _:
            total, shift = accumulate(layer, arrays), layer["shift"]
            rounded = max(shift - 8, 0) if layer["narrows"] else shift  # the last 8 bits are dropped
            result = (total + (0 if layer.get("floors") else 1 << rounded >> 1)) >> shift
    stored = np.clip(result + layer.get("offset", 0), *layer["limits"]).astype(np.int64)
    if layer["kind"] not in ("input", "bilinear"):
        observe(name, np.clip(stored / scales[name], *layer.get("bounds", (-inf, inf))))
    return stored
