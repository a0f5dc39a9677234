"""`profile --board` over SSH, on stock onnxruntime 1.15.1 and on the double of TI's."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import edgekit
from edgekit.hosts.local import LocalHost
from edgekit.profiling import profile_model
from edgekit.profiling.machine import Machine, Setup
from edgekit.profiling.subjects import open_file
from edgekit.recipe import Preprocess
from tests.support import ti_double
from tests.support.old_runtimes import old_python
from tests.support.small_models import build, random_frames

MODEL = build("(float[1,4,8,8] x) => (float[1,4,8,8] y) { c = Conv(x, w)  y = Relu(c) }", 13, w=(4, 4, 1, 1))


@pytest.fixture(scope="module")
def bundle(tmp_path_factory, board_python):
    folder = tmp_path_factory.mktemp("compiled")
    onnx.save(MODEL, folder / "net.onnx")
    np.save(folder / "frames.npy", random_frames(MODEL, 2)["x"])
    tools = ti_double.install(folder / "ti", str(board_python))
    return edgekit.compile(
        folder / "net.onnx",
        folder / "frames.npy",
        folder / "out",
        toolchain=tools.tools,
        toolchain_python=tools.python,
    ).bundle


@pytest.fixture
def on_board(profile, board):
    def run(*arguments, fault=None):
        double = ti_double.install(board.folder / "ti", str(board.python), fault=fault)
        Path("edgekit.toml").write_text(board.table(python=str(double.python)))
        outcome = profile(*arguments, "--board", "tda4vm")
        assert not list(board.bundles.glob("*"))
        return outcome

    return run


def test_a_bundle_is_split_and_a_file_runs_on_the_arm(on_board, bundle):
    onnx.save(MODEL, "side.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    status, result = on_board(bundle, "side.onnx", "--html", "page.html")
    chip, arm = result["models"]
    assert (status, chip["on"], chip["provider"], arm["on"]) == (
        0,
        "board",
        "TIDLExecutionProvider",
        "board-cpu",
    )
    assert sum(chip["latency"]["split"].values()) == pytest.approx(chip["latency"]["median_ms"])
    assert (arm["latency"]["split"], len(arm["runs_ms"])) == (None, 3)
    assert "Conv" in " ".join(total["op"] for total in arm["operators"])
    assert "Accelerator: " in Path("page.html").read_text(encoding="utf-8")


def test_cpu_runs_the_simulation_and_the_sweep_runs_there(on_board, bundle):
    status, result = on_board(bundle, "--cpu", "--gemm", "--sizes", "8", "--types", "float32,float8e4m3fn")
    assert result["models"][0]["measured_on"] == "the Arm cores of tda4vm, running the simulation"
    assert (status, [one["status"] for one in result["gemm"]]) == (0, ["native", "unsupported"])


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("zeros", "all zeros"), ("vx_error", "logged an error"), ("cpu_fallback", "fell back")],
)
def test_a_faulty_board_gives_no_latency(on_board, bundle, fault, cause):
    status, result = on_board(bundle, "--csv", "out.csv", fault=fault)
    assert (status, cause in result["error"]["cause"], Path("out.csv").exists()) == (1, True, False)


@pytest.mark.parametrize("release", ["1.7", "1.14"])
def test_older_runtimes_bind_and_profile(profile, release):
    machine = Machine(LocalHost(), str(old_python(release)), 300)
    subject = open_file("net", Path("net.onnx"), None, {}, Preprocess())
    found = profile_model(machine, subject, Setup("CPUExecutionProvider", {"a": "1"}, "all", 1, ()), 3, 1)
    assert {(node.name, node.op, node.calls) for node in found.nodes} == {
        ("square", "MatMul", 1),
        ("bend", "Tanh", 1),
    }
