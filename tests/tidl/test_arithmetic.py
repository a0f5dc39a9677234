"""The edge cases of TIDL's fixed-point rules. Expected values are worked out from the rules, not by a run."""

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from edgekit.targets import find_sdk
from edgekit.tidl.layers import UNBOUNDED, Kind, Layer
from edgekit.tidl.options import BIAS_CLIPPING, compile_options
from edgekit.tidl.simulate import prediction
from edgekit.tidl.simulate.arithmetic import Format, Mode, fix, to_grid
from edgekit.tidl.simulate.importer import import_model
from tests.support.simulations import run


def layer_of(kind, op, weights=None, bias=None, bounds=UNBOUNDED):
    stored = (None if values is None else np.array(values, np.float32) for values in (weights, bias))
    return Layer(kind, (ir.node(op, []),), ("x",), ("y",), *stored, bounds)


def signed(*scales):
    return tuple(Format(scale, True) for scale in scales)


@pytest.mark.parametrize(
    ("weights", "scale", "integers"),
    [
        ([127 / 128, 0.25], 128, [127, 32]),
        ([-1, 0.25], 128, [-128, 32]),
        ([1, 0.25], 128, [127, 32]),  # +2^k does not fit
        ([64 / 128, 1 / 128], 256, [127, 2]),
        ([63 / 128, 1 / 128], 256, [126, 2]),
        ([3, 0.5 / 32, -0.5 / 32, 2.5 / 32, -2.5 / 32], 32, [96, 1, -1, 3, -3]),  # halves go away from zero
    ],
)
def test_weights(weights, scale, integers):
    grid = to_grid(np.array(weights, np.float32), 8)
    assert (grid.scale, grid.integers.tolist()) == (scale, integers)


@pytest.mark.parametrize(
    ("factor", "is_signed", "added"),
    [
        (0.25, False, [25, -1]),
        (1, False, [101, -7]),
        (128, False, [12928, -896]),
        (256, False, [25755, -1785]),
        (512, False, [32385, -3570]),
        (64, True, [6464, -448]),
        (128, True, [12827, -889]),
        (256, True, [16129, -1778]),
    ],
)
def test_bias_is_eight_bits_times_a_limited_factor(factor, is_signed, added):
    layer = layer_of(Kind.CONV, "Conv", [0.75], [101 / 128, -7 / 128])
    assert fix(layer, (Format(factor, is_signed),)).bias.tolist() == added


@pytest.mark.parametrize(
    ("op", "is_signed", "caps", "scale"),
    [
        ("Conv", False, True, 32),
        ("Conv", True, True, 16),
        ("Gemm", False, True, 128),
        ("Conv", True, False, 128),
    ],
)
def test_a_large_bias_caps_the_weight_scale(op, is_signed, caps, scale):
    layer = layer_of(Kind.CONV, op, [0.75], [3])
    assert fix(layer, (Format(256, is_signed),), mode=Mode(caps_weights=caps)).weights.scale == scale


@pytest.mark.parametrize(
    ("op", "bounds", "extremes", "expected"),
    [
        ("Conv", UNBOUNDED, (-1, 3.5), Format(32, True)),
        ("Conv", UNBOUNDED, (-4, 1), Format(32, True)),
        ("Conv", (0, np.inf), (0, 3.5), Format(64, False)),
        ("Gemm", UNBOUNDED, (-1, 3.5), Format(16, True)),  # its maximum counts 1.25 times
        ("Gemm", UNBOUNDED, (-3.5, 1), Format(32, True)),
        ("Conv", (0, 8), (0, 1), Format(32, False)),
        ("Conv", (-8, 8), (0, 1), Format(16, True)),
        ("Conv", (0, 6), (0, 1), Format(256 / 6, False)),
        ("Conv", (0, 1 / 64), (0, 1), Format(2048, False)),  # no finer than the accumulator
    ],
)
def test_output_format(op, bounds, extremes, expected):
    assert fix(layer_of(Kind.CONV, op, [0.75], bounds=bounds), signed(16), extremes).output == expected


@pytest.mark.parametrize(
    ("op", "scales", "top", "caps", "multipliers", "scale"),
    [
        ("Add", (2, 128), 8, False, (64, 1), 32),
        ("Add", (2, 256), 8, False, (64, 0), 32),  # the finer input is lost
        ("Add", (2, 128), 8, True, (32, 0), 32),
        ("Concat", (2, 256), 8, False, (128, 1), 32),
        ("Concat", (2, 128), 8, True, (64, 1), 32),
        ("Add", (2, 4), 6, False, (64, 32), 32),  # a shift alone cannot meet this pin
        ("Add", (2, 4), 6, True, (42, 21), 256 / 6),
    ],
)
def test_sums(op, scales, top, caps, multipliers, scale):
    fixed = fix(
        layer_of(Kind[op.upper()], op, bounds=(0, top)), signed(*scales), mode=Mode(caps_weights=caps)
    )
    assert (fixed.multipliers, fixed.output.scale) == (multipliers, scale)


@pytest.mark.parametrize(("peak", "scale"), [(0.01, 128), (1, 128), (1.01, 64), (255, 0.5)])
def test_input_scale(peak, scale):
    assert fix(Layer(Kind.INPUT, (), ("x",), ("y",)), (), (0, peak)).output == Format(scale, True)


def simulated(model, options, frames):
    imported = import_model(ir.from_proto(model), options, frames, find_sdk("11.2"))
    return run(prediction.simulation(imported, {}), frames)


CONSTANTS = """float[1,1,1,1] w = {0.75}, float zero = {0}, float low = {-128}, float high = {128},
    float[4] twice = {1, 1, 2, 2}"""
CASES = {  # the nodes, the rows of x, and the first row of y
    "input rounds away from zero": (
        "y = MaxPool <kernel_shape = [1, 1], strides = [1, 1]> (x)",
        [[100, 0.5, -0.5, 2.5, -2.5]],
        [100, 1, -1, 3, -3],
    ),
    "ties round up": (
        "c = Conv <kernel_shape = [1, 1], strides = [1, 1], pads = [0, 0, 0, 0]> (x, w) "
        "y = Clip(c, low, high)",
        [[100, 2, -2, 6, -6]],
        [75, 2, -1, 5, -4],
    ),
    "a lone Relu loses 1/128": ("y = Relu(x)", [[127, 65, 64, -5]], [126, 64.5, 63.5, 0]),
    "LeakyRelu cuts its slope to 256ths": ("y = LeakyRelu <alpha = 0.1> (x)", [[100, -128]], [99, -12]),
    "a 3x3 mean at stride 2 multiplies by 28/256": (
        "y = AveragePool <kernel_shape = [3, 3], strides = [2, 2]> (x)",
        [[127] * 3] * 3,
        [125],
    ),
    "a 3x3 mean at stride 1 multiplies by 455/4096": (
        "y = AveragePool <kernel_shape = [3, 3], strides = [1, 1]> (x)",
        [[127] * 3] * 3,
        [127],
    ),
    "linear Resize floors": (
        'y = Resize <mode = "linear"> (x, , twice)',
        [[-1, 0, 101]],
        [-1, -1, -1, 25, 75, 101],
    ),
    "a product saturates": ("m = Mul(x, x) y = Clip(m, low, high)", [[100, 5, -3]], [127, 25, 9]),
}


def first_row(nodes, rows, **options):
    x = np.array([[rows]], np.float32)
    header = f'<ir_version: 7, opset_import: ["": 13]> g (float{list(x.shape)} x) => (float[n,c,h,w] y)'
    model = onnx.parser.parse_model(f"{header} <{CONSTANTS}> {{ {nodes} }}")
    for index, node in enumerate(model.graph.node):
        node.name = f"node{index}"
    model = onnx.shape_inference.infer_shapes(model)
    return simulated(model, compile_options("static", 8, 1, {}) | options, [{"x": x}])[0]["y"][
        0, 0, 0
    ].tolist()


@pytest.mark.parametrize("case", CASES)
def test_results(case):
    nodes, rows, expected = CASES[case]
    assert first_row(nodes, rows) == expected


@pytest.mark.parametrize(("bias_clipping", "expected"), [("1", [9, 25]), ("0", [18, 50])])
def test_a_pinned_product_is_doubled_without_bias_clipping(bias_clipping, expected):
    nodes = "m = Mul(x, x) y = Clip(m, zero, high)"
    assert first_row(nodes, [[3, 5]], **{BIAS_CLIPPING: bias_clipping}) == expected
