"""Resize in the modes and factors that TIDL has."""

import math

import numpy as np
import onnx_ir as ir

from edgekit.graph.inference import evaluate
from edgekit.graph.nodes import attribute, attributes, op_of, parameter, resize_factors, variables
from edgekit.rewrite.dense import mixed
from edgekit.rewrite.site import Declined, Site
from edgekit.tensors import Array

_NEAREST = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
_LINEAR = {"mode": "linear", "coordinate_transformation_mode": "half_pixel"}
_CENTRED = ("half_pixel", "pytorch_half_pixel", "half_pixel_symmetric")


def exact_resize(site: Site) -> ir.Value | None:
    """Nearest modes that all repeat each pixel, large factors in steps, and the spreading of one pixel."""
    grid = attribute(site.node, "coordinate_transformation_mode", "half_pixel")
    if not _is_spatial(site) or grid == "tf_crop_and_resize":
        return None
    if site.shape[2:] == (1, 1) and (site.is_stuck or site.result_shape[2] > 4):
        return site.fitted(_enlarge(site, 1 << (max(site.result_shape[2:]) - 1).bit_length(), _NEAREST))
    rounding = attribute(site.node, "nearest_mode", "round_prefer_floor")
    repeats = (grid, rounding) == ("asymmetric", "floor") or (
        grid in _CENTRED and rounding.startswith("round")
    )
    factor = _factor(site)
    if (
        factor
        and attribute(site.node, "mode", "nearest") == "nearest"
        and repeats
        and (site.is_stuck or factor > 4)
    ):
        return _enlarge(site, factor, _NEAREST)
    return None


def by_matrices(site: Site) -> ir.Value | None:
    """Every mode treats each axis by itself, and linearly."""
    readers = map(op_of, site.node.successors())
    if not site.is_stuck or not (site.is_before_work or "ArgMax" in readers):
        return None
    grid = attribute(site.node, "coordinate_transformation_mode")
    if variables(site.node) != [site.x] or grid == "tf_crop_and_resize":
        raise Declined("it crops, or has computed sizes")
    before, after = site.shape, site.result_shape
    axes = [axis for axis, factor in enumerate(resize_factors(site.node)) if factor != 1]
    axes.sort(key=lambda axis: (after[axis] / before[axis], -before[axis]))
    size, work = math.prod(before), 0
    for axis in axes:
        size, work = size // before[axis] * after[axis], work + size * after[axis]
    site.require_worth(work)
    value = site.x
    for axis in axes:
        value = mixed(site, value, axis, _weights_along(site, axis))
    return value


def _weights_along(site: Site, axis: int) -> Array:
    """What the Resize itself makes of each single row, in onnxruntime."""
    size, by_sizes = site.shape[axis], not np.size(parameter(site.node, 2, ()))
    rows = np.eye(size, dtype=np.float32).reshape(1, size, size, 1).repeat(2, 3)
    factors = np.array([1, 1, resize_factors(site.node)[axis], 1], np.float32)
    target = (None, [1, size, site.result_shape[axis], 2]) if by_sizes else (factors,)
    site.editor.add("Resize", rows, None, *target, **attributes(site.node))
    [spread] = evaluate(site.editor.added[-1], {"": site.editor.opset})
    return np.ascontiguousarray(spread[0, :, :, 0].T)


def approximate_resize(site: Site) -> ir.Value | None:
    if not site.is_stuck:
        return None
    if not _is_spatial(site) or not (factor := _factor(site)):
        raise Declined("it needs the same power-of-two upscale of H and W")
    return _enlarge(
        site, factor, _NEAREST if attribute(site.node, "mode", "nearest") == "nearest" else _LINEAR
    )


def _is_spatial(site: Site) -> bool:
    is_fixed = len(site.shape) == 4 and variables(site.node) == [site.x]
    return is_fixed and site.shape[:2] == site.result_shape[:2]


def _factor(site: Site) -> int | None:
    *_, height, width = resize_factors(site.node)
    return int(height) if height == width >= 1 and math.log2(height).is_integer() else None


def _enlarge(site: Site, factor: int, settings: dict[str, str]) -> ir.Value:
    value = site.x
    while factor > 1:
        step = min(factor, 4)
        value = site.editor.add("Resize", value, None, np.array([1, 1, step, step], np.float32), **settings)
        factor //= step
    return value
