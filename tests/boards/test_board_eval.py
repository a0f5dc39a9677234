"""`eval` on a board over SSH, whose runtime and DSP logger each test scripts."""

import json

import numpy as np
import pytest
from click.testing import CliRunner

import edgekit
from edgekit.boards import connect_board
from edgekit.boards.sdk import BoardFacts, read_facts
from edgekit.cli import cli
from edgekit.runners import LatencySplit, median_split
from tests.support.links import alive
from tests.support.tidl_files import SHAPE, write_bundle

# A run takes 10 ms or more, of which it books 4 to the accelerator and 3 to copies.
RUNTIME = """
import os, sys, time, types
here = {folder!r}
SessionOptions, GraphOptimizationLevel = types.SimpleNamespace, types.SimpleNamespace(ORT_DISABLE_ALL=0)
get_available_providers = lambda: ["TIDLExecutionProvider"]
def note(name, text):
    with open(os.path.join(here, name), "a") as file:
        print(text, file=file)
class InferenceSession:
    def __init__(self, *arguments, **options): note("pids", os.getpid())
    def __del__(self): note("closed", "")
    def get_providers(self): return get_available_providers()
    def get_outputs(self): return [types.SimpleNamespace(name="y")]
    def get_TI_benchmark_data(self):
        at = dict(copy_in_start=0, copy_in_end=1, proc_start=1, proc_end=5, copy_out_start=5, copy_out_end=7)
        return {{"ts:subgraph_a_" + edge: ms * 10**6 for edge, ms in at.items()}}
    def run(self, names, feed):
        y = feed["x"]
        time.sleep(0.01)
        {fault}
        return [y]
"""
# Like TI's, it starts with the whole log since boot, and never ends.
LOGGER = "#!/bin/sh\necho $$ >> {0}/pids\nexec tail -s 0.01 -n +1 -f {0}/dsp\n"
DSP_ERROR = "[C7x_1 ] 12.3 s: VX_ZONE_ERROR:[tivxAlgiVisionAllocMem:184] Failed to Allocate memory record 5"


@pytest.fixture
def evaluate(board, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("edgekit.hosts.ssh.GRACE_TENTHS", 10)
    bundle, python = write_bundle(tmp_path / "bundle", compiled=True), board.folder / "python"
    python.write_text(f'#!/bin/sh\nPYTHONPATH={board.folder} exec {board.python} -B "$@"\n')
    python.chmod(0o755)
    (tmp_path / "edgekit.toml").write_text(board.table(python=python))
    edgekit.deploy(bundle, name="front")

    def run(*flags, fault="pass"):
        (board.folder / "onnxruntime.py").write_text(RUNTIME.format(folder=str(board.folder), fault=fault))
        done = CliRunner().invoke(cli, ["eval", str(bundle), "--json", *flags])
        return done.exit_code, json.loads(done.stdout)

    return run


@pytest.fixture
def _logger(board):
    """It holds an error of an earlier run."""
    (board.folder / "dsp").write_text(DSP_ERROR + "\n")
    (board.folder / "dsp").chmod(0o666)
    (board.folder / "remote_log").write_text(LOGGER.format(board.folder))
    (board.folder / "remote_log").chmod(0o755)


def survivors(board):
    return [pid for pid in (board.folder / "pids").read_text().split() if alive(pid)]


def test_latency_is_split_and_gated(evaluate):
    status, result = evaluate("--max-latency", "60000")
    latency, split = result["latency"], result["latency"]["split"]
    assert (status, result["mad"], split["accelerator_ms"], split["copies_ms"]) == (0, 0, 4, 3)
    assert split["arm_ms"] == pytest.approx(latency["median_ms"] - 7)
    status, result = evaluate("--max-latency", "9")
    assert (status, "above the limit of 9 ms" in result["failures"][0]) == (1, True)


def test_a_latency_limit_never_passes_unmeasured(tmp_path):
    bundle = write_bundle(tmp_path / "bundle")
    with pytest.raises(edgekit.InputError, match="needs a board"):
        edgekit.eval(bundle, max_latency=5)
    (tmp_path / "e.toml").write_text("[eval]\nmax_latency = 5\n")
    assert "5 ms cannot be checked" in edgekit.eval(bundle, config=tmp_path / "e.toml").failures[0]


def test_frames_are_streamed_and_never_stored(evaluate, board, tmp_path):
    np.save(tmp_path / "frames.npy", np.random.default_rng(0).normal(size=(20, *SHAPE)).astype(np.float32))
    before = set(board.bundles.rglob("*"))
    status, result = evaluate("--data", "frames.npy")
    assert (status, result["frames"], result["mad"], set(board.bundles.rglob("*"))) == (0, 20, 0, before)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("print('VX_ZONE_ERROR:[vxVerifyGraph:2109] Graph verify failed'); y = 0 * y", "Graph verify failed"),
        ("print('Config file size (37272) does not match size of sTIDL_IOBufDesc_t (37256)')", "another SDK"),
        ("y = y.repeat(2, 0)", "came back as [2, "),
    ],
)
def test_a_run_that_ends_normally_can_fail_with_no_latency(evaluate, fault, cause):
    status, result = evaluate(fault=fault)
    assert (status, result.get("latency")) == (1, None)
    assert cause in result["error"]["cause"]


def test_axes_of_size_one_are_reshaped(evaluate):
    status, result = evaluate(fault="y = y[:, None, None]")
    assert (status, result["mad"]) == (0, 0)


@pytest.mark.usefixtures("_logger")
def test_only_this_runs_part_of_the_dsp_log_counts(evaluate, board):
    assert evaluate()[0] == 0
    status, result = evaluate(
        fault="note('dsp', 'Network version - 0x20240401, Expected version - 0x20251208')"
    )
    assert (status, "another SDK" in result["error"]["cause"], survivors(board)) == (1, True, [])


@pytest.mark.usefixtures("_logger")
def test_the_dsp_log_explains_a_hang(evaluate, board):
    status, result = evaluate("--timeout", "2.5", fault=f"note('dsp', {DSP_ERROR!r}); time.sleep(100)")
    assert (status, "ran out of memory" in result["error"]["cause"], survivors(board)) == (1, True, [])


def test_a_silent_run_times_out_and_closes_its_session(evaluate, board):
    status, result = evaluate("--timeout", "1.5", fault="time.sleep(100)")
    assert (status, "power supply" in result["error"]["remedy"]) == (3, True)
    assert (survivors(board), (board.folder / "closed").exists()) == ([], True)


def test_a_board_flashed_since_the_deploy_is_refused(evaluate, board):
    board.pose_as(sdk="10_01_00")
    status, result = evaluate()
    assert (status, "runs SDK 10.1" in result["error"]["cause"]) == (1, True)


@pytest.mark.parametrize("board", ["openssh"], indirect=True)
def test_the_model_runs_through_sudo(evaluate, board, tmp_path, monkeypatch):
    board.install_sudo("temppwd")
    monkeypatch.setenv("EDGEKIT_SSH_PASSWORD", "temppwd")
    with (tmp_path / "edgekit.toml").open("a") as config:
        config.write("sudo = true\n")
    edgekit.deploy("bundle")
    assert not (board.folder / "sudo calls").exists()  # the login can write there itself
    assert evaluate(fault="assert os.environ['SUDO_USER']")[0] == 0


@pytest.mark.parametrize(
    ("script", "sdk", "tag"),
    [
        ("export EDGEAI_VERSION=9.1\nexport EDGEAI_SDK_VERSION=09_01_00\n", "9.1", "09_01_00"),
        ('# export EDGEAI_SDK_VERSION=09_00_00\n  EDGEAI_VERSION="8.6"', "8.6", None),
        ("export EDGEAI_SDK_VERSION=$OTHER\n", None, None),
    ],
)
def test_facts_come_from_the_device_tree_and_the_start_up_script(board, script, sdk, tag):
    (board.folder / "compatible").write_text("beagle,j721e-beagleboneai64\0ti,j721e\0")
    (board.folder / "init_script.sh").write_text(script)
    with connect_board(board.settings(), accept_host_key=False) as host:
        assert read_facts(host) == BoardFacts("j721e", sdk, tag)


def test_a_split_sums_subgraphs_and_distrusts_impossible_stamps():
    stamps = {"ts:run_start": 0, "ddr:read_end": 2**64 - 1}
    for name, scale in (("a_proc", 1), ("b", 2)):
        for stage, ms in (("copy_in", 1), ("proc", 5), ("copy_out", 2)):
            key = f"ts:subgraph_{name}_{stage}"
            stamps |= {f"{key}_start": 10**15, f"{key}_end": 10**15 + scale * ms * 10**6}
    assert LatencySplit.of_run(0.03, stamps) == LatencySplit(15, 9, 6)
    assert LatencySplit.of_run(0.02, stamps) is None
    assert LatencySplit.of_run(0.03, stamps | {"ts:subgraph_b_copy_in_end": 0}) is None
    assert LatencySplit.of_run(0.03, {}) is None


@pytest.mark.parametrize("runs", [1, 4, 7])
def test_the_median_split_adds_up_to_the_median(runs):
    parts = np.random.default_rng(runs).random((runs, 3))
    splits = [LatencySplit(*row) for row in parts]
    assert median_split(splits).total_ms == pytest.approx(np.median(parts.sum(axis=1)))
    assert median_split([*splits, None]) is None
