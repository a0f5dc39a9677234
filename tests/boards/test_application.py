"""A bundle's infer.py and README, and `pack`. TI's runtime is the double."""

import json
import os
import runpy
import shutil
import subprocess
import sys
import tarfile
from dataclasses import asdict
from typing import get_args

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from PIL import Image

import edgekit
from edgekit.bundle import FLOAT, INFER, MODEL, README, SIM, Bundle
from edgekit.bundle.files import deployed_files
from edgekit.cli import cli
from edgekit.compiler.application import write_application
from edgekit.data.frames import open_frames
from edgekit.data.preprocess import ImageInput
from edgekit.recipe import Interpolation, Preprocess
from edgekit.resources import asset
from edgekit.tensors import TensorSpec
from tests.support import ti_double
from tests.support.ordinary_models import plain
from tests.support.small_models import build, random_frames, run, write_images

application = runpy.run_path(str(asset(f"board/{INFER}")))


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("my project")
    onnx.save(plain(17), folder / "my net.onnx")
    write_images(folder / "images", (11, 19, 3))
    return folder


@pytest.fixture(scope="module")
def tools(project, board_python):
    double = ti_double.install(project / "ti", str(board_python))
    return {"toolchain": double.tools, "toolchain_python": double.python}


@pytest.fixture(scope="module")
def compiled(project, tools):
    settings = {"mean": (104, 116, 124), "std": (58, 57, 59), "bgr": True, "resize": "letterbox"}
    settings |= {"interpolation": "opencv-linear", "pad_color": (0, 90, 200), "pad_position": "top-left"}
    edgekit.compile(project / "my net.onnx", project / "images", project / "bundle", **settings, **tools)
    return project / "bundle"


@pytest.fixture
def bundle(compiled, tmp_path):
    return shutil.copytree(compiled, tmp_path / "bundle")


@pytest.fixture
def infer(project, tmp_path):
    def call(folder, *flags, source=project / "images/0.png", fault=None, python=None):
        python = python or ti_double.install(tmp_path / "ti", sys.executable, fault=fault).python
        command = [python, folder / INFER, source, *flags, "-o", "out.npz"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    return call


@pytest.mark.parametrize(("flags", "on"), [((), "emulator"), (("--cpu",), "sim")])
@pytest.mark.parametrize("source", ["images/0.png", "bundle/check/frames.npz"])
def test_it_gives_what_eval_measures(compiled, project, tools, infer, tmp_path, flags, on, source):
    done = infer(compiled, *flags, source=project / source)
    assert done.returncode == 0, done.stderr
    assert ("simulation" in done.stdout) == (on == "sim")
    manifest = Bundle.open(compiled).manifest
    frames = open_frames(project / source, manifest.inputs, manifest.preprocess)
    errors = np.load(tmp_path / "out.npz")["y"] - [run(compiled / FLOAT, frame)["y"] for frame in frames]
    measured = edgekit.eval(compiled, data=project / source, on=on, **tools)
    assert 0 < measured.mad == pytest.approx(np.abs(errors).mean(), rel=1e-5)


def test_any_image_becomes_the_tensor_that_eval_feeds():
    rng, model = np.random.default_rng(0), object.__new__(application["Model"])
    model.cpu, model._run = True, lambda feed: feed["x"]
    for _ in range(300):
        height, width, channels = *map(int, rng.integers(4, 40, 2)), int(rng.choice([1, 3]))
        shape = [(channels, height, width), (height, width, channels)][rng.integers(2)]
        spec = TensorSpec("x", [(), (1,), (2,)][rng.integers(3)] + shape, rng.choice(["float32", "uint8"]))
        resize = rng.choice(["stretch", "crop", "letterbox"])
        settings = Preprocess(
            mean=(9.0, 50.0, 70.0)[:channels],
            std=(3.0,),
            bgr=rng.random() < 0.5,
            resize=resize,
            interpolation=rng.choice(get_args(Interpolation)),
            pad_color=(0, 90, 200)[:channels],
            pad_position=rng.choice(["centre", "top-left"]),
            crop_share=rng.choice([0.875, 0.95, 1]),
        )
        sides = (height, width) if rng.random() < 0.1 else rng.integers(2, 120, 2)
        # Newer Pillows may scale the height first. That moves a pixel by a level; by two with a filter
        # that overshoots, and by more where the overshoot is clipped in between.
        levels, margin = (2, 64) if settings.interpolation in ("bicubic", "lanczos") else (1, 0)
        rgb = rng.integers(margin, 256 - margin, (*sides, 3), np.uint8)
        model.manifest = {
            "inputs": [asdict(spec) | {"shape": list(spec.shape)}],
            "preprocess": asdict(settings),
            "adapters": {},
        }
        wanted = ImageInput(spec, settings).tensor(Image.fromarray(rgb))
        level = 1.001 if spec.dtype == "uint8" else 0.334
        np.testing.assert_allclose(model.run_image(rgb), wanted, atol=levels * level, strict=True)


@pytest.mark.parametrize("how", ["bilinear", "bicubic", "lanczos"])
def test_the_filter_is_pillows(how):
    rng = np.random.default_rng(1)
    for rows, columns, height, width in rng.integers(1, 90, (100, 4)).tolist():
        rgb = rng.integers(0, 256, (rows, columns, 3), np.uint8)
        wanted = Image.fromarray(rgb)
        for size in ((width, rows), (width, height)):
            wanted = wanted.resize(size, Image.Resampling[how.upper()])
        got = application["antialiased"](rgb, [height, width], [np.arange(height), np.arange(width)], how)
        np.testing.assert_array_equal(got, wanted)


@pytest.mark.parametrize(("fault", "cause"), [("cpu_fallback", "fell back"), ("vx_error", "VX_ZONE_ERROR")])
def test_a_quiet_failure_is_loud(compiled, infer, tmp_path, fault, cause):
    done = infer(compiled, fault=fault)
    assert (done.returncode, done.stdout, (tmp_path / "out.npz").exists()) == (1, "", False)
    assert cause in done.stderr.splitlines()[-1]


def test_it_never_runs_on_the_cpu_unasked(bundle, infer):
    assert "has no TIDLExecutionProvider" in infer(bundle, python=sys.executable).stderr
    (bundle / "artifacts/allowedNode.txt").unlink()
    assert "Nothing was offloaded" in infer(bundle).stderr


def test_bad_input_gets_no_traceback(compiled, infer, tmp_path):
    np.save(tmp_path / "wide.npy", np.zeros((1, 3, 4, 16)))
    for source, cause in (("wide.npy", "should have [1, 3, 8, 8]"), ("absent.png", "absent.png")):
        done = infer(compiled, "--cpu", source=source, python=sys.executable)
        assert (done.returncode, len(done.stderr.splitlines())) == (1, 1)
        assert cause in done.stderr


def test_an_uncompiled_bundle_with_two_inputs(tmp_path):
    text = "(float[1,2,4,4] a, float[1,2,4,4] b) => (float[1,2,4,4] y) { c = Conv(a, w) y = Add(c, b) }"
    model, folder = build(text, w=(2, 2, 1, 1)), tmp_path / "bundle"
    onnx.save(model, tmp_path / "net.onnx")
    np.savez(tmp_path / "frames.npz", **random_frames(model, 3))
    edgekit.compile(tmp_path / "net.onnx", tmp_path / "frames.npz", folder)
    with pytest.raises(edgekit.CheckFailed, match="--cpu"):
        edgekit.pack(folder, output=tmp_path / "net.tar")
    shutil.unpack_archive(edgekit.pack(folder, output=tmp_path / "net.zip", cpu=True).archive, tmp_path)
    with pytest.raises(RuntimeError, match="not compiled"):
        application["Model"](tmp_path / "net")
    loaded = application["Model"](tmp_path / "net", cpu=True)
    frame = application["read_frames"](tmp_path / "frames.npz", loaded.manifest["inputs"])[2]
    np.testing.assert_array_equal(loaded.run(frame)["y"], run(folder / SIM, frame)["y"])
    with pytest.raises(ValueError, match="image cannot feed"):
        loaded.run_image(np.zeros((4, 4, 3), np.uint8))
    assert "as your own model takes them" in (folder / README).read_text()


def test_the_readme_says_what_goes_in_and_is_deployed(compiled):
    page = (compiled / README).read_text()
    for fact in (
        '"x": uint8 [1, 3, 8, 8]',
        "NCHW",
        "BGR",
        "top-left, and pad with 0,90,200",
        "INTER_LINEAR",
        '"y": float32',
        "artifacts_folder",
    ):
        assert fact in page
    assert "Do not use" not in page
    for cpu in (False, True):
        assert {INFER, README} <= deployed_files(Bundle.open(compiled), cpu=cpu).keys()


def test_the_readme_warns_where_tis_apps_would_renumber_the_nodes(bundle):
    twins = "(float[1,4] x) => (float[1,4] y) { a = Relu(x) b = Relu(x) y = Add(a, b) }"
    onnx.save(build(twins), bundle / MODEL)
    write_application(Bundle.open(bundle).manifest, bundle)
    assert "Do not use them with this model" in (bundle / README).read_text()


@pytest.mark.parametrize("name", ["a.tar.gz", "a.tar", "a.zip"])
def test_an_archive_is_reproducible_and_verifies(bundle, compiled, tmp_path, name):
    for path in bundle.rglob("*.*"):
        os.utime(path, (1e9, 1e9))
        path.chmod(0o700)
    first = edgekit.pack(bundle, output=tmp_path / name)
    second = edgekit.pack(compiled, output=tmp_path / "new" / f"other {name}")
    assert first.archive.read_bytes() == second.archive.read_bytes()
    shutil.unpack_archive(first.archive, tmp_path, **({} if name.endswith("zip") else {"filter": "data"}))
    unpacked = tmp_path / first.folder
    names = {"artifacts", "model", "param.yaml", "manifest.json", INFER, README}
    assert {path.name for path in unpacked.iterdir()} == names
    assert edgekit.verify(unpacked).faults == ()


def test_an_unpacked_archive_runs(compiled, infer, tmp_path):
    done = CliRunner().invoke(cli, ["pack", str(compiled), "-o", str(tmp_path / "a.tgz"), "--json"])
    with tarfile.open(tmp_path / "a.tgz") as archive:
        archive.extractall(tmp_path, filter="data")
    unpacked = tmp_path / json.loads(done.stdout)["folder"]
    assert "with TIDL" in infer(unpacked).stdout
    assert "pack again with --cpu" in infer(unpacked, "--cpu").stderr


def test_a_failed_pack_keeps_the_last_archive(bundle, tmp_path, monkeypatch):
    archive = edgekit.pack(bundle, output=tmp_path / "out/a.tar").archive
    before = archive.read_bytes()

    def full_disk(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(tarfile.TarFile, "addfile", full_disk)
    with pytest.raises(OSError, match="No space"):
        edgekit.pack(bundle, output=archive)
    next(bundle.glob("artifacts/*net.bin")).write_bytes(b"")
    with pytest.raises(edgekit.CheckFailed, match="fails verification"):
        edgekit.pack(bundle, output=archive)
    assert (list(archive.parent.iterdir()), archive.read_bytes()) == ([archive], before)


@pytest.mark.parametrize(
    ("name", "cause"), [("a.rar", "no kind"), ("bundle/a.zip", "inside"), ("ti", "folder")]
)
def test_a_bad_destination_is_refused(bundle, tmp_path, name, cause):
    (tmp_path / "ti").mkdir()
    with pytest.raises(edgekit.InputError, match=cause):
        edgekit.pack(bundle, output=tmp_path / name)
