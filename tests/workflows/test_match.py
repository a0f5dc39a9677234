"""Each pipeline here is written with OpenCV or Pillow, as a training script would be."""

import json
import shlex
import tomllib

import cv2
import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import edgekit
from edgekit.bundle import Manifest
from edgekit.cli import cli
from edgekit.recipe import Preprocess
from edgekit.tensors import TensorSpec

MEAN, STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
IMAGENET = {"mean": (123.675, 116.28, 103.53), "std": (58.395, 57.12, 57.375)}


def scene(width, height):
    """Coarse shapes with a fine grain, like a photograph."""
    rng = np.random.default_rng(0)
    coarse = cv2.resize(rng.uniform(20, 235, (7, 9, 3)), (width, height))
    return (coarse + rng.uniform(-20, 20, coarse.shape)).astype(np.uint8)


def torchvision(path, side=64, how=Image.Resampling.BILINEAR):
    image = Image.open(path)
    width = int(side * image.width / image.height)
    left, top = round((width - 56) / 2), round((side - 56) / 2)
    image = image.resize((width, side), how).crop((left, top, left + 56, top + 56))
    return ((np.asarray(image) / 255 - MEAN) / STD).transpose(2, 0, 1)


def stretched(path, how=cv2.INTER_LINEAR):
    return cv2.resize(cv2.imread(str(path)), (64, 48), interpolation=how)


def letterbox(path, colour, *, corner, rounded=round):
    image = cv2.imread(str(path))
    height = rounded(image.shape[0] * 64 / image.shape[1])
    top = 0 if corner else (64 - height) // 2
    image = cv2.resize(image, (64, height))
    return cv2.copyMakeBorder(image, top, 64 - height - top, 0, 0, cv2.BORDER_CONSTANT, value=colour)


OPENCV = {"bgr": True, "interpolation": "opencv-linear"}
PIPELINES = {
    "torchvision": (torchvision, {**IMAGENET, "resize": "crop"}),
    "timm": (
        lambda path: torchvision(path, 61, Image.Resampling.BICUBIC),
        {**IMAGENET, "resize": "crop", "interpolation": "bicubic", "crop_share": 0.918},
    ),
    "blob": (
        lambda path: cv2.dnn.blobFromImage(cv2.imread(str(path)), 1 / 128, (64, 48), (127,) * 3, swapRB=True),
        {"mean": (127,), "std": (128,), "interpolation": "opencv-linear"},
    ),
    "caffe": (lambda path: stretched(path) - [104.0, 117, 123], {**OPENCV, "mean": (104, 117, 123)}),
    "area": (
        lambda path: stretched(path, cv2.INTER_AREA)[None, ..., ::-1] / 127.5 - 1,
        {"mean": (127.5,), "std": (127.5,), "interpolation": "area"},
    ),
    "nearest": (
        lambda path: stretched(path, cv2.INTER_NEAREST),
        {"bgr": True, "interpolation": "opencv-nearest"},
    ),
    "corner": (
        lambda path: letterbox(path, (114,) * 3, corner=True),
        {**OPENCV, "resize": "letterbox", "pad_position": "top-left"},
    ),
    "coloured": (
        lambda path: (letterbox(path, (0, 90, 200), corner=False) / 255).astype(np.float16),
        {**OPENCV, "std": (255,), "resize": "letterbox", "pad_color": (0, 90, 200)},
    ),
    "grey": (
        lambda path: np.asarray(Image.open(path).convert("L").resize((40, 40), Image.Resampling.LANCZOS)),
        {"interpolation": "lanczos"},
    ),
}


@pytest.fixture(autouse=True)
def photo(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(scene(200, 121)).save("photo.png")


def matched(tensor, image="photo.png", **options):
    np.save("tensor.npy", tensor)
    return edgekit.match(image, "tensor.npy", **options)


@pytest.mark.parametrize("name", PIPELINES)
def test_the_settings_of_a_pipeline_are_found_and_then_agree(name):
    pipeline, settings = PIPELINES[name]
    result = matched(pipeline("photo.png"))
    assert (result.ok, result.solved, result.changes, result.warnings) == (False, True, settings, ())
    again = matched(pipeline("photo.png"), **result.changes)
    assert (again.ok, again.changes, again.difference) == (True, {}, result.changed_difference)


def test_the_printed_flags_and_lines_both_work(tmp_path):
    np.save("tensor.npy", PIPELINES["coloured"][0]("photo.png"))
    command = ["match", "photo.png", "tensor.npy"]
    first = CliRunner().invoke(cli, command)
    assert first.exit_code == 1
    lines = [line for line in first.output.splitlines() if line.startswith("  ")]
    flags = first.output.splitlines()[-1].partition("Next: compile with ")[2]
    assert CliRunner().invoke(cli, command + shlex.split(flags)).exit_code == 0
    (tmp_path / "edgekit.toml").write_text("\n".join(["[preprocess]", *lines]))
    last = CliRunner().invoke(cli, [*command, "--json"])
    assert last.exit_code == 0
    assert json.loads(last.stdout)["settings"].items() >= tomllib.loads("\n".join(lines)).items()


@pytest.mark.parametrize(("dtype", "std"), [("float32", 255), ("uint8", 1)])
def test_a_bundles_one_wrong_setting_is_named(tmp_path, dtype, std):
    settings = Preprocess(std=(255,), interpolation="opencv-linear")
    inputs = (TensorSpec("x", (1, 3, 48, 64), dtype),)
    Manifest(
        name="m", method="static", sdk="11.2", compiled=False, inputs=inputs, outputs=(), preprocess=settings
    ).write(tmp_path)
    assert matched(stretched("photo.png") / std, bundle=tmp_path).changes == {"bgr": True}
    with pytest.raises(edgekit.InputError, match="has shape"):
        matched(torchvision("photo.png"), bundle=tmp_path)


def test_another_rounding_of_the_size_agrees_with_a_warning():
    tensor = letterbox("photo.png", (114,) * 3, corner=True, rounded=int)
    result = matched(tensor, **PIPELINES["corner"][1])
    assert result.ok
    assert "by one pixel" in result.warnings[0]
    assert matched(tensor).changes == PIPELINES["corner"][1]


def test_a_letterbox_that_falls_short_on_both_sides_is_found():
    image = cv2.resize(cv2.imread("photo.png"), (63, 38))
    result = matched(cv2.copyMakeBorder(image, 0, 26, 0, 1, cv2.BORDER_CONSTANT, value=(114,) * 3))
    assert (result.solved, result.changes) == (True, PIPELINES["corner"][1])


@pytest.mark.parametrize(
    "spoil",
    [np.fliplr, np.zeros_like, lambda x: 255 - x, lambda x: (x / 255) ** 2.2, lambda x: np.roll(x, 1, 0)],
)
def test_what_no_setting_does_is_not_solved(spoil):
    result = matched(spoil(stretched("photo.png")), **OPENCV)
    assert (result.ok, result.solved) == (False, False)


@pytest.mark.parametrize("suffix", ["jpg", "png"])
def test_a_pipeline_that_ignores_exif_is_told_so(suffix):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.open("photo.png").save(f"turned.{suffix}", exif=exif)
    result = matched(torchvision(f"turned.{suffix}"), f"turned.{suffix}")
    assert not result.solved
    assert "ignores this image's EXIF" in result.warnings[0]


def test_an_image_that_hides_settings_gets_warnings():
    Image.fromarray(scene(64, 48)[..., 0]).save("grey.png")
    result = matched(stretched("grey.png"), "grey.png")
    assert result.ok
    for warning, hidden in zip(result.warnings, ["interpolation", "resize", "colour order"], strict=True):
        assert hidden in warning


@pytest.mark.parametrize(
    ("tensor", "cause"),
    [
        (np.ones((2, 3, 8, 8)), "2 frames"),
        (np.ones((4, 8, 8)), "no image"),
        (np.ones((3, 0, 8)), "no image"),
        (np.ones(5), "no image"),
        (np.full((3, 8, 8), np.nan), "NaN"),
        (np.full((3, 8, 8), None), "no pickled"),
    ],
)
def test_what_is_not_one_images_tensor_is_refused(tensor, cause):
    with pytest.raises(edgekit.InputError, match=cause):
        matched(tensor)


def test_a_blank_image_is_refused():
    Image.new("RGB", (9, 9), "red").save("blank.png")
    with pytest.raises(edgekit.InputError, match="one colour"):
        matched(np.zeros((3, 8, 8)), "blank.png")
