"""Where an output holds scores beside other values, such as boxes, whose size would hide their error."""

import numpy as np
import onnx_ir as ir

from edgekit.bundle import FLOAT, Bundle
from edgekit.frontend.clean import clean
from edgekit.frontend.onnx_file import load_model
from edgekit.graph.nodes import RESHAPES, attribute, data, is_static, name_of, op_of, shape_of
from edgekit.targets import find_sdk
from edgekit.tensors import Array

_SCORING = ("Sigmoid", "Softmax")
_PASSING = RESHAPES | {"Transpose", "Identity", "Cast"}


def score_masks(bundle: Bundle) -> dict[str, Array]:
    """For each output that joins both kinds: true where it holds a score."""
    model = load_model(bundle.path / FLOAT)
    if not any(map(_is_joined, model.graph.outputs)):
        return {}
    outputs = clean(model, find_sdk(bundle.manifest.sdk)).graph.outputs
    masks = {name_of(value): _scores(value) for value in outputs if is_static(value) and _is_joined(value)}
    return {name: mask for name, mask in masks.items() if mask.any() and not mask.all()}


def _is_joined(value: ir.Value) -> bool:
    node = value.producer()
    return _is_joined(data(node)) if node and op_of(node) in _PASSING else op_of(node) == "Concat"


def _scores(value: ir.Value) -> Array:
    node = value.producer()
    if node is None or not all(is_static(part) for part in node.inputs if part):
        return np.zeros(shape_of(value), bool)
    if op_of(node) == "Concat":
        return np.concatenate([_scores(part) for part in node.inputs if part], attribute(node, "axis"))
    if op_of(node) == "Transpose":
        return _scores(data(node)).transpose(attribute(node, "perm"))
    if op_of(node) in _PASSING:
        return _scores(data(node)).reshape(shape_of(value))
    return np.full(shape_of(value), op_of(node) in _SCORING)
