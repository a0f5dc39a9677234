import importlib.util
import runpy
import struct
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from edgekit.data import images
from edgekit.data.frames import open_frames
from edgekit.errors import InputError
from edgekit.recipe import Preprocess
from edgekit.tensors import TensorSpec

ZOO = Path(__file__).parents[3] / "shared/zoo"
PIXELS = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
GREY = PIXELS[..., 0]


def frames_of(source, shape=(1, 6, 8, 3), dtype="float32", **preprocess):
    return open_frames(source, [TensorSpec("x", shape, dtype)], Preprocess(**preprocess))


@pytest.fixture
def photo(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "photo.png")
    return tmp_path


@pytest.mark.skipif(not ZOO.exists(), reason="the zoo is absent")
@pytest.mark.parametrize("name", ["resnet18", "twinlitenet", "ultraface", "yolox_nano"])
def test_photographs_match_an_independent_reader_bit_for_bit(name):
    spec = importlib.util.spec_from_file_location("judge", ZOO / "judge.py")
    spec.loader.exec_module(judge := importlib.util.module_from_spec(spec))
    entry = judge.ZOO[name]
    frames = frames_of(
        ZOO / "images" / entry.images / "test",
        (1, 3, *entry.size[::-1]),
        mean=entry.mean,
        std=entry.std,
        bgr=entry.bgr,
        resize="crop" if entry.centre_crop else "stretch",
    )
    for got, wanted in zip(frames[:12], entry.frames("test", 12), strict=True):
        np.testing.assert_array_equal(got["x"], wanted, strict=True)


def test_mean_and_std_are_in_the_models_channel_order_and_the_adapter_undoes_them(photo):
    frames = frames_of(photo, (1, 3, 6, 8), mean=(10, 20, 30), std=(2,), bgr=True)
    np.testing.assert_array_equal(frames[0]["x"][0, 0], (PIXELS[..., 2] - 10.0) / 2)
    np.testing.assert_array_equal(
        frames.adapters["x"].pixels(frames[0]["x"])[0], PIXELS.transpose(2, 0, 1)[::-1]
    )
    assert frames.adapters["x"].std == (2, 2, 2)
    assert frames.warnings == []


@pytest.mark.parametrize("shape", [(1, 1, 6, 8), (1, 6, 8, 1), (1, 6, 8), (2, 1, 6, 8)])
def test_grey_inputs_take_the_luma(photo, shape):
    values = frames_of(photo, shape)[0]["x"]
    assert values.shape == shape
    assert abs(values.reshape(-1, 6, 8) - PIXELS @ [0.299, 0.587, 0.114]).max() < 0.51


def test_uint8_inputs_take_the_pixels_and_need_no_adapter(photo):
    frames = frames_of(photo, dtype="uint8")
    np.testing.assert_array_equal(frames[0]["x"][0], PIXELS, strict=True)
    assert frames.adapters == {}
    with pytest.raises(InputError, match="whole pixels"):
        frames_of(photo, dtype="uint8", mean=(128,))


def test_the_same_pixels_give_the_same_frame_however_they_are_kept(tmp_path):
    grey = Image.fromarray(GREY)
    exif = Image.Exif()
    exif[0x0112] = 6
    nested = tmp_path / "день 1" / "写真"
    nested.mkdir(parents=True)
    grey.save(nested / "a b.PNG")
    grey.save(tmp_path / "b.bmp")
    grey.convert("RGB").save(tmp_path / "c.WebP", lossless=True)
    grey.convert("P").save(tmp_path / "palette.png", transparency=bytes(range(256)))
    Image.fromarray(np.dstack([GREY] * 3 + [PIXELS[..., 1]])).save(tmp_path / "alpha.png")
    for suffix in ("png", "tiff"):
        Image.fromarray(GREY.astype(np.uint16) * 257).save(tmp_path / f"deep.{suffix}")
        Image.fromarray(np.rot90(GREY)).convert("RGB").save(tmp_path / f"turned.{suffix}", exif=exif)
    for litter in (".DS_Store", "._b.bmp", "notes.txt"):
        (tmp_path / litter).write_bytes(b"\0")
    (nested / "loop").symlink_to(tmp_path)
    frames = frames_of(tmp_path)
    assert (len(frames), frames.names[-1], frames.warnings) == (9, "день 1/写真/a b.PNG", [])
    for name, frame in zip(frames.names, frames, strict=True):
        np.testing.assert_array_equal(frame["x"][0], np.dstack([GREY] * 3), name)


@pytest.mark.parametrize(
    ("size", "scaled"), [((100, 50), (64, 32)), ((16, 40), (32, 80)), ((45, 32), (45, 32))]
)
def test_crop_scales_then_takes_the_centre(tmp_path, size, scaled):
    image = Image.fromarray(np.random.default_rng(1).integers(0, 256, (*size[::-1], 3), np.uint8))
    image.save(tmp_path / "a.png")
    left, top = ((length - 28) // 2 for length in scaled)
    wanted = np.asarray(image.resize(scaled, Image.Resampling.BILINEAR))[top : top + 28, left : left + 28]
    assert abs(frames_of(tmp_path, (1, 28, 28, 3), resize="crop")[0]["x"][0] - wanted).max() <= 1


def test_letterbox_centres_the_image_on_grey(photo):
    wanted = np.pad(PIXELS, ((2, 2), (0, 0), (0, 0)), constant_values=114)
    np.testing.assert_array_equal(frames_of(photo, (1, 10, 8, 3), resize="letterbox")[0]["x"][0], wanted)


@pytest.mark.parametrize("resize", ["stretch", "crop", "letterbox"])
def test_any_image_size_fits_any_input_size(tmp_path, resize):
    for width, height, rows, columns in (
        np.random.default_rng(2).choice([1, 2, 5, 7, 33, 301], (40, 4)).tolist()
    ):
        Image.new("L", (width, height), 114).save(tmp_path / "a.png")
        values = frames_of(tmp_path, (1, 3, rows, columns), resize=resize)[0]["x"]
        np.testing.assert_array_equal(values, np.full((1, 3, rows, columns), 114, np.float32), strict=True)


def test_statistics_meant_for_unit_pixels_are_refused_with_the_right_ones(photo):
    with pytest.raises(InputError) as refusal:
        frames_of(photo, mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))
    assert "--mean 123.675,116.28,103.53 --std 58.395,57.12,57.375" in refusal.value.remedy
    assert frames_of(photo, std=(255,)).warnings == frames_of(photo).warnings == []


def test_pictures_that_are_left_out_get_a_warning(photo):
    (photo / "phone.HEIC").touch()
    assert "phone.HEIC" in frames_of(photo).warnings[0]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"std": (1, 0, 1)}, "std is 1,0,1"),
        ({"mean": (1, 2)}, "mean has 2 values"),
        ({"shape": (1, 4, 6, 8)}, "Images cannot feed"),
        ({"dtype": "int8"}, "Images cannot feed"),
    ],
)
def test_settings_that_cannot_work_are_refused(photo, options, cause):
    with pytest.raises(InputError, match=cause):
        frames_of(photo, **options)


def test_images_cannot_feed_two_inputs(photo):
    with pytest.raises(InputError, match="left, right"):
        open_frames(photo, [TensorSpec(name, (1, 3, 6, 8)) for name in ("left", "right")], Preprocess())


@pytest.mark.parametrize("suffix", ["png", "jpg", "bmp", "tiff", "webp"])
@pytest.mark.parametrize("share", [0, 0.3, 0.7])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_cut_image_is_named(tmp_path, suffix, share):
    path = tmp_path / f"cut.{suffix}"
    Image.fromarray(PIXELS).resize((64, 64)).save(path)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    with pytest.raises(InputError, match=path.name):
        frames_of(tmp_path)


def test_oversized_and_float_images_are_refused(photo, monkeypatch):
    Image.new("F", (2, 2)).save(photo / "depth.tiff")
    with pytest.raises(InputError, match=r"depth\.tiff holds neither"):
        frames_of(photo)
    monkeypatch.setattr(images, "MAX_PIXELS", 47)
    with pytest.raises(InputError, match=r"photo\.png has more than 47 pixels"):
        frames_of(photo / "photo.png")


def test_missing_and_empty_sources_are_refused(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        frames_of(tmp_path / "absent")
    with pytest.raises(InputError, match="holds no images"):
        frames_of(tmp_path)


@pytest.fixture(scope="module", params=["edgekit", "infer.py"])
def read(request):
    script = runpy.run_path(str(Path(__file__).parents[2] / "board/infer.py"))
    return images.read_image if request.param == "edgekit" else script["read_image"]


@pytest.mark.parametrize("suffix", ["png", "jpg", "tiff", "webp"])
def test_every_exif_orientation_is_applied_as_opencv_does(tmp_path, read, suffix):
    exif, path = Image.Exif(), tmp_path / f"a.{suffix}"
    Image.fromarray(GREY).save(path, lossless=True)
    stored = Image.open(path).convert("L")
    for exif[0x0112] in range(1, 9):
        Image.fromarray(GREY).convert("RGB").save(path, exif=exif, lossless=True)
        stored.save(tmp_path / "reference.png", exif=exif)
        wanted = cv2.imread(str(tmp_path / "reference.png"))
        np.testing.assert_array_equal(read(path), wanted)
        assert images.upright_size(path) == wanted.shape[1::-1]


@pytest.mark.parametrize("suffix", ["png", "jpg", "webp"])
def test_odd_exif_data_do_not_spoil_an_image(tmp_path, read, suffix):
    tags = struct.pack("<HHHIIHHI4sI", 2, 0x0112, 3, 1, 6, 0x011A, 2, 3, b"72", 0)  # a resolution as text
    for exif, shape in [(b"II*\0\x08\0\0\0" + tags, (8, 6, 3)), (b"nonsense", (6, 8, 3))]:
        Image.fromarray(PIXELS).save(path := tmp_path / f"a.{suffix}", exif=b"Exif\0\0" + exif)
        assert np.shape(read(path)) == shape


@pytest.mark.parametrize("suffix", ["png", "tiff"])
@pytest.mark.parametrize("channels", [[2, 1, 0], [2, 1, 0, 0]])
def test_16_bit_colour_gives_its_high_byte(tmp_path, read, suffix, channels):
    cv2.imwrite(str(path := tmp_path / f"a.{suffix}"), PIXELS[..., channels].astype(np.uint16) * 257)
    np.testing.assert_array_equal(read(path), PIXELS)


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("pixels", [GREY, PIXELS])
def test_12_bit_data_in_16_bit_files_gives_the_8_bit_frame(tmp_path, suffix, pixels):
    def first(values, name=f"a.{suffix}", **options):
        cv2.imwrite(str(tmp_path / name), values)
        return frames_of(tmp_path, **options)[0]["x"]

    plain, deep = first(pixels), pixels.astype(np.uint16)
    np.testing.assert_array_equal(first(deep << 4 | 15), plain)
    with pytest.raises(InputError, match="may be dark"):
        first(deep << 3)
    np.testing.assert_array_equal(first(deep << 3, bit_depth=12), plain // 2)
    np.testing.assert_array_equal(first(deep << 8, f"b.{suffix}"), plain // 32)  # dark among bright ones
