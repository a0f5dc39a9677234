"""Runs that would end in 0 with a wrong or meaningless result fail with their cause."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import edgekit
from edgekit import CheckFailed, InputError
from tests.support.small_models import build

SIDE = 16


def pictures(folder, count, seed):
    Path(folder).mkdir(parents=True)
    pixels = np.random.default_rng(seed).integers(0, 256, (count, SIDE, SIDE, 3), np.uint8)
    for number, one in enumerate(pixels):
        Image.fromarray(one).save(f"{folder}/{number:02}.png")
    return pixels


def masks(folder, count):
    Path(folder).mkdir(parents=True)
    for number in range(count):
        Image.fromarray(np.repeat(np.uint8([0, 1, 2, 3]), 64).reshape(SIDE, SIDE)).save(
            f"{folder}/{number:02}.png"
        )


def float_masks(folder, pixels, shift=0):
    weights = onnx.numpy_helper.to_array(onnx.load("net.onnx").graph.initializer[0])[:, :, 0, 0]
    Path(folder).mkdir()
    for number, one in enumerate(pixels):
        classes = ((one - 128.0) @ weights.T).argmax(-1)
        Image.fromarray(np.uint8((classes + shift) % 4)).save(f"{folder}/{number:02}.png")


def save_model(weights):
    model = build("(float[1,3,16,16] x) => (float[1,4,16,16] y) { y = Conv(x, w) }", w=(4, 3, 1, 1))
    model.graph.initializer[0].CopyFrom(
        onnx.numpy_helper.from_array(np.float32(weights)[..., None, None], "w")
    )
    onnx.save(model, "net.onnx")


@pytest.fixture(autouse=True)
def calib(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_model([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]])
    Path("edgekit.toml").write_text(
        "model = 'net.onnx'\ncalib = 'calib'\nbundle = 'out'\n[preprocess]\nmean = [128]\nstd = [64]\n"
    )
    return pictures("calib", 8, 0)


def ruin():
    """The output is a faint difference of two strong channels, and the input's step hides it."""
    np.save("faint.npy", np.random.default_rng(0).normal(0, [[[[1e4]], [[1]], [[1]]]], (8, 3, 16, 16)))
    save_model([[0, 1, 0], [0, 0, 1], [0, 1, 1], [0, 1, -1]])
    return edgekit.compile(calib="faint.npy", max_16bit=0)


def test_a_sound_project_passes():
    float_masks("labels", pictures("test", 32, 1))
    assert edgekit.compile().ok
    result = edgekit.eval(data="test", labels="labels", task="segment", max_drop={"miou": 0.05}, max_mad=0.1)
    assert (result.ok, result.task.float > 0.99) == (True, True)


def test_a_float_model_near_chance_fails():
    float_masks("labels", pictures("test", 32, 1), shift=1)
    edgekit.compile()
    result = edgekit.eval(data="test", labels="labels", task="segment")
    assert (result.ok, result.verdict.stage) == (False, "float")


def test_a_ruined_model_waits_until_it_is_accepted():
    result = ruin()
    assert (result.ok, result.bundle.name, Path("out").exists()) == (False, "out.unconfirmed", False)
    with pytest.raises(CheckFailed):
        edgekit.pack(result.bundle, output="a.zip", cpu=True)
    edgekit.accept(result.bundle)
    edgekit.pack(output="a.zip", cpu=True)


def test_a_wide_limit_does_not_switch_off_the_floor():
    bundle = ruin().bundle
    np.save("others.npy", np.load("faint.npy")[..., ::-1])
    result = edgekit.eval(bundle, data="others.npy", max_mad=100)
    assert (result.ok, result.mad < 100) == (False, True)


def test_frames_of_one_colour_or_masks_do_not_calibrate():
    masks("masks", 8)
    Path("flat").mkdir()
    for level in range(8):
        Image.new("RGB", (SIDE, SIDE), (level, 90, 200)).save(f"flat/{level}.jpg")
    np.save("flat.npy", np.broadcast_to(np.float32([0.5, 1, 2])[:, None, None], (8, 3, SIDE, SIDE)))
    for source in ("masks", "flat", "flat.npy"):
        with pytest.raises(InputError, match="one colour"):
            edgekit.compile(calib=source)


def test_masks_among_the_frames_and_raw_pixels_in_an_array_give_the_clean_result(calib):
    def simulation(source):
        return (edgekit.compile(calib=source).bundle / "sim.onnx").read_bytes()

    clean = simulation("calib")
    masks("calib/masks", 8)
    np.save("pixels.npy", calib)
    assert simulation("calib") == clean
    assert simulation("pixels.npy") == clean


def test_a_mean_for_pixels_up_to_1_is_refused():
    with pytest.raises(InputError, match=r"--mean 127\.5 --std 63\.75"):
        edgekit.compile(mean=[0.5], std=[0.25])


@pytest.mark.parametrize("data", [None, "calib"])
def test_a_limit_is_not_judged_on_calibration_frames(data):
    edgekit.compile()
    assert "calibration" in edgekit.eval(data=data, max_mad=100).failures[0]


def test_a_limit_is_not_judged_on_one_label():
    float_masks("labels", pictures("test", 32, 1)[:1])
    edgekit.compile()
    result = edgekit.eval(data="test", labels="labels", task="segment", max_drop={"miou": 0.5})
    assert "only 1 of 32" in result.failures[0]


def test_a_latency_that_nothing_measured_fails():
    edgekit.compile()
    with open("edgekit.toml", "a") as file:
        file.write("[eval]\nmax_latency = 5")
    assert "latency" in edgekit.eval().failures[0]


def test_a_retrained_model_stops_the_old_bundle():
    edgekit.compile()
    save_model(np.eye(4, 3))
    for step in (edgekit.eval, lambda: edgekit.deploy(board="tda4vm", cpu=True)):
        with pytest.raises(CheckFailed, match="old weights"):
            step()
    assert edgekit.eval(allow_stale=True).ok


def test_a_bundle_holds_no_picture(calib):
    edgekit.compile()
    for path in Path("out").rglob("*.npz"):
        for stored in (values for values in np.load(path).values() if values.size >= SIDE * SIDE):
            planes = np.concatenate(
                [stored.reshape(-1, SIDE * SIDE), calib.transpose(0, 3, 1, 2).reshape(24, -1)]
            )
            assert np.abs(np.corrcoef(planes)[:-24, -24:]).max() < 0.3
    Path("calib").rename("moved")
    assert "noise" in edgekit.eval().warnings[0]
