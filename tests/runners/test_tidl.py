"""The compiler, the emulator and the accelerator, against the double of TI's runtime."""

import re
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest

import edgekit
from edgekit.bundle import LOGS, MODEL, SIM, Bundle
from edgekit.bundle.atomic import hash_files
from edgekit.runners.tidl import on_board, on_emulator
from edgekit.targets import find_sdk
from edgekit.tensors import PixelAdapter
from edgekit.toolchain import compiling, find_toolchain
from tests.support import ti_double

SDK = find_sdk("11.2")
OPTIONS = {"accuracy_level": "0", "advanced_options:calibration_iterations": "1"}
PIXELS = np.random.default_rng(0).integers(0, 256, (3, 1, 3, 8, 8), np.uint8)
ADAPTER = PixelAdapter((0.0,), (255.0,), 1)
FRAMES = [{"x": pixels / np.float32(255)} for pixels in PIXELS]
SUM_OF_CHANNELS = """<ir_version: 8, opset_import: ["": 13]>
    g (uint8[1,3,8,8] x) => (float[1,1,8,8] y) <float[1,3,1,1] w = {0.375, 0.375, 0.375}> {
        pixels = Cast<to = 1>(x)
        y = Conv<kernel_shape = [1, 1], strides = [1, 1], pads = [0, 0, 0, 0]>(pixels, w)
    }"""


@pytest.fixture
def toolchain(tmp_path, board_python):
    def make(fault=None):
        double = ti_double.install(tmp_path / f"TI tools {fault}", str(board_python), fault=fault)
        return find_toolchain(str(double.tools), str(double.python), SDK)

    return make


@pytest.fixture
def compile_with(make_bundle):
    def build(tools, timeout=60):
        bundle = make_bundle()
        folder, manifest = bundle.path, bundle.manifest
        (folder / MODEL).parent.mkdir()
        model = onnx.shape_inference.infer_shapes(onnx.parser.parse_model(SUM_OF_CHANNELS))
        onnx.save(model, folder / MODEL)
        frames = [{"x": pixels} for pixels in PIXELS]
        compiling.compile_with(tools, folder, frames, OPTIONS, None, timeout)
        outputs = (replace(manifest.outputs[0], shape=(1, 1, 8, 8)),)
        changes = {"compiled": True, "outputs": outputs, "adapters": {"x": ADAPTER}}
        replace(manifest, files=hash_files(folder), **changes).write(folder)
        return Bundle.open(folder)

    return build


@pytest.fixture
def deployed(board, toolchain, compile_with, tmp_path):
    bundle = compile_with(toolchain())
    (tmp_path / "edgekit.toml").write_text(board.table())
    edgekit.deploy(bundle.path, config=tmp_path / "edgekit.toml")
    return bundle


def on_double(board, bundle, fault=None):
    double = ti_double.install(board.folder / "ti", str(board.python), fault=fault)
    return on_board(bundle, board.settings(python=str(double.python)), cpu=False, accept_host_key=False)


def outputs(running):
    with running as session:
        return np.stack([session.run(frame).outputs["y"] for frame in FRAMES])


def test_auto_follows_the_environment(toolchain, monkeypatch):
    tools = toolchain().installation
    assert find_toolchain("auto", tools.python, SDK) is None
    monkeypatch.setenv("TIDL_TOOLS_PATH", str(tools.tools))
    assert find_toolchain("none", tools.python, SDK) is None
    assert find_toolchain("auto", tools.python, SDK).versions["toolchain_onnxruntime"].startswith("1.15")


def test_stock_onnxruntime_is_named_with_its_providers(toolchain):
    with pytest.raises(edgekit.EnvironmentFault, match=f"{re.escape(sys.executable)}.*CPUExecutionProvider"):
        find_toolchain(toolchain().installation.tools, None, SDK)


def test_an_empty_tools_folder_lists_what_it_lacks(tmp_path):
    with pytest.raises(edgekit.EnvironmentFault, match=r"tidl_model_import_onnx.so.*ti_cnnperfsim.out"):
        find_toolchain(str(tmp_path), None, SDK)


def test_three_frames_leave_int8_artifacts(toolchain, compile_with):
    bundle = compile_with(toolchain())
    verdict = edgekit.verify(bundle.path)
    assert (verdict.faults, verdict.bits) == ((), 8)
    assert not (bundle.path / "artifacts/tempDir").exists()
    assert {file.suffix for file in (bundle.path / LOGS).iterdir()} == {".log", ".csv", ".txt"}


@pytest.mark.parametrize(
    ("fault", "timeout", "error", "cause"),
    [
        ("crash", 60, edgekit.EnvironmentFault, "SIGSEGV"),
        ("hang", 1, edgekit.EnvironmentFault, "did not finish within 1 s"),
        ("cpu_fallback", 60, edgekit.CheckFailed, "fell back to the CPU"),
        ("no_memory_plan", 60, edgekit.CheckFailed, "Memory planning failed"),
    ],
)
def test_a_failed_compile_keeps_its_log(
    toolchain, compile_with, tmp_path, monkeypatch, fault, timeout, error, cause
):
    scratch = tmp_path / "temp files"
    scratch.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    with pytest.raises(error, match=cause) as raised:
        compile_with(toolchain(fault), timeout)
    assert list(scratch.iterdir()) == [Path(raised.value.remedy.partition("log is ")[2])]


def test_board_and_emulator_agree_and_are_near_float(board, deployed, toolchain):
    emulated = outputs(on_emulator(deployed, toolchain()))
    np.testing.assert_array_equal(outputs(on_double(board, deployed)), emulated)
    np.testing.assert_allclose(emulated, 0.375 * PIXELS.sum(axis=2, keepdims=True), atol=4)
    assert (board.bundles / "net" / SIM).exists()


@pytest.mark.parametrize(("fault", "cause"), [("vx_error", "VX_ZONE_ERROR"), ("cpu_fallback", "fell back")])
def test_a_board_that_fails_quietly_fails(board, deployed, fault, cause):
    with pytest.raises(edgekit.CheckFailed, match=cause):
        outputs(on_double(board, deployed, fault))


def test_a_board_without_the_provider_fails(board, deployed):
    with pytest.raises(edgekit.EnvironmentFault, match="has no TIDLExecutionProvider"):
        outputs(on_board(deployed, board.settings(), cpu=False, accept_host_key=False))


def test_a_run_with_nothing_offloaded_fails(toolchain, compile_with):
    tools = toolchain()
    bundle = compile_with(tools)
    (bundle.path / "artifacts/allowedNode.txt").write_text("0\n")
    (bundle.path / "artifacts/onnxrtMetaData.txt").write_text("numGraphNodes=2\n")
    bundle = replace(bundle, manifest=replace(bundle.manifest, files=hash_files(bundle.path)))
    with pytest.raises(edgekit.CheckFailed, match="offloaded nothing"):
        outputs(on_emulator(bundle, tools))
