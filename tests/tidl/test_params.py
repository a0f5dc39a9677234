from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image

from edgekit.bundle import Manifest
from edgekit.compiler.application import app_limits, write_params
from edgekit.data.preprocess import ImageInput
from edgekit.recipe import Preprocess
from edgekit.tensors import TensorSpec
from edgekit.tidl.options import META_ARCH_TYPE
from tests.support.ti_apps import App

REAL = Path(__file__).parents[3] / "shared/artifacts/midas-am62a-no-netbin"
IMAGE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (64, 96, 3), np.uint8))
WIDE, SQUARE = TensorSpec("x", (1, 3, 8, 16)), TensorSpec("x", (1, 3, 28, 28))
SCORES, MAP = (TensorSpec("983", (1, 5)),), (TensorSpec("983", (1, 1, 8, 16)),)
MASK = (TensorSpec("mask", (1, 1, 8, 16), "uint8"),)


def manifest(spec, outputs, *, adapted=True, options=(), **settings):
    preprocess = Preprocess(mean=(9.0, 50.0, 70.0), std=(4.0,), **settings)
    adapter = adapted and ImageInput(spec, preprocess).adapter
    return Manifest(
        name="m",
        method="static",
        sdk="11.2",
        compiled=True,
        inputs=(spec,),
        outputs=outputs,
        preprocess=preprocess,
        adapters={spec.name: adapter} if adapter else {},
        options=dict(options),
    )


@pytest.mark.parametrize(
    ("model", "task"),
    [
        (manifest(WIDE, MASK, bgr=True), "segmentation"),
        (manifest(SQUARE, SCORES, resize="crop"), "classification"),
        (manifest(TensorSpec("x", (1, 8, 16, 3)), MASK, adapted=False), "segmentation"),
        (manifest(TensorSpec("x", (1, 8, 16, 3), "uint8"), MASK), "segmentation"),
    ],
)
def test_tis_apps_feed_the_tensor_that_we_feed(model, task, tmp_path):
    write_params(model, tmp_path)
    app = App(tmp_path)
    ours = model.board_feed({"x": ImageInput(model.inputs[0], model.preprocess).tensor(IMAGE)})["x"]
    np.testing.assert_array_equal(app.tensor(IMAGE), ours, strict=True)
    assert (app.task, app.runtime, app_limits(model)) == (task, "onnxrt", [])
    assert (app.model, app.artifacts) == (tmp_path / "model/model.onnx", tmp_path / "artifacts")


@pytest.mark.parametrize(
    ("model", "limit"),
    [
        (manifest(WIDE, MASK, resize="letterbox"), "They stretch"),
        (manifest(WIDE, MASK, resize="crop"), "They stretch"),
        (manifest(SQUARE, SCORES), "shorter side"),
    ],
)
def test_where_they_feed_another_the_bundle_says_so(model, limit, tmp_path):
    write_params(model, tmp_path)
    ours = model.board_feed({"x": ImageInput(model.inputs[0], model.preprocess).tensor(IMAGE)})["x"]
    assert (App(tmp_path).tensor(IMAGE) != ours).any()
    assert [limit in text for text in app_limits(model)] == [True]


def test_decoded_boxes_are_drawn_with_their_label_and_score(tmp_path):
    outputs = (TensorSpec("dets", (2, 5)), TensorSpec("labels", (2,), "int64"))
    write_params(manifest(WIDE, outputs, options={META_ARCH_TYPE: "6"}), tmp_path)
    app = App(tmp_path)
    rows = app.boxes([np.array([[4, 2, 16, 8, 0.75]] * 2), np.array([7, 9])])
    assert (app.task, rows[1].tolist()) == ("detection", [0.25, 0.25, 1, 1, 9, 0.75])


@pytest.mark.parametrize(
    ("model", "limit"),
    [
        (manifest(WIDE, MAP), "post-processing of your own"),
        (manifest(TensorSpec("x", (1, 10)), SCORES, adapted=False), "cannot run"),
        (manifest(TensorSpec("x", (1, 1, 8, 8)), SCORES, adapted=False), "cannot run"),
        (manifest(TensorSpec("x", (2, 3, 8, 8)), SCORES), "cannot run"),
    ],
)
def test_other_models_are_described_with_their_limit(model, limit, tmp_path):
    write_params(model, tmp_path)
    assert [limit in text for text in app_limits(model)] == [True]


@pytest.mark.skipif(not REAL.is_dir(), reason="needs a real param.yaml")
def test_we_describe_a_zoo_model_as_ti_does(tmp_path):
    shape = (1, 3, 256, 256)
    write_params(
        manifest(TensorSpec("input.1Net_IN", shape), (TensorSpec("983", (1, 1, 256, 256)),)), tmp_path
    )
    ours, theirs = (yaml.safe_load((folder / "param.yaml").read_text()) for folder in (tmp_path, REAL))
    assert ours.keys() == theirs.keys()
    differing = {
        key
        for part in ("session", "preprocess")
        for key, value in theirs[part].items()
        if ours[part].get(key, "absent") != value
    }
    assert differing == {
        "model_path",
        "run_dir",
        "runtime_options",
        "target_device",
        "add_flip_image",
        "pad_color",
    }
    np.testing.assert_array_equal(App(tmp_path).tensor(IMAGE), App(REAL).tensor(IMAGE))
