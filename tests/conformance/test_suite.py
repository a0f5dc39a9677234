"""The generator, the shrinking, and the command, here on the double of TI's tools."""

import json
import os
import sys

import onnx_ir as ir
import pytest
from click.testing import CliRunner

import edgekit
from edgekit.cli import cli
from edgekit.conformance.cases import generate, shrink
from edgekit.conformance.layers import LAYERS
from edgekit.graph.session import results
from edgekit.tidl.offload.operators import OPERATORS
from tests.support import ti_double

on_linux = pytest.mark.skipif(os.name == "nt", reason="TI's tools need Linux")


def test_the_generator_reaches_every_operator_of_the_table_in_each_width():
    cases = [generate(seed) for seed in range(16 * len(LAYERS))]
    assert {name for row in OPERATORS for name in row.names} <= {
        op for case in cases for op in case.operators
    }
    assert {(case.bits, bool(case.max_16bit)) for case in cases} == {(8, False), (8, True), (16, False)}


def test_a_seed_always_gives_the_same_graph():
    first, again, other = (ir.to_proto(generate(seed).model) for seed in (7, 7, 8))
    assert first == again != other


@pytest.mark.parametrize("seed", range(0, 40, 3))
def test_a_failure_is_reduced_to_the_node_that_causes_it(seed):
    case = generate(seed)
    culprit = case.operators[len(case.operators) // 2]
    least = shrink(case, lambda smaller: culprit in smaller.operators)
    assert least.operators == (culprit,)
    assert (least.bits, len(results(least.model, least.frames))) == (8, len(case.frames))


def conform(double, *flags):
    tools = ["--toolchain", str(double.tools), "--toolchain-python", str(double.python)]
    result = CliRunner().invoke(cli, ["conform", *tools, *flags, "--json"], catch_exceptions=False)
    return result.exit_code, json.loads(result.stdout)


@on_linux
def test_tools_that_do_as_predicted_agree(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code, result = conform(ti_double.install(tmp_path / "ti", sys.executable), "--count", "1")
    assert (code, result["agreed"], result["disagreements"]) == (0, 1, [])
    assert not (tmp_path / "conformance").exists()


@on_linux
def test_a_disagreement_is_kept_as_a_project_of_one_node(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code, result = conform(ti_double.install(tmp_path / "ti", sys.executable, fault="zeros"), "--count", "1")
    [found] = result["disagreements"]
    assert (code, found["code"], found["operators"]) == (1, "emulator-differs", ["Conv"])
    assert edgekit.compile(config=f"{found['folder']}/edgekit.toml", toolchain="none").ok


def test_it_needs_tools_and_a_count():
    with pytest.raises(edgekit.EnvironmentFault, match="not found"):
        edgekit.conform(toolchain="none")
    with pytest.raises(edgekit.InputError, match="`count` in the options is 0"):
        edgekit.conform(0)
