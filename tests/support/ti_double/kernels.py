"""What each layer computes before its shift. Integers in give int64 out; floats give floats."""

from functools import lru_cache

import numpy as np
from onnxruntime import GraphOptimizationLevel, SessionOptions
from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession  # never the patched one

FUNCTIONS = {
    "Sigmoid": lambda x: (1 + np.tanh(x / 2)) / 2,
    "SiLU": lambda x: x * (1 + np.tanh(x / 2)) / 2,
    "Tanh": np.tanh,
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: np.clip(alpha * x + beta, 0, 1),
    "HardSwish": lambda x: x * np.clip(x + 3, 0, 6) / 6,
}


@lru_cache(maxsize=256)
def _session(model):
    options = SessionOptions()
    options.graph_optimization_level = GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return InferenceSession(model, options, providers=["CPUExecutionProvider"])


def run_piece(piece, arrays):
    feed = {name: np.asarray(array, order="C") for name, array in zip(piece["inputs"], arrays, strict=True)}
    return _session(piece["model"]).run(piece["outputs"], feed)


def accumulate(layer, arrays):
    x = arrays[0]
    match layer["kind"]:
        case "conv":
            total = _convolve(layer, x)
        case "deconv":
            total = _spread(layer, x)
        case "dense":
            total = _product(x, layer["weight"]).astype(x.dtype)
        case "norm":
            total = x * layer["weight"].astype(x.dtype)
        case "prelu" if x.dtype == np.int64:
            total = x * layer["weight"].astype(np.int64)
            total = np.where(total < 0, (total * layer["slope"]) >> 8, total)
        case "prelu":
            total = np.where(x < 0, x * layer["slope"], x)
        case "mul":
            total = x * arrays[1]
        case "add" | "concat":
            gains = layer.get("gains", [1] * len(arrays))
            terms = [array * gain for array, gain in zip(arrays, gains, strict=True)]
            total = sum(terms) if layer["kind"] == "add" else np.concatenate(terms, layer["axis"])
        case "pool" | "global_pool":
            sums = sum(_taps(layer, x)) if layer["kind"] == "pool" else x.sum((2, 3), keepdims=True)
            total = sums * layer.get("gain", 1 / np.prod(layer["kernel"]))
    return total + layer.get("bias", 0)


def softmax(x, axis):
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def bilinear(x, factor):
    """Half-pixel upscaling. Its weights are short binary fractions, so integers come out exact."""
    for axis in (2, 3):
        size = x.shape[axis]
        place = np.clip((np.arange(size * factor) + 0.5) / factor - 0.5, 0, size - 1)
        first = place.astype(np.int64)
        share = (place - first).reshape(-1, *[1] * (3 - axis))
        x = x.take(first, axis) * (1 - share) + x.take(np.minimum(first + 1, size - 1), axis) * share
    return x


def _product(left, right):
    # float64 holds every sum of 16-bit products exactly, and numpy has no fast integer matmul.
    return left.astype(np.float64) @ right.astype(np.float64)


def _taps(layer, x):
    """What each position of the kernel sees of the zero-padded input."""
    (top, left), (height, width), stride = layer["before"], layer["size"], layer["stride"]
    (rows, columns), (down, across) = layer["kernel"], layer["dilation"]
    padded = np.pad(
        x, [(0, 0), (0, 0), (top, rows * down + height * stride), (left, columns * across + width * stride)]
    )
    for row, column in np.ndindex(rows, columns):
        yield padded[:, :, row * down :: stride, column * across :: stride][:, :, :height, :width]


def _convolve(layer, x):
    weight, group = layer["weight"], layer["group"]
    columns = np.stack(list(_taps(layer, x)), axis=2).reshape(len(x), group, weight[0].size, -1)
    total = _product(weight.reshape(group, -1, weight[0].size), columns)
    return total.reshape(len(x), len(weight), *layer["size"]).astype(x.dtype)


def _spread(layer, x):
    weight, group, stride = layer["weight"], layer["group"], layer["stride"]
    (top, left), (height, width) = layer["before"], layer["size"]
    batch, channels, rows, columns = x.shape
    margin = max(layer["kernel"]) + stride
    total = np.zeros((batch, weight.shape[1] * group, rows * stride + margin, columns * stride + margin))
    for row, column in np.ndindex(*layer["kernel"]):
        tap = weight[:, :, row, column].reshape(group, channels // group, -1).transpose(0, 2, 1)
        share = _product(tap, x.reshape(batch, group, channels // group, -1)).reshape(
            batch, -1, rows, columns
        )
        total[:, :, row::stride, column::stride][:, :, :rows, :columns] += share
    return total[:, :, top : top + height, left : left + width].astype(x.dtype)
