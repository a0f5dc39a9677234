"""Each rule keeps onnxruntime's results on the original, and leaves alone what it must."""

import onnx_ir as ir
import pytest

from edgekit.frontend.clean import clean
from edgekit.rewrite import choose_rules
from edgekit.rewrite.rules import RULES
from edgekit.targets import find_sdk
from edgekit.tidl.offload.placement import obstacle
from tests.support.rewrite_cases import CASES, Sketch, assert_same_results, draw, rewritten

SEEDS = 4


def check(rule, sdk, seed):
    original = draw(rule, seed, sdk)
    model, done = rewritten(original, sdk)
    assert rule in [step.rule for step in done], f"seed {seed}: did not fire"
    assert [step for step in done if not step.kept] == [], f"seed {seed}"
    assert [why for node in model.graph if (why := obstacle(node, find_sdk(sdk)))] == [], f"seed {seed}"
    assert_same_results(original, model)


def test_every_exact_rule_has_random_cases():
    assert set(CASES) == {rule.name for rule in RULES if rule.is_exact}


@pytest.mark.parametrize(("rule", "sdk"), [(rule, sdk) for rule, (_, sdks) in CASES.items() for sdk in sdks])
def test_a_rule_keeps_results_and_leaves_nothing_for_the_arm(rule, sdk):
    first = 100 * find_sdk(sdk).release[0]
    for seed in range(first, first + SEEDS):
        check(rule, sdk, seed)


@pytest.mark.parametrize("rule", CASES)
def test_a_rule_can_be_skipped(rule):
    sdk = CASES[rule][1][0]
    original = draw(rule, 0, sdk)
    assert rule in [step.rule for step in rewritten(original, sdk)[1]]
    model, done = rewritten(original, sdk, choose_rules([rule], []))
    assert rule not in [step.rule for step in done]
    assert_same_results(original, model)


def conv(g, x):
    return g.Conv(x, g.weights(4, 4, 3, 3))


def relu_after_shared_pool(g, x):
    pooled = g.MaxPool(conv(g, x), kernel_shape=[2, 2], strides=[2, 2])
    return [g.Relu(pooled), pooled]


LEFT_ALONE = {
    "a supported convolution": conv,
    "a gate that is nearly 0": lambda g, x: g.Add(x, g.Mul(g.Sin(x), 1e-6)),
    "a dead branch that broadcasts": lambda g, x: g.Add(g.GlobalAveragePool(x), g.Mul(g.Sin(x), 0.0)),
    "a reversed slice": lambda g, x: g.Slice(x, [-1], [-99], [3], [-1]),
    "strided channels": lambda g, x: g.Slice(x, [0], [4], [1], [2]),
    "a supported split": lambda g, x: list(map(g.Sigmoid, g.Split(x, [1, 3], axis=1, results=2))),
    "reflected padding after all the work": lambda g, x: g.Pad(conv(g, x), [0, 0, 1, 1] * 2, mode="reflect"),
    "computed weights": lambda g, x: g.Conv(x, g.Sin(x), strides=[1, 2]),
    "ConvTranspose at stride 3": lambda g, x: g.ConvTranspose(x, g.weights(4, 2, 3, 3), strides=[3, 3]),
    "unequal upsampling": lambda g, x: g.ConvTranspose(x, g.weights(4, 2, 2, 2), strides=[1, 2]),
    "a dilated max pool": lambda g, x: g.MaxPool(x, kernel_shape=[5, 5], dilations=[2, 2]),
    "an oblong max pool": lambda g, x: g.MaxPool(x, kernel_shape=[5, 3]),
    "an average without its padding": lambda g, x: g.AveragePool(x, kernel_shape=[5, 5], pads=[2] * 4),
    "partial windows": lambda g, x: g.AveragePool(x, kernel_shape=[5, 5], strides=[4, 4], ceil_mode=1),
    "a 1-D average without its padding": lambda g, x: g.AveragePool(
        g.Sin(g.Reshape(x, [1, 4, 144])), kernel_shape=[3], pads=[1, 1]
    ),
    "a small global average": lambda g, x: g.GlobalAveragePool(x),
    "a mean of channels": lambda g, x: g.ReduceMean(x, axes=[1]),
    "a mean of everything": lambda g, x: g.ReduceMean(x),
    "a product of two tensors": lambda g, x: g.MatMul(x, g.Sin(x)),
    "a constant divided by a tensor": lambda g, x: g.Div(2.0, x),
    "a constant per column": lambda g, x: g.Sub(x, g.weights(12)),
    "a factor of 3": lambda g, x: g.Resize(x, "", (1, 1, 3, 3)),
    "a linear factor of 8": lambda g, x: g.Resize(x, "", (1, 1, 8, 8), mode="linear"),
    "shifted nearest pixels": lambda g, x: g.Resize(x, "", (1, 1, 2, 2), nearest_mode="floor"),
    "Softmax on the last axis": lambda g, x: g.Softmax(x),
    "a supported HardSwish": lambda g, x: g.HardSwish(x),
    "Relu after an average": lambda g, x: g.Relu(g.GlobalAveragePool(conv(g, x))),
    "Relu after a pool that is an output": relu_after_shared_pool,
}


@pytest.mark.parametrize("name", LEFT_ALONE)
def test_what_has_no_exact_form_or_needs_none_is_left_alone(name):
    g = Sketch()
    original = g.model(LEFT_ALONE[name](g, g.input(1, 4, 12, 12)))
    model, done = rewritten(original)
    assert done == []
    cleaned = clean(ir.from_proto(original), find_sdk("11.2"))
    assert [node.name for node in model.graph] == [node.name for node in cleaned.graph]
    assert_same_results(original, model)
