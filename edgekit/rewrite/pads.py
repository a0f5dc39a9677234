"""Padding other than zeros around H and W, and constants joined to a tensor."""

import numpy as np
import onnx_ir as ir

from edgekit.graph.folding import batch_norm
from edgekit.graph.nodes import attribute, constant, is_image, parameter, shape_of, variables
from edgekit.rewrite.dense import mixed
from edgekit.rewrite.site import Declined, Site
from edgekit.rewrite.slices import picked


def supported_pad(site: Site) -> ir.Value | None:
    if not (site.is_stuck and site.is_before_work):
        return None
    if not is_image(site.x) or variables(site.node) != [site.x] or site.result_shape[0] != 1:
        raise Declined("it needs one image, and stored amounts")
    value, pads = site.x, parameter(site.node, 1).reshape(2, 4).T
    for axis, (before, after) in enumerate(pads):
        value = site.cropped(value, axis, max(-before, 0), shape_of(value)[axis] + min(after, 0))
    pads, mode = pads.clip(0), attribute(site.node, "mode", "constant")
    if mode == "constant":
        return _filled(site, value, pads, np.asarray(parameter(site.node, 2, 0.0)).item())
    for axis in np.flatnonzero(pads.any(1)).tolist():
        value = picked(site, value, axis, np.pad(np.arange(shape_of(value)[axis]), pads[axis], mode))
    return value


def concat_of_constants(site: Site) -> ir.Value | None:
    """Such as a class token: room is made for them, and they are added."""
    parts = list(filter(None, site.node.inputs))
    places = [place for place, value in enumerate(parts) if value.const_value is None]
    if len(places) == len(parts) or not site.is_before_work:
        return None
    axis = attribute(site.node, "axis") % len(site.result_shape)
    if not is_image(site.node.outputs[0]) or places != list(range(places[0], places[-1] + 1)):
        raise Declined("it needs images, with the constants before and after them")
    value = parts[places[0]]
    if len(places) > 1:
        value = site.editor.add("Concat", *variables(site.node), axis=axis)
    pads = np.zeros((4, 2), int)
    pads[axis] = [
        sum(shape_of(v)[axis] for v in side) for side in (parts[: places[0]], parts[places[-1] + 1 :])
    ]
    stored = [np.zeros(shape_of(v), np.float32) if (own := constant(v)) is None else own for v in parts]
    value, added = _filled(site, value, pads, 0.0), np.concatenate(stored, axis)
    return site.editor.add("Add", value, added) if added.any() else value


def _filled(site: Site, x: ir.Value, pads: np.ndarray, fill: float) -> ir.Value:
    """`pads` has a row for each axis. New channels come from a convolution."""
    if not np.isfinite(fill):
        raise Declined("it pads with infinity")
    channels = shape_of(x)[1]
    if pads[2:].any():
        ones = np.ones(channels)
        x = batch_norm(site.editor, x, ones, -fill * ones) if fill else x
        x = site.editor.add("Pad", x, [0, 0, *pads[2:, 0].tolist(), 0, 0, *pads[2:, 1].tolist()])
        x = batch_norm(site.editor, x, ones, fill * ones) if fill else x
    if pads[1].any():
        weights = np.pad(np.eye(channels, dtype=np.float32), [pads[1], (0, 0)])
        x = mixed(site, x, 1, weights, np.where(weights.any(1), 0, fill).astype(np.float32))
    return x
