"""After a compile, each way in which the double of TI's tools strays is blamed on the right layer."""

import glob
import json
import os
import re
import shlex
import sys
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

from edgekit.cli import cli
from tests.support import ti_double
from tests.support.small_models import build, random_frames

pytestmark = pytest.mark.skipif(os.name == "nt", reason="TI's tools need Linux")

CHAIN = """(float[1,3,8,8] x) => (float[1,4,2,2] y) {
    a = Conv(x, wa, ba)
    first = Relu(a)
    b = Conv(first, wb)
    second = Relu(b)
    pooled = MaxPool<kernel_shape=[2,2], strides=[2,2]>(second)
    y = Conv(pooled, wc)
}"""
GATED = CHAIN.replace("Relu(a)", "Sigmoid(a)")
UNSEEN = "9.2"  # a release whose tables are not known to the last step
SPLIT = CHAIN.replace("b = Conv(first,", "waved = Sin(first)\n b = Conv(waved,")


@pytest.fixture
def compile_with(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def compile_with(text, *flags, code=0, sdk="11.2", **deviations):
        model = build(text, wa=(4, 3, 3, 3), ba=(4,), wb=(4, 4, 3, 3), wc=(4, 4, 1, 1))
        onnx.save(model, "net.onnx")
        np.save("frames.npy", random_frames(model, 14)["x"])
        double = ti_double.install(tmp_path / "ti", sys.executable, sdk, **deviations)
        Path("edgekit.toml").write_text(
            f"model = 'net.onnx'\ncalib = 'frames.npy'\nbundle = 'out'\n[compile]\nsdk = '{sdk}'\n"
            f"toolchain = '{double.tools}'\ntoolchain_python = '{double.python}'"
        )
        return edgekit("compile", *flags, code=code)

    return compile_with


def edgekit(*arguments, code=0):
    result = CliRunner().invoke(cli, [*arguments, "--json"], catch_exceptions=False)
    assert result.exit_code == code, result.output
    return json.loads(result.stdout) | {"shown": result.stderr}


def statuses(result):
    return {check["name"]: check["status"] for check in result["checks"]}


def blamed(result):
    return {check["code"]: check["layer"] for check in result["checks"] if check["code"]}


def message(result, name):
    return next(check["message"] for check in result["checks"] if check["name"] == name)


@pytest.mark.parametrize("name", ["Jo's $net; 1", "-net"])
def test_the_printed_commands_work_whatever_the_bundle_is_called(compile_with, name):
    shown = compile_with(CHAIN, f"--output={name}", floors=["second"], code=1)["shown"]
    assert not [line for line in shown.splitlines() if line.endswith(" ")]
    measure, accept = (shlex.split(command) for command in re.findall("`edgekit (.*?)`", shown)[-2:])
    assert edgekit(*measure)["on"] == "emulator"
    deploy = shlex.split(edgekit(*accept)["shown"].partition("Next: edgekit ")[2])
    assert deploy[0] == "deploy"
    assert edgekit("verify", deploy[1])["path"] == name


def test_a_cast_of_class_numbers_to_float_is_planned_where_it_runs(compile_with):
    text = CHAIN.replace("[1,4,2,2]", "[1,1,2,2]").replace(
        "y = Conv(pooled, wc)", "c = Conv(pooled, wc) m = ArgMax<axis=1>(c) y = Cast<to=1>(m)"
    )
    assert [node["op"] for node in compile_with(text)["offload"]["cpu_nodes"]] == ["Cast"]


def test_a_mismatch_waits_beside_the_last_good_bundle_until_it_is_accepted(compile_with):
    good = compile_with(CHAIN)
    assert statuses(good) == dict.fromkeys(("offload", "parameters", "emulator"), "confirmed")
    assert (good["ok"], good["bug_report"], list(statuses(good).values())) == (True, None, ["confirmed"] * 3)
    assert "confirm every prediction" in good["shown"]
    assert "no failed check" in edgekit("accept", code=2)["error"]["cause"]
    before = Path("out/manifest.json").read_bytes()

    bad = compile_with(CHAIN, floors=["second"], code=1)
    assert (bad["ok"], bad["bundle"], blamed(bad)) == (
        False,
        "out.unconfirmed",
        {"emulator-differs": "second"},
    )
    assert "later layer" not in message(bad, "emulator")
    assert "edgekit accept out.unconfirmed" in bad["shown"]
    assert Path("out/manifest.json").read_bytes() == before
    assert any("out.unconfirmed" in note for note in edgekit("verify")["notes"])
    assert edgekit("verify", "out.unconfirmed", code=1)["faults"] == bad["faults"]
    assert "'second'" in edgekit("deploy", "out.unconfirmed", "--board", "tda4vm", code=1)["error"]["cause"]
    assert "'second'" in str(edgekit("eval", "out.unconfirmed", "--on", "emulator")["warnings"])

    with zipfile.ZipFile(bad["bug_report"]) as archive:
        report, names = json.loads(archive.read("report.json")), archive.namelist()
        assert archive.read("logs/subgraph_0_tidl_net.bin_paramDebug.csv").split(b"\n")[1].count(b",") == 2
    assert {Path(name).suffix for name in names} == {".txt", ".json", ".log", ".csv"}
    assert report["manifest"]["options"]["tensor_bits"] == "8"
    users = {layer["tensor"]: layer["user_tensor"] for layer in report["layers"]}
    assert {users[row["tensor"]] for row in report["layer_differences"] if row["differing"]} == {"second"}

    assert edgekit("accept")["accepted"] == bad["faults"]
    assert not Path("out.unconfirmed").exists()
    assert any("in spite of emulator-differs" in note for note in edgekit("verify")["notes"])


def test_a_moved_weight_is_blamed_by_both_checks_and_a_good_compile_supersedes_it(compile_with):
    Path("out.unconfirmed").mkdir()
    Path("out.unconfirmed/mine.txt").write_text("keep")
    result = compile_with(CHAIN, moved_weights=["first"], code=1)
    assert blamed(result) == {"parameters-changed": "first", "emulator-differs": "first"}
    assert edgekit("verify", code=1)["path"] == result["bundle"] == "out.unconfirmed1"

    result = compile_with(CHAIN, parameter_log=False)
    assert statuses(result)["parameters"] == "unchecked"
    assert "1 prediction(s) could not be checked" in result["shown"]
    assert any(note.startswith("Not checked") for note in edgekit("verify")["notes"])
    assert sorted(glob.glob("out*")) == ["out", "out.unconfirmed"]
    assert Path("out.unconfirmed/mine.txt").read_text() == "keep"


def test_another_partition_is_shown_and_held_to_the_minimum(compile_with):
    result = compile_with(CHAIN, "--min-offload", "0.9", refused=["Conv"], code=1)
    assert {"offload-differs", "offload-too-low"} <= blamed(result).keys()
    on_arm = result["offload"]["cpu_nodes"]
    convolutions = [node["name"] for node in on_arm if node["op"] == "Conv"]
    assert (len(convolutions), result["offload"]["mac_share"]) == (3, 0)
    assert all(name in message(result, "offload") for name in convolutions)
    taken = result["offload"]["offloaded_nodes"]
    assert f"{taken} of {taken + len(on_arm)} nodes" in message(result, "offload")


def test_a_table_of_the_release_that_was_seen_must_be_exact(compile_with):
    assert blamed(compile_with(GATED, code=1, offsets={"first": 1})) == {"emulator-differs": "first"}


def test_tools_that_list_no_layers_cannot_be_given_ranges(compile_with):
    assert "did not list its layers" in compile_with(CHAIN, code=1, lists_layers=False)["error"]["cause"]


def test_a_step_in_a_table_may_grow_further_on(compile_with):
    result = compile_with(GATED, sdk=UNSEEN, offsets={"first": 1})
    assert statuses(result)["emulator"] == "confirmed"
    assert "Layer by layer" in message(result, "emulator")
    assert json.loads(Path("out/manifest.json").read_text())["tolerances"]["first"] == 1


@pytest.mark.parametrize(
    ("deviations", "layer"), [({"offsets": {"first": 2}}, "first"), ({"offsets": {"first": 1, "y": 1}}, "y")]
)
def test_a_tolerance_covers_only_its_own_steps_and_layer(compile_with, deviations, layer):
    assert blamed(compile_with(GATED, code=1, sdk=UNSEEN, **deviations)) == {"emulator-differs": layer}


def test_without_traces_an_exact_model_fails_and_an_approximate_one_is_unchecked(compile_with):
    exact = compile_with(CHAIN, floors=["second"], untraced=["*"], code=1)
    assert blamed(exact) == {"emulator-differs": None}
    assert "no layer traces" in message(exact, "emulator")
    loose = compile_with(GATED, sdk=UNSEEN, offsets={"first": 1}, untraced=["*"])
    assert statuses(loose)["emulator"] == "unchecked"


def test_traces_of_two_subgraphs_are_found_in_tmp_and_removed(compile_with):
    result = compile_with(SPLIT, offsets={"second": 3}, fixed_trace_base=True, code=1)
    assert blamed(result) == {"emulator-differs": "second"}
    assert not glob.glob("/tmp/tidl_trace_subgraph_1_*x00004_float.bin")


def test_an_old_release_is_traced_and_a_gap_in_the_traces_is_admitted(compile_with):
    result = compile_with(CHAIN, sdk="8.6", floors=["first"], untraced=["first"], code=1)
    assert blamed(result) == {"emulator-differs": "second"}
    assert "'first' left no trace" in message(result, "emulator")


def test_a_gross_difference_fails_where_subgraphs_overwrite_their_traces(compile_with):
    result = compile_with(SPLIT, sdk="8.6", offsets={"second": 100}, code=1)
    assert blamed(result) == {"emulator-differs": None}


def test_a_conversion_is_traced_when_its_reader_is_known_only_by_a_reshape(compile_with):
    text = """(float[1,3,8,8] x) => (float[1,4,6,6] y) <int64[8] pads = {0,0,1,1,0,0,1,1}> {
        waved = Sin(x)
        padded = Pad(waved, pads)
        pooled = MaxPool<kernel_shape=[3,3]>(padded)
        y = Conv(pooled, wa, ba)
    }"""
    result = compile_with(text, offsets={"waved@1": 1}, untraced=["padded/inner"])
    assert "Layer by layer" in message(result, "emulator")


def test_layers_in_16_bits_are_confirmed(compile_with):
    result = compile_with(CHAIN, "--layer-16bit", "first")
    assert result["quantization"]["wide_layers"] > 0
    assert set(statuses(result).values()) == {"confirmed"}


def test_a_failing_emulator_does_not_cost_the_compile(compile_with):
    result = compile_with(CHAIN, fault="vx_error", code=1)
    assert blamed(result) == {"emulator-failed": None}
    assert list(Path(result["bundle"]).glob("artifacts/*.bin"))
