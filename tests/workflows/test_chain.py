"""Compile, verify, deploy and eval in a row, with the double of TI's runtime and a real SSH server."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

from edgekit.cli import cli
from tests.support import ti_double
from tests.support.ordinary_models import plain
from tests.support.small_models import build, random_frames, write_images


def edgekit(*arguments, code=0):
    result = CliRunner().invoke(cli, [*arguments, "--json"], catch_exceptions=False)
    assert result.exit_code == code, result.output
    return json.loads(result.stdout)


def write_ramp_case(size=32):
    """Each frame has a range of its own, so the mean of their maxima is far too low."""
    rng = np.random.default_rng(0)
    weights = {}
    for layer, shape in (("a", (32, 3, 3, 3)), ("b", (64, 32, 3, 3))):
        drawn = rng.uniform(-1, 1, (shape[0], 1 + 9 * shape[1])) / np.sqrt(9 * shape[1])
        weights[f"bias_{layer}"] = np.float32(drawn[:, 0])
        weights[f"kernel_{layer}"] = np.float32(drawn[:, 1:]).reshape(shape)
        weights[f"ones_{layer}"], weights[f"zeros_{layer}"] = np.ones(shape[0], "f"), np.zeros(shape[0], "f")
    text = f"""(float[1,3,{size},{size}] x) => (float[1,64,{size - 4},{size - 4}] y) {{
        p = Conv(x, kernel_a, bias_a)
        q = BatchNormalization(p, ones_a, zeros_a, zeros_a, ones_a)
        r = Relu(q)
        s = Conv(r, kernel_b, bias_b)
        t = BatchNormalization(s, ones_b, zeros_b, zeros_b, ones_b)
        y = Relu(t)
    }}"""
    onnx.save(build(text, 18, **weights), "net.onnx")
    np.save("frames.npy", np.linspace(0, 100, 30 * size**2, dtype="f").reshape(10, 1, 3, size, size))


@pytest.fixture
def project(board, tmp_path, monkeypatch):
    """Write an edgekit.toml with which the bare commands work, and return the compiler."""
    monkeypatch.chdir(tmp_path)

    def write(calib="frames.npy", method="static", more=""):
        tools = ti_double.install(tmp_path / "ti", str(board.python))
        on_board = ti_double.install(board.folder / "ti", str(board.python))
        Path("edgekit.toml").write_text(
            f"model = 'net.onnx'\ncalib = '{calib}'\nbundle = 'out'\n[eval]\ndata = '{calib}'\n{more}\n"
            f"[compile]\nmethod = '{method}'\ntoolchain = '{tools.tools}'\n"
            f"toolchain_python = '{tools.python}'\n{board.table(python=str(on_board.python))}"
        )
        return tools

    return write


def run_the_chain():
    assert edgekit("compile")["compiled"]
    verdict = edgekit("verify")
    assert (verdict["ok"], verdict["bits"], verdict["faults"]) == (True, 8, [])
    edgekit("deploy", "--board", "tda4vm")
    result = edgekit("eval")
    assert (result["ok"], result["on"]) == (True, "board")
    return result


def assert_predicted(on_board):
    for place in ("sim", "emulator"):
        result = edgekit("eval", "--on", place)
        assert (result["on"], result["outputs"]) == (place, on_board["outputs"])


@pytest.mark.parametrize("method", ["static", "tidl"])
def test_ten_frames_of_a_ramp_reach_the_board(project, method):
    write_ramp_case()
    tools = project(method=method)
    result = run_the_chain()
    assert len(list(Path("out/artifacts").glob("*.bin"))) == 2
    compiler = tools.sessions()[0]
    assert int(compiler["options"]["advanced_options:calibration_frames"]) == compiler["runs"]
    assert result["frames"] == 10
    if method == "static":
        assert 0 < result["mad"] <= 0.11
        assert_predicted(result)


def test_an_image_bundle_reaches_the_board(project):
    onnx.save(plain(17), "net.onnx")
    write_images(Path("images"), (8, 8, 3))
    project("images", more="[preprocess]\nmean = [124, 116, 104]\nstd = [58, 57, 59]")
    result = run_the_chain()
    assert (
        onnx.load("out/model/model.onnx").graph.input[0].type.tensor_type.elem_type == onnx.TensorProto.UINT8
    )
    assert result["outputs"][0]["sqnr_db"] > 25
    assert_predicted(result)


def test_an_uncompiled_bundle_runs_only_with_cpu(project):
    write_ramp_case()
    project()
    edgekit("compile", "--toolchain", "none")
    assert "--cpu" in str(edgekit("deploy", "--board", "tda4vm", code=1))
    edgekit("deploy", "--board", "tda4vm", "--cpu")
    result = edgekit("eval")
    assert (result["on"], result["outputs"]) == ("board-cpu", edgekit("eval", "--on", "sim")["outputs"])


def test_a_stale_bundle_on_the_board_is_refused(project):
    onnx.save(plain(17), "net.onnx")
    frames = random_frames(plain(17), 4)["x"]
    np.save("frames.npy", frames)
    project()
    edgekit("compile", "--max-16bit", "0")  # the double's onnxruntime cannot simulate 16 bits
    edgekit("deploy", "--board", "tda4vm")
    np.save("frames.npy", 5 * frames)
    edgekit("compile", "--max-16bit", "0")
    error = edgekit("eval", "--board", "tda4vm", code=1)["error"]
    assert "does not hold this bundle" in error["cause"]
    assert "edgekit deploy" in error["remedy"]
