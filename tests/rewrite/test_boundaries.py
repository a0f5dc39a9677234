"""Identity nodes that steer TIDL's partition, checked against the double's own partition."""

import math

import onnx_ir as ir
import pytest

from edgekit.frontend.clean import clean
from edgekit.rewrite.boundaries import align_branches, shield_patterns
from edgekit.targets import find_sdk
from edgekit.tidl.offload.placement import place
from edgekit.tidl.offload.plan import plan_offload
from tests.support.rewrite_cases import SDKS, Sketch, assert_same_results


def placed(original, sdk):
    model = clean(ir.from_proto(original), sdk)
    return model, place(model, sdk)


def branches(g, depths):
    """Each branch visits the Arm once, after its own number of convolutions."""
    stem, ends = g.mixed(g.input(1, 3, 6, 6)), []
    for depth in depths:
        y = stem
        for _ in range(depth):
            y = g.mixed(y)
        ends.append(g.mixed(g.mixed(g.Sin(y))))
    return g.model(ends)


@pytest.mark.parametrize("release", SDKS)
@pytest.mark.parametrize("seed", range(3))
def test_aligning_branches_lowers_the_subgraph_count(release, seed):
    g, sdk = Sketch(seed), find_sdk(release)
    original = branches(g, g.rng.permutation([1, g.between(3, 4), g.between(6, 8)]))
    model, denied = placed(original, sdk)
    before = plan_offload(model, sdk, denied)

    align_branches(model, sdk, denied)
    after = plan_offload(model, sdk, denied)
    assert len(before.subgraphs) > len(after.subgraphs) == 2
    assert after.share == 1
    assert_same_results(original, model)


def test_a_single_branch_gets_no_extra_nodes():
    sdk = find_sdk("11.2")
    model, denied = placed(branches(Sketch(), [2]), sdk)
    names = [node.name for node in model.graph]
    align_branches(model, sdk, denied)
    assert [node.name for node in model.graph] == names


def gelu(g, x):
    return g.Mul(g.Mul(x, g.Add(g.Erf(g.Div(x, math.sqrt(2))), 1.0)), 0.5)


def layer_norm(g, x):
    centred = g.Sub(x, g.ReduceMean(x, axes=[-1]))
    return g.Div(centred, g.Sqrt(g.Add(g.ReduceMean(g.Pow(centred, 2.0), axes=[-1]), 1e-5)))


def shuffle(g, x):
    return g.Reshape(g.Transpose(g.Reshape(g.Sin(x), [1, 2, 2, 6, 6]), perm=[0, 2, 1, 3, 4]), [1, 4, 6, 6])


@pytest.mark.parametrize(("build", "link"), [(gelu, "Erf"), (layer_norm, "Pow"), (shuffle, "Transpose")])
def test_a_pattern_that_tidl_would_fuse_despite_the_deny_list_is_broken_up(build, link):
    g, sdk = Sketch(), find_sdk("11.2")
    original = g.model(g.mixed(build(g, g.mixed(g.input(1, 4, 6, 6)))))
    model = clean(ir.from_proto(original), sdk)
    denied = place(model, sdk, {node: "asked for" for node in model.graph if node.op_type == link})
    shield_patterns(model, sdk, denied)
    (node,) = (node for node in model.graph if node.op_type == link)
    (reader,) = node.outputs[0].consumers()
    assert reader.op_type == "Einsum"
    assert reader.name in denied
    assert len(plan_offload(model, sdk, denied).subgraphs) == 2
    assert_same_results(original, model)
