import yaml

from edgekit.bundle import Manifest, PixelAdapter, TensorSpec
from edgekit.recipe import Preprocess
from edgekit.tidl.params import write_params


def params(folder, shape, **fields):
    specs = {"inputs": (TensorSpec("x", shape),), "outputs": (TensorSpec("983", (1, 5)),)}
    write_params(Manifest(name="m", method="static", sdk="11.2", compiled=True, **specs, **fields), folder)
    return yaml.safe_load((folder / "param.yaml").read_text())


def test_an_adapted_input_is_uint8_and_not_normalised_twice(tmp_path):
    adapters, preprocess = {"x": PixelAdapter((9.0,), (2.0,), 1)}, Preprocess(mean=(9.0,), bgr=True)
    written = params(tmp_path, (1, 3, 8, 16), adapters=adapters, preprocess=preprocess)
    session = written["session"]
    assert session["input_details"] == [{"name": "x", "shape": [1, 3, 8, 16], "type": "tensor(uint8)"}]
    assert session["output_details"] == [{"name": "983", "shape": [1, 5], "type": "tensor(float)"}]
    assert session["input_mean"] is session["input_scale"] is None
    assert (written["preprocess"]["resize"], written["preprocess"]["reverse_channels"]) == ([8, 16], True)


def test_a_float_image_is_normalised_by_the_app(tmp_path):
    session = params(tmp_path, (1, 8, 8, 3), preprocess=Preprocess(mean=(1.0, 2.0, 3.0), std=(4.0,)))[
        "session"
    ]
    assert (session["input_mean"], session["input_scale"]) == ([1, 2, 3], [0.25] * 3)
    assert session["input_data_layout"] == "NHWC"


def test_other_inputs_get_no_preprocessing(tmp_path):
    assert params(tmp_path, (1, 10))["preprocess"] == {}
