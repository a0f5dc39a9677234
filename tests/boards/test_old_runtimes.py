"""What edgekit sends to a board, on the Python and onnxruntime of each SDK. These are stock CPU builds."""

import ast
import shutil
import subprocess

import numpy as np
import onnx
import pytest
from PIL import Image

import edgekit
from edgekit.bundle import CHECK_FRAMES, INFER, MODEL, SIM, Bundle
from edgekit.data.frames import open_frames
from edgekit.hosts.local import LocalHost
from edgekit.remote import CPU, start_runner
from edgekit.resources import asset
from tests.support import servers
from tests.support.old_runtimes import old_python
from tests.support.small_models import build, random_frames, run

RUNTIMES = {"8.6": "1.7", "9.2": "1.14", "11.2": "1.15"}
DEMO = asset("calib/demo")
MODELS = {
    "resize and split": build(
        """(float[1,4,8,8] x) => (float[1,4,16,16] y, float[1,2,8,8] z) {
            c = Conv<pads = [1,1,1,1]>(x, w, b)
            r = Relu(c)
            p, q = Split<axis = 1, num_outputs = 2>(r)
            near = Resize<mode = "nearest", coordinate_transformation_mode = "asymmetric",
                          nearest_mode = "floor">(p, , twice)
            linear = Resize<mode = "linear">(q, , , sizes)
            y = Concat<axis = 1>(near, linear)
            z = Mul(p, q)
        }""",
        20,
        9,
        w=(4, 4, 3, 3),
        b=(4,),
        twice=np.float32([1, 1, 2, 2]),
        sizes=np.int64([1, 2, 16, 16]),
    ),
    "tables and softmax": build(
        """(float[1,4,8,8] x) => (float[1,5] y, int64[1,1,4,4] mask) {
            c = Conv(x, w, b)
            h = HardSwish(c)
            d = Conv(h, w)
            p = PRelu(d, slope)
            a = AveragePool<kernel_shape = [2,2], strides = [2,2]>(p)
            mask = ArgMax<axis = 1>(a)
            g = Gelu(a)
            m = ReduceMean<keepdims = 0>(g, axes)
            n = LayerNormalization(m, b)
            f = Gemm(n, dense)
            y = Softmax(f)
        }""",
        20,
        9,
        w=(4, 4, 1, 1),
        b=(4,),
        slope=(4, 1, 1),
        dense=(4, 5),
        axes=np.int64([2, 3]),
    ),
}


@pytest.fixture(scope="module", params=RUNTIMES)
def sdk(request):
    return request.param


@pytest.fixture(scope="module")
def python(sdk):
    return servers.board_python() if sdk == "11.2" else old_python(RUNTIMES[sdk])


@pytest.fixture(scope="module")
def demo(sdk, tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    (folder / "frames").mkdir()
    for image in sorted((DEMO / "calib").iterdir())[:3]:
        shutil.copy(image, folder / "frames")
    edgekit.compile(calib=folder / "frames", output=folder / "bundle", sdk=sdk, config=DEMO / "edgekit.toml")
    return Bundle.open(folder / "bundle")


def assert_runs_as_here(python, bundle):
    """Both models, through the runner. Float sums differ between releases, and can tip a rounding."""
    manifest = bundle.manifest
    frame = open_frames(bundle.path / CHECK_FRAMES, manifest.inputs, manifest.preprocess)[0]
    for model, feed, tolerance in ((MODEL, manifest.board_feed(frame), 1e-4), (SIM, frame, 1e-5)):
        with start_runner(LocalHost(), [str(python)]) as runner:
            runner.ask({"verb": "infer", "model": str(bundle.path / model), "provider": CPU, "options": {}})
            there = runner.ask({}, feed).arrays
            runner.finish()
        for name, here in run(bundle.path / model, feed).items():
            np.testing.assert_allclose(there[name], here, atol=tolerance * np.abs(here).max(), strict=True)


@pytest.mark.parametrize("script", ["runner.py", INFER])
def test_the_boards_scripts_keep_to_python_3_6(script):
    assert ast.parse(asset(f"board/{script}").read_text(encoding="utf-8"), feature_version=(3, 6)).body


def test_the_runner_reports_the_sdks_runtime(sdk, python):
    with start_runner(LocalHost(), [str(python)]) as runner:
        versions = runner.ask({"verb": "probe"}).fields["versions"]
    assert versions["onnxruntime"].startswith(f"{RUNTIMES[sdk]}.")
    assert sdk == "11.2" or versions["python"].startswith("3.8.")


def test_the_demo_runs(python, demo):
    assert_runs_as_here(python, demo)


@pytest.mark.parametrize("name", MODELS)
def test_a_new_export_runs(sdk, python, name, tmp_path):
    onnx.save(MODELS[name], tmp_path / "net.onnx")
    np.save(tmp_path / "frames.npy", random_frames(MODELS[name], 4)["x"])
    edgekit.compile(tmp_path / "net.onnx", tmp_path / "frames.npy", tmp_path / "bundle", sdk=sdk, max_16bit=0)
    assert_runs_as_here(python, Bundle.open(tmp_path / "bundle"))


def test_the_application_runs(sdk, python, demo, tmp_path):
    source = demo.path / CHECK_FRAMES  # the Python with 1.15 can read no image
    if sdk != "11.2":
        source = tmp_path / "frame.png"
        Image.open(DEMO / "test/00.jpg").resize((150, 100)).save(source)
    subprocess.run([python, demo.path / INFER, source, "--cpu", "-o", tmp_path / "out.npz"], check=True)
    frame = open_frames(source, demo.manifest.inputs, demo.manifest.preprocess)[0]
    for name, here in run(demo.path / SIM, frame).items():
        np.testing.assert_array_equal(np.load(tmp_path / "out.npz")[name][0], here)
