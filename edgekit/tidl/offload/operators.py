"""Which nodes TIDL accepts on the TDA4VM, by SDK release. From TI's tables, and the importer of 11.2."""

from collections.abc import Callable, Sized
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from edgekit.graph.nodes import (
    RESHAPES,
    attribute,
    clip_bounds,
    data,
    is_static,
    op_of,
    operand,
    parameter,
    resize_factors,
    shape_of,
    variables,
)
from edgekit.targets import Sdk
from edgekit.tidl.layers import STEEP, Kind
from edgekit.tidl.offload.fusion import NORM, fusion_of

Release = tuple[int, int]
FIRST, LAST = (0, 0), (99, 0)
MOST_JOINED = 24
HARD_SWISH_SINCE = (10, 1)
LAYER_KINDS = {
    **dict.fromkeys(("Conv", "ConvTranspose", "Gemm"), Kind.CONV),
    **dict.fromkeys(("PRelu", "LeakyRelu"), Kind.PRELU),
    **dict.fromkeys(("Relu", "Clip"), Kind.SCALE),
    **dict.fromkeys(("AveragePool", "GlobalAveragePool"), Kind.AVERAGE),
    **dict.fromkeys((*RESHAPES, "Transpose", "MaxPool", "Slice", "Split", "Pad", "DepthToSpace"), Kind.MOVE),
    **dict.fromkeys(("Sigmoid", "Tanh", "HardSigmoid", "HardSwish", "Elu", "Mish"), Kind.TABLE),
    **dict.fromkeys((*STEEP, "Abs"), Kind.TABLE),
    "Softmax": Kind.SOFTMAX,
    "ArgMax": Kind.INDEX,
}


@dataclass(frozen=True)
class Limit:
    """`find` describes what a node has, if that breaks the limit."""

    allowed: str
    find: Callable[[ir.Node], str | None]
    since: Release = FIRST
    until: Release = LAST


@dataclass(frozen=True)
class Operator:
    names: tuple[str, ...]
    limits: tuple[Limit, ...] = ()
    since: Release = FIRST


def _unless(fits: object, found: str) -> str | None:
    return None if fits else found


def _setting(name: str, default: object, *allowed: object, until: Release = LAST) -> Limit:
    def find(node: ir.Node) -> str | None:
        value = attribute(node, name, default)
        return _unless(value in allowed, f"{name} = {value}")

    return Limit(f"{name} {' or '.join(map(str, allowed))}", find, until=until)


def _window(
    allowed: str,
    fits: Callable[[ir.Node, list[int], int], object],
    since: Release = FIRST,
    until: Release = LAST,
) -> Limit:
    def find(node: ir.Node) -> str | None:
        kernel, strides = attribute(node, "kernel_shape"), attribute(node, "strides")
        found = f"kernel_shape = {kernel}, strides = {strides}"
        if set(dilations := attribute(node, "dilations", [1])) != {1}:
            found += f", dilations = {dilations}"
        return _unless(fits(node, kernel, strides[0]), found)

    return Limit(allowed, find, since, until)


def _axis(allowed: str, default: int, *from_last: int, until: Release = LAST) -> Limit:
    def find(node: ir.Node) -> str | None:
        axis, rank = attribute(node, "axis", default), len(shape_of(data(node)))
        return _unless(axis % rank - rank in from_last, f"axis = {axis} of {rank}")

    return Limit(allowed, find, until=until)


def _square(kernel: list[int], *sizes: int) -> bool:
    return kernel[0] == kernel[1] and kernel[0] in sizes


def _is_depthwise(node: ir.Node) -> bool:
    """TIDL takes one group's channels for all, so N groups of N channels with one output each count too."""
    group, channels = attribute(node, "group", 1), shape_of(data(node))[1]
    return bool(group == shape_of(node.outputs[0])[1] and channels in (group, group * group))


def _is_listed_conv(node: ir.Node, kernel: list[int], stride: int) -> bool:
    if stride == 1:
        return _square(kernel, 1, 2, 3, 5, 7) or sorted(kernel) in ([1, 3], [1, 5], [1, 7])
    if attribute(node, "dilations", [1, 1]) != [1, 1]:
        return False
    if stride == 2:
        return _square(kernel, 1, 2, 3, 5, 7)
    is_whole = not any(attribute(node, "pads")) and not any(
        size % stride for size in shape_of(data(node))[2:]
    )
    return _square(kernel, stride) and (stride == 3 or (is_whole and attribute(node, "group", 1) == 1))


def _transposed_pads(node: ir.Node) -> str | None:
    pads, wanted = attribute(node, "pads"), {2: [0, 0], 4: [1, 1]}.get(attribute(node, "kernel_shape")[0])
    return _unless(
        wanted is None or (pads and list(map(max, pads[:2], pads[2:])) == wanted), f"pads = {pads}"
    )


def _sliced_axis(node: ir.Node) -> str | None:
    axes = parameter(node, 3)
    return "no axes" if axes is None else _unless(axes.size == 1, f"axes = {axes.tolist()}")


def _at_most(most: int, what: str, items: Callable[[ir.Node], Sized]) -> Limit:
    return Limit(f"up to {most} {what}", lambda n: _unless(len(items(n)) <= most, f"{len(items(n))} {what}"))


def _resize_mode(node: ir.Node) -> str | None:
    mode, grid = (
        attribute(node, "mode", "nearest"),
        attribute(node, "coordinate_transformation_mode", "half_pixel"),
    )
    found = f"mode = {mode}, coordinate_transformation_mode = {grid}"
    if mode != "nearest":
        return _unless(mode == "linear" and grid in ("half_pixel", "pytorch_half_pixel"), found)
    rounding = attribute(node, "nearest_mode", "round_prefer_floor")
    fits = (grid, rounding) in (("asymmetric", "floor"), ("half_pixel", "round_prefer_ceil"))
    return _unless(fits, f"{found}, nearest_mode = {rounding}")


def _resize_factor(node: ir.Node) -> str | None:
    batch, channels, height, width = factors = resize_factors(node)
    fits = batch == channels == 1 and height == width >= 1 and np.log2(height).is_integer()
    return _unless(fits, f"scales = {[round(factor, 3) for factor in factors]}")


def _pad(node: ir.Node) -> str | None:
    pads, value = parameter(node, 1), parameter(node, 2, np.zeros(()))
    fits = operand(node, 3) is None and pads.min() >= 0 and not pads[[0, 1, 4, 5]].any() and not value.any()
    return _unless(fits, f"pads = {pads.tolist()}, constant_value = {value}")


def _reduced(node: ir.Node) -> str | None:
    axes, rank = attribute(node, "axes") or list(parameter(node, 1, [])), len(shape_of(data(node)))
    return _unless([axis % rank for axis in axes] == [rank - 2], f"axes = {[int(axis) for axis in axes]}")


def _cast(node: ir.Node) -> str | None:
    return _unless(data(node).is_graph_input() or node.outputs[0].is_graph_output(), "inside the graph")


_FOUR_D = Limit(
    "4-D input", lambda n: _unless(len(shape_of(data(n))) == 4, f"shape = {list(shape_of(data(n)))}")
)


_STORED = Limit(
    "constant parameters", lambda n: _unless(variables(n) == [n.inputs[0]], "computed parameters")
)


_ONE_RESULT = Limit("one output", lambda n: _unless(len(n.outputs) == 1, f"{len(n.outputs)} outputs"))


_EQUAL_STRIDES = _window("equal strides", lambda n, k, s: len(set(attribute(n, "strides"))) == 1)


_UNDILATED = _setting("dilations", [1, 1], [1, 1])


_TWO = Limit("two inputs", lambda n: _unless(len(n.inputs) == 2, f"{len(n.inputs)} inputs"))


_BATCH_ONE = Limit("batch 1", lambda n: _unless(shape_of(data(n))[0] == 1, f"batch = {shape_of(data(n))[0]}"))


_REDUCTION = (_setting("keepdims", 1, 1), Limit("the H axis", _reduced))


def _by_constant(until: Release) -> Limit:
    return Limit("a constant second input", _STORED.find, until=until)


OPERATORS = (
    Operator(
        ("Conv",),
        (
            _FOUR_D,
            _STORED,
            _EQUAL_STRIDES,
            _window(
                "1x1, 2x2, 3x3, 5x5 or 7x7 at stride 1, or undilated at stride 2; 1xk or kx1 at stride 1, "
                "for k of 3, 5 or 7; undilated 3x3 at stride 3; NxN at stride N, unpadded and ungrouped, "
                "where N divides the size",
                _is_listed_conv,
            ),
            _window("strides 1 and 2", lambda n, k, s: s <= 2, until=(9, 0)),
            _window("odd kernels at stride 2", lambda n, k, s: s != 2 or k[0] * k[1] % 2, until=(9, 2)),
            _window(
                "depthwise 3x3, 5x5 or 7x7 at stride 1 or 2, and 1x1 or 1x3 at stride 1",
                lambda n, k, s: (
                    not _is_depthwise(n)
                    or (_square(k, 3, 5, 7) and s <= 2)
                    or (k in ([1, 1], [1, 3]) and s == 1)
                ),
            ),
            Limit(
                "depthwise with a left pad up to 32",
                lambda n: _unless(not _is_depthwise(n) or attribute(n, "pads")[1] <= 32, "a wider pad"),
            ),
            _window(
                "depthwise at stride 2 only with 3x3",
                lambda n, k, s: not _is_depthwise(n) or s == 1 or _square(k, 3),
                until=(9, 2),
            ),
        ),
    ),
    Operator(
        ("ConvTranspose",),
        (
            _FOUR_D,
            _STORED,
            _setting("strides", [1, 1], [2, 2]),
            _UNDILATED,
            _window("kernel 2x2, 4x4 or 8x8", lambda n, k, s: _square(k, 2, 4, 8), until=(9, 2)),
            _window("kernel 2x2 or 4x4", lambda n, k, s: _square(k, 2, 4), (10, 0), (11, 0)),
            _window("kernel 2x2, 3x3 or 4x4", lambda n, k, s: _square(k, 2, 3, 4), (11, 1)),
            Limit("pads of 0 for 2x2, and of 1 for 4x4", _transposed_pads),
            _setting("group", 1, 1, until=(11, 0)),
        ),
    ),
    Operator(
        ("MaxPool", "AveragePool"),
        (
            _FOUR_D,
            _ONE_RESULT,
            _EQUAL_STRIDES,
            _UNDILATED,
            _window(
                "1x1 or 3x3 at stride 1 or 2, and 2x2 at stride 2",
                lambda n, k, s: (_square(k, 1, 3) and s <= 2) or (_square(k, 2) and s == 2),
            ),
            _window("1x1 only for MaxPool", lambda n, k, s: k != [1, 1] or op_of(n) == "MaxPool"),
        ),
    ),
    Operator(
        ("GlobalAveragePool",),
        (
            _FOUR_D,
            Limit(
                "H x W up to 1024",
                lambda n: _unless((a := np.prod(shape_of(data(n))[2:])) <= 1024, f"H x W = {a}"),
            ),
        ),
    ),
    Operator(("Add", "Mul")),
    Operator(("Sub",), (_by_constant((11, 0)),), (10, 0)),
    Operator(("Div",), (_by_constant((10, 0)),), (10, 0)),
    Operator(("Max", "Min"), (_TWO,), (10, 0)),
    Operator(
        ("Gemm",),
        (
            _STORED,
            _setting("transA", 0, 0),
            _setting("alpha", 1.0, 1.0),
            _setting("beta", 1.0, 1.0),
            Limit(
                "a bias of shape [N]",
                lambda n: _unless(
                    (bias := parameter(n, 2)) is None or bias.shape == shape_of(n.outputs[0])[1:],
                    f"bias shape = {list(np.shape(bias))}",
                ),
            ),
        ),
    ),
    Operator(("MatMul",), since=(9, 1)),
    Operator(("Relu", "LeakyRelu", "Sigmoid", "Tanh", "HardSigmoid", "Elu")),
    Operator(("PRelu", "BatchNormalization"), (_STORED, _ONE_RESULT)),
    Operator(
        ("Clip",),
        (
            _STORED,
            Limit(
                "min <= 0 < max", lambda n: _unless((b := clip_bounds(n))[0] <= 0 < b[1], f"min, max = {b}")
            ),
        ),
    ),
    Operator(
        ("Concat",),
        (_axis("the C, H or W axis", 1, -3, -2, -1), _at_most(MOST_JOINED, "inputs", lambda n: n.inputs)),
    ),
    Operator(
        ("Slice",),
        (
            _FOUR_D,
            _BATCH_ONE,
            _STORED,
            Limit(
                "step 1", lambda n: _unless(((s := parameter(n, 4, np.ones(1))) == 1).all(), f"steps = {s}")
            ),
            Limit("one axis, named in axes", _sliced_axis),
        ),
    ),
    Operator(
        ("Split",),
        (
            _FOUR_D,
            _BATCH_ONE,
            _STORED,
            _axis("the C, H or W axis", 0, -3, -2, -1),
            _at_most(16, "outputs", lambda n: n.outputs),
        ),
        (9, 1),
    ),
    Operator(
        ("Resize",),
        (
            _FOUR_D,
            _STORED,
            Limit("the same power-of-two upscale of H and W", _resize_factor),
            Limit(
                "linear with half_pixel, or nearest with asymmetric and floor or half_pixel and "
                "round_prefer_ceil",
                _resize_mode,
            ),
        ),
    ),
    Operator(
        ("Softmax",), (_axis("the W axis", -1, -1, until=(10, 0)), _axis("the W or H axis", -1, -1, -2))
    ),
    Operator(("ArgMax",), (_FOUR_D, _axis("the C axis", 0, -3), _setting("keepdims", 1, 1))),
    Operator(("ReduceMax", "ReduceMin"), _REDUCTION, (10, 0)),
    Operator(("ReduceMean", "ReduceSum"), _REDUCTION, (11, 1)),
    Operator(
        ("Pad",),
        (_FOUR_D, _STORED, _setting("mode", "constant", "constant"), Limit("zeros around H and W", _pad)),
    ),
    Operator(("Reshape", "Flatten", "Squeeze", "Transpose"), (_STORED,)),
    Operator(("DepthToSpace",), (_setting("blocksize", 0, 2, 4, 8),)),
    Operator(
        ("Gather",),
        (
            Limit(
                "1-D indices",
                lambda n: _unless(len(s := shape_of(data(n, 1))) == 1, f"indices shape = {list(s)}"),
            ),
        ),
        (9, 1),
    ),
    Operator(("LayerNormalization",), (_axis("the W axis", -1, -1),), (9, 1)),
    Operator(("Cast",), (Limit("at the graph's inputs and outputs", _cast),)),
    Operator(("HardSwish",), since=HARD_SWISH_SINCE),
    Operator(("Mish", "Exp", "Log", "Sqrt", "Abs", "TopK"), since=(10, 1)),
    Operator(
        ("Pow",),
        (_STORED, Limit("one exponent", lambda n: _unless(parameter(n, 1).size == 1, "several exponents"))),
        (10, 1),
    ),
    Operator(("Unsqueeze", "InstanceNormalization", "SpaceToDepth"), since=(11, 0)),
)


_BY_NAME = {name: operator for operator in OPERATORS for name in operator.names}


def refusal(node: ir.Node, sdk: Sdk) -> str | None:
    """Why TIDL would leave this node to the Arm, if it would."""
    if fusion := fusion_of(node):
        since = (9, 1) if fusion.op == NORM else (10, 1)
        return "{} needs SDK {}.{} or later".format(fusion.op, *since) if sdk.release < since else None
    operator = _BY_NAME.get(op_of(node))
    if operator is None:
        return f"TIDL has no {op_of(node)}"
    if sdk.release < operator.since:
        return "{} needs SDK {}.{} or later".format(node.op_type, *operator.since)
    for value in (*variables(node), *node.outputs):
        if not is_static(value):
            return f"the shape of {value.name!r} is not fixed"
        if not 1 <= len(shape_of(value)) <= 6:
            return f"rank = {len(shape_of(value))}; allowed: 1 to 6"
    for limit in operator.limits:
        if limit.since <= sdk.release <= limit.until and (found := limit.find(node)):
            return f"{found}; allowed: {limit.allowed}"
    return None
