"""What happens around the rules: checks, undoing, approximations and names."""

import math

import numpy as np
import onnx_ir as ir
import pytest

from edgekit.errors import InputError
from edgekit.rewrite import choose_rules, rewrite_warnings
from edgekit.rewrite.site import Rule
from edgekit.targets import find_sdk
from edgekit.tidl.offload.placement import obstacle
from tests.support.rewrite_cases import Sketch, assert_same_results, draw, frame, rewritten
from tests.support.small_models import run


def test_a_wrong_rule_is_undone_and_reported_and_the_next_still_applies():
    g = Sketch()
    original = g.model(g.GlobalMaxPool(g.Tanh(g.image())))
    wrong = Rule("planted", "", ("Tanh",), lambda site: site.editor.add("Sigmoid", site.x))
    model, done = rewritten(original, rules=[wrong, *choose_rules([], [])])
    assert [(step.rule, step.kept) for step in done] == [("planted", False), ("global-pool", True)]
    (warning,) = rewrite_warnings(done)
    assert "planted" in warning
    assert "undone" in warning
    assert_same_results(original, model)


def test_all_skips_every_rule():
    assert rewritten(draw("max-pool", 0, "11.2"), rules=choose_rules(["all"], []))[1] == []


def test_a_misspelt_rule_gets_a_suggestion():
    with pytest.raises(InputError) as caught:
        choose_rules(["maxpool"], [])
    assert "max-pool" in caught.value.remedy


def aligned_corners(g, x):
    return g.Resize(x, "", (1, 1, 2, 2), mode="linear", coordinate_transformation_mode="align_corners")


def gate(g, x):
    return g.Add(g.Erf(g.Div(x, math.sqrt(2))), 1.0)


@pytest.mark.parametrize(
    ("rule", "build"),
    [
        ("resize-mode", aligned_corners),
        ("resize-mode", lambda g, x: g.Resize(x, "", (1, 1, 8, 8), mode="linear")),
        ("resize-mode", lambda g, x: g.Resize(x, "", (1, 1, 2, 2), mode="cubic")),
        ("gelu", lambda g, x: g.Mul(g.Mul(x, gate(g, x)), 0.5)),
        ("gelu", lambda g, x: g.Mul(g.Mul(x, 0.5), gate(g, x))),
        ("gelu", lambda g, x: g.Mul(x, g.Mul(0.5, gate(g, x)))),
        ("gelu", lambda g, x: g.Mul(g.Mul(rows := g.Reshape(x, [1, 18, 7]), gate(g, rows)), 0.5)),
    ],
)
def test_an_approximation_happens_only_on_request_and_shows_its_error(rule, build):
    g = Sketch()
    original = g.model(build(g, g.input(1, 3, 6, 7)))
    assert_same_results(original, rewritten(original)[0])

    model, done = rewritten(original, rules=choose_rules([], [rule]))
    assert not any(obstacle(node, find_sdk("11.2")) for node in model.graph)
    (wanted,), (got,) = (run(m, frame(original)).values() for m in (original, ir.to_proto(model)))
    error = np.linalg.norm(got - wanted) / np.linalg.norm(wanted)
    assert (done[-1].rule, done[-1].kept, done[-1].change) == (rule, True, pytest.approx(error, rel=1e-2))
    assert 0 < error < (0.02 if rule == "gelu" else 0.5)
    assert f"{done[-1].change:.2%}" in next(rewrite_warnings(done))
