"""Resize in the modes and factors that TIDL has."""

import math

import numpy as np
import onnx_ir as ir

from edgekit.graph.nodes import attribute, resize_factors, variables
from edgekit.rewrite.site import Declined, Site

_NEAREST = {"mode": "nearest", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
_LINEAR = {"mode": "linear", "coordinate_transformation_mode": "half_pixel"}
_CENTRED = ("half_pixel", "pytorch_half_pixel", "half_pixel_symmetric")


def exact_resize(site: Site) -> ir.Value | None:
    """Nearest modes that all repeat each pixel, large factors in steps, and the spreading of one pixel."""
    grid = attribute(site.node, "coordinate_transformation_mode", "half_pixel")
    if not _is_spatial(site) or grid == "tf_crop_and_resize":
        raise Declined("it crops, has computed sizes, or resizes more than H and W")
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
    if site.is_stuck:
        raise Declined("only repeating each pixel by a power of two has an exact form")
    return None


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
