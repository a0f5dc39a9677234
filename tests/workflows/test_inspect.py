"""`edgekit inspect` as a user meets it, and that `compile` follows the same plan."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

import edgekit
from edgekit.cli import cli
from edgekit.frontend.clean import clean
from edgekit.frontend.onnx_file import fix_shapes, load_model
from edgekit.graph.nodes import name_of
from edgekit.targets import find_sdk
from edgekit.tidl.offload.plan import entering, leaving, plan_offload
from tests.support.rewrite_cases import Sketch
from tests.support.small_models import build, random_frames

SHARED = Path(__file__).parents[3] / "shared"
needs_real_models = pytest.mark.skipif(not SHARED.is_dir(), reason="the real models are not here")
INSPECT = ("inspect", "net.onnx")
COMPILE = ("compile", "net.onnx", "--calib", "frames.npy", "-o", "out", "--toolchain", "none")
both_commands = pytest.mark.parametrize("command", [INSPECT, COMPILE], ids=["inspect", "compile"])


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def invoke(*arguments):
    return CliRunner().invoke(cli, arguments, catch_exceptions=False)


def report(*arguments):
    return json.loads(invoke(*arguments, "--json").stdout)


def words(text):
    return " ".join(text.split())


def save(model):
    onnx.save(model, "net.onnx")
    np.save("frames.npy", random_frames(model, 4)["x"])


def between_convs(middle):
    g = Sketch()
    save(g.model(g.mixed(middle(g, g.mixed(g.input(1, 4, 8, 8))))))


def large_pool(g, x):
    return g.MaxPool(x, kernel_shape=[5, 5], pads=[2] * 4)


def stride_three(g, x):
    return g.ConvTranspose(x, g.weights(4, 4, 3, 3), strides=[3, 3])


def test_json_shows_the_plan_before_and_after_the_rewrites():
    between_convs(large_pool)
    result = report(*INSPECT)
    before, after = result["before"], result["after"]
    assert (before["subgraphs"], after["subgraphs"], after["cpu_nodes"]) == (2, 1, [])
    (node,) = before["cpu_nodes"]
    assert (node["name"], node["op"]) == ("MaxPool1", "MaxPool")
    assert "kernel_shape = [5, 5]" in node["reason"]
    tensor = 4 * 8 * 8 * 4
    assert (before["crossing_bytes"], after["crossing_bytes"]) == (4 * tensor, 2 * tensor)
    assert [step["rule"] for step in result["rewrites"]] == ["max-pool"]
    assert report(*INSPECT, "--skip-rewrite", "max-pool")["after"] == before


def test_one_unsupported_node_between_convolutions_is_named_as_the_cause_of_the_split():
    between_convs(lambda g, x: g.Sin(x))
    after = report(*INSPECT)["after"]
    assert after["subgraphs"] == 2
    assert after["cpu_nodes"] == [{"name": "Sin1", "op": "Sin", "reason": "TIDL has no Sin", "declined": []}]
    assert all(text in invoke(*INSPECT).stdout for text in ("2 subgraph", "Sin1", "TIDL has no Sin"))


def test_a_rejected_stride_is_named_with_the_allowed_values():
    between_convs(stride_three)
    (node,) = report(*INSPECT)["after"]["cpu_nodes"]
    assert (node["name"], node["reason"]) == ("ConvTranspose1", "strides = [3, 3]; allowed: strides [2, 2]")


def test_compile_names_a_rejected_stride_before_it_calibrates(monkeypatch):
    def interrupt(*arguments, **options):
        raise KeyboardInterrupt

    between_convs(stride_three)
    monkeypatch.setattr("edgekit.compiler.stages.quantize", interrupt)
    said = words(invoke(*COMPILE).stderr)
    assert "ConvTranspose1" in said
    assert "strides = [3, 3]; allowed: strides [2, 2]" in said


@both_commands
def test_a_share_below_the_minimum_fails(command):
    between_convs(stride_three)
    share = (64 + 576) / (64 + 576 + 64 * 9)
    assert report(*INSPECT)["after"]["mac_share"] == pytest.approx(share)
    failed = invoke(*command, "--min-offload", str(share + 0.01))
    assert failed.exit_code == 1
    assert "below the minimum" in words(failed.output)
    assert not Path("out").exists()
    assert invoke(*command, "--min-offload", str(share - 0.01)).exit_code == 0


@both_commands
@pytest.mark.parametrize(
    "flag",
    [
        ("--min-offload", "90"),
        ("--min-offload", "nan"),
        ("--keep-on-arm", "MaxPol"),
        ("--skip-rewrite", "pool"),
        ("--approximate", "max-pool"),
        ("--sdk", "7"),
    ],
)
def test_a_bad_flag_is_bad_input(command, flag):
    between_convs(large_pool)
    assert invoke(*command, *flag).exit_code == 2


@pytest.mark.parametrize("name", ["MaxPool", "MaxPool1"])
def test_a_kept_node_or_operator_stays_on_the_arm_and_is_not_rewritten(name):
    between_convs(large_pool)
    result = report(*INSPECT, "--keep-on-arm", name)
    assert [node["name"] for node in result["after"]["cpu_nodes"]] == ["MaxPool1"]
    assert result["rewrites"] == []


def test_a_kept_convolution_says_why_it_is_on_the_arm():
    between_convs(large_pool)
    (node,) = report(*INSPECT, "--keep-on-arm", "Conv2")["after"]["cpu_nodes"]
    assert (node["name"], node["reason"]) == ("Conv2", "kept there by --keep-on-arm")


@pytest.mark.parametrize("method", ["static", "tidl"])
@pytest.mark.parametrize("sdk", ["8.6", "11.2"])
def test_after_is_the_plan_of_compile(method, sdk):
    g = Sketch()
    stem = large_pool(g, g.mixed(g.input(1, 4, 8, 8)))
    save(g.model([g.mixed(g.Sin(stem)), g.mixed(g.Cos(g.mixed(g.mixed(g.mixed(stem)))))]))
    planned = report(*INSPECT, "--sdk", sdk)["after"]
    built = report(*COMPILE, "--sdk", sdk, "--method", method)["offload"]
    for plan in (planned, built):
        del plan["offloaded_nodes"]  # the quantizer adds Clips, and copies to match
        plan["cpu_nodes"] = [node for node in plan["cpu_nodes"] if node["op"] != "Einsum"]
        for split in plan["splits"]:
            split["nodes"] = [name for name in split["nodes"] if "Einsum" not in name]
    assert planned == built


def test_each_split_has_its_cause_and_its_cost():
    g = Sketch()
    first = g.mixed(g.input(1, 4, 8, 8))
    small = g.MaxPool(g.Add(g.mixed(g.Sin(first)), first), kernel_shape=[2, 2], strides=[2, 2])
    save(g.model(g.mixed(g.Cos(small))))
    sine, cosine = report(*INSPECT)["after"]["splits"]
    # Two tensors of 256 floats enter the second subgraph, and one of them has left the first.
    assert (sine["cause"], sine["bytes"]) == ("Sin Sin1: TIDL has no Sin", 3 * 256 * 4)
    assert (cosine["nodes"], cosine["bytes"]) == (["Cos5"], 2 * 64 * 4)
    assert "2 split(s) copy 3,584 bytes" in invoke(*INSPECT).stdout.splitlines()[-1]


def test_a_free_batch_is_pinned_and_any_other_free_size_is_asked_for():
    text = "(float[N,3,{},32] x) => (float[N,4,?,32] y) {{ y = Conv(x, w) }}"
    save(build(text.format(32), w=(4, 3, 1, 1)))
    assert any("batch" in note for note in report(*INSPECT)["notes"])
    save(build(text.format("H"), w=(4, 3, 1, 1)))
    asked = invoke(*INSPECT)
    assert asked.exit_code == 2
    assert "--shape" in asked.stderr
    assert invoke(*INSPECT, "--shape", "x=1,3,16,32").exit_code == 0


@both_commands
def test_initializers_listed_as_inputs_are_weights_also_in_a_branch(command):
    text = """(float[1,3,4,4] x, float[3,3,1,1] w, float[1] k) => (float[1,3,4,4] y) {
        c = Conv(x, w)
        top = ReduceMax <keepdims = 0> (c)
        test = Greater(top, k)
        y = If (test) <
            then_branch = a () => (float[1,3,4,4] p) <float[1] inner = {2.0}> { p = Mul(c, inner) },
            else_branch = b () => (float[1,3,4,4] q) { q = Add(c, k) }>
    }"""
    save(build(text, w=(3, 3, 1, 1), k=(1,)))
    result = report(*command)
    assert result.get("after", result.get("offload"))["mac_share"] == 1


def test_shape_arithmetic_before_a_reshape_is_folded():
    text = """(float[N,4,8,8] x) => (float[N,2,16,8] y) {
        c = Conv(x, w)
        sizes = Shape(c)
        batch = Gather(sizes, first)
        target = Concat <axis = 0> (batch, rest)
        folded = Reshape(c, target)
        y = Conv(folded, v)
    }"""
    save(build(text, w=(4, 4, 1, 1), v=(2, 2, 1, 1), first=np.int64([0]), rest=np.int64([2, -1, 8])))
    after = report(*INSPECT)["after"]
    assert (after["subgraphs"], after["cpu_nodes"]) == (1, [])


@both_commands
def test_a_reshape_that_cannot_be_resolved_fails_with_the_tensors_name(command):
    text = """(float[1,4,8,8] x) => (float[1,2,?,?] y) {
        c = Conv(x, w)
        flat = Flatten(c)
        index = ArgMax <axis = 1, keepdims = 0> (flat)
        width = Clip(index, eight, eight)
        target = Concat <axis = 0> (rest, width)
        folded = Reshape(c, target)
        y = Conv(folded, v)
    }"""
    save(build(text, w=(4, 4, 1, 1), v=(2, 2, 1, 1), eight=np.int64(8), rest=np.int64([1, 2, -1])))
    failed = invoke(*command)
    assert failed.exit_code == 2
    assert "'folded'" in failed.stderr


def test_sizes_that_depend_on_the_data_are_fine_in_a_tail():
    text = """(float[1,4,8,8] x) => (float[?] y) {
        c = Conv(x, w)
        found = NonZero(c)
        flat = Reshape(found, any)
        y = Cast <to = 1> (flat)
    }"""
    save(build(text, w=(4, 4, 1, 1), any=np.int64([-1])))
    after = report(*INSPECT)["after"]
    assert [node["op"] for node in after["cpu_nodes"]] == ["NonZero", "Reshape", "Cast"]


@needs_real_models
def test_the_plan_before_rewrites_is_the_partition_that_tis_compiler_made_of_alike():
    folder, sdk = SHARED / "artifacts" / "alike-16bit", find_sdk("8.6")
    numbers = map(int, (folder / "artifacts/allowedNode.txt").read_text().split())
    real = [[next(numbers) for _ in range(next(numbers))] for _ in range(next(numbers))]
    facts = dict(line.split("=") for line in (folder / "artifacts/onnxrtMetaData.txt").read_text().split())

    model = load_model(folder / "model.onnx")
    fix_shapes(model, {})
    model = clean(model, sdk)
    plan, graph = plan_offload(model, sdk, {}), list(model.graph)
    before = edgekit.inspect(folder / "model.onnx", sdk=sdk.name, skip_rewrite=["all"]).before
    assert (before.subgraphs, before.mac_share) == (len(plan.subgraphs), plan.share)
    assert {node.name: node.reason for node in before.cpu_nodes} == plan.denied
    assert len(graph) == int(facts["numGraphNodes"])
    assert [[graph.index(node) for node in nodes] for nodes in plan.subgraphs] == real
    for number, nodes in enumerate(plan.subgraphs):
        assert ",".join(map(name_of, entering(nodes))) == facts[f"{number}:inDataNames"]
        assert ",".join(map(name_of, leaving(nodes))) == facts[f"{number}:outDataNames"]


@needs_real_models
@pytest.mark.parametrize(("name", "most"), [("ultraface", 1), ("yolox_nano", 1), ("twinlitenet", 3)])
def test_real_models_make_few_subgraphs_with_every_convolution_and_max_pool(name, most):
    result = edgekit.inspect(SHARED / "zoo" / "models" / f"{name}.onnx")
    assert 1 <= result.after.subgraphs <= most
    assert not {"Conv", "ConvTranspose", "MaxPool"} & {node.op for node in result.after.cpu_nodes}
    assert all(step.kept for step in result.rewrites)
