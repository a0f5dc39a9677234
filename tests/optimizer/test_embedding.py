import io
import sys

import numpy as np
import onnx
import onnxruntime as ort
import onnxruntime_extensions
import pytest
from PIL import Image

import edgekit
from edgekit.data.preprocess import ImageInput
from edgekit.errors import CheckFailed, EnvironmentFault, InputError
from edgekit.optimizer import embedding_graph
from edgekit.recipe import Preprocess
from edgekit.tensors import TensorSpec


def embedded(folder, kind="float[1,3,20,28]", opset=17, more="", **options):
    """A model that returns its input, so that the preprocessing shows."""
    text = (
        f'<ir_version: 7, opset_import: ["": {opset}]> g ({kind} x{more}) => ({kind} y) {{ y = Identity(x) }}'
    )
    onnx.save(onnx.parser.parse_model(text), folder / "in.onnx")
    return edgekit.optimize(
        folder / "in.onnx", output=folder / "out.onnx", embed_preprocessing=True, **options
    ).models[0]


def runner(result):
    options = ort.SessionOptions()
    options.register_custom_ops_library(onnxruntime_extensions.get_library_path())
    session = ort.InferenceSession(result.output, options)

    def run(image, kind="PNG", **others):
        file = io.BytesIO()
        image.save(file, kind)
        return session.run(None, {"image_bytes": np.frombuffer(file.getvalue(), np.uint8), **others})[0]

    return run


def noise(width, height):
    return Image.fromarray(np.random.default_rng(width).integers(64, 192, (height, width, 3), np.uint8))


def test_it_equals_pillow_and_numpy_with_settings_from_the_recipe(tmp_path):
    (tmp_path / "edgekit.toml").write_text(
        "[preprocess]\nmean = [10, 20, 30]\nstd = [50, 60, 70]\nbgr = true\n"
    )
    result = embedded(tmp_path, config=tmp_path / "edgekit.toml")
    onnx.checker.check_model(result.output, full_check=True)
    image = noise(61, 47)
    wanted = np.asarray(image.resize((28, 20), Image.Resampling.BILINEAR))[..., ::-1]
    pixels = runner(result)(image)[0].transpose(1, 2, 0) * [50, 60, 70] + [10, 20, 30]
    np.testing.assert_allclose(pixels, wanted, atol=1.001)
    assert abs(pixels - wanted).mean() < 0.02


@pytest.mark.parametrize(
    "settings",
    [
        *({"resize": "crop", "interpolation": name} for name in embedding_graph.INTERPOLATIONS),
        {"resize": "crop", "crop_share": 1.0},
        {"resize": "letterbox", "pad_color": (1, 2, 3), "bgr": True},
        {"resize": "letterbox", "pad_position": "top-left", "interpolation": "opencv-linear"},
    ],
    ids=str,
)
def test_it_equals_edgekits_preprocessing_at_any_size(tmp_path, settings):
    run = runner(embedded(tmp_path, **settings))
    target = ImageInput(TensorSpec("x", (1, 3, 20, 28), "float32"), Preprocess(**settings))
    sizes = [
        (28, 20),
        (1, 1),
        (300, 1),
        (2, 300),
        (64, 64),
        *np.random.default_rng(0).integers(2, 150, (40, 2)),
    ]
    for width, height in sizes:
        image = noise(width, height)
        np.testing.assert_allclose(run(image), target.tensor(image), atol=2, err_msg=f"{width}x{height}")


@pytest.mark.parametrize(
    ("kind", "shape", "dtype", "opset"),
    [
        ("uint8[n,20,28,3]", (1, 20, 28, 3), "uint8", 11),
        ("float[1,20,28]", (1, 20, 28), "float32", 9),
        ("float16[n,3,h,w]", (1, 3, 20, 28), "float16", 21),
    ],
)
def test_other_layouts_opsets_and_colour_modes(tmp_path, kind, shape, dtype, opset):
    run = runner(embedded(tmp_path, kind, opset, shape={"x": shape}, resize="letterbox"))
    target = ImageInput(TensorSpec("x", shape, dtype), Preprocess(resize="letterbox"))
    for mode in ("RGB", "RGBA", "L", "P"):
        image = noise(50, 31).convert(mode)
        got = run(image)
        assert got.dtype == dtype
        np.testing.assert_allclose(got.astype(float), target.tensor(image.convert("RGB")), atol=1)


def test_users_images_are_checked_and_odd_ones_named(tmp_path):
    (data := tmp_path / "data").mkdir()
    image, exif = noise(6, 5).resize((240, 200), Image.Resampling.BICUBIC), Image.Exif()
    exif[0x0112] = 6
    image.save(data / "colour.jpg")
    image.convert("L").save(data / "grey.jpg")
    image.save(data / "plain.png")
    image.save(data / "turned.jpg", exif=exif)
    image.save(data / "unread.bmp")
    image.convert("CMYK").save(data / "unread.jpg")
    result = embedded(tmp_path, data=data)
    assert (result.embedded.images, result.embedded.generated) == (6, False)
    assert result.embedded.jpeg_mean_levels < 1
    for warning, word in zip(result.warnings, ("EXIF", "BMP", "CMYK"), strict=True):
        assert word in warning


def test_it_goes_in_front_of_a_loop(tmp_path):
    result = embedded(tmp_path, more=", float[2] other", loop={"x": "y"})
    image = noise(28, 20)
    got = runner(result)(image, steps=np.array(2, np.int64), other=np.zeros(2, np.float32))
    np.testing.assert_array_equal(got[0].transpose(1, 2, 0), image)


def test_wrong_preprocessing_is_not_written(tmp_path, monkeypatch):
    monkeypatch.setattr(embedding_graph, "before_crop", lambda length, settings: length)
    with pytest.raises(CheckFailed, match="pixel levels"):
        embedded(tmp_path, resize="crop")
    assert not (tmp_path / "out.onnx").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"interpolation": "area"}, "cannot be embedded"),
        ({"kind": "float[1,3,h,w]"}, "--shape x="),
        ({"kind": "float[2,3,8,8]"}, "batch of 1"),
        ({"kind": "float[1,16]"}, "the model has 0"),
        ({"more": ", float[1,3,8,8] right"}, "the model has 2"),
        ({"mean": (1, 2)}, "mean has 2 values"),
    ],
)
def test_what_cannot_be_embedded_is_refused(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        embedded(tmp_path, **options)


def test_without_the_extra_it_says_how_to_install_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime_extensions", None)
    with pytest.raises(EnvironmentFault, match=r'pip install "\.\[extensions\]"'):
        embedded(tmp_path)
    assert edgekit.optimize(
        tmp_path / "in.onnx", output=tmp_path / "out.onnx", loop={"x": "y"}
    ).output.exists()
