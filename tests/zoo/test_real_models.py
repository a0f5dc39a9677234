"""Real models, judged by scorers that share no code with edgekit."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import edgekit

ZOO = Path(__file__).parents[3] / "shared" / "zoo"
pytestmark = pytest.mark.skipif(not ZOO.is_dir(), reason="the real models are not here")

MODELS = {
    "twinlitenet": ("camvid", {"std": 255}, 88),
    "ultraface": ("coco", {"mean": 127, "std": 128}, 91),
    "yolox_nano": ("coco", {"bgr": True}, 75),
}


def outside(script, *arguments):
    ran = subprocess.run([sys.executable, ZOO / script, *arguments], capture_output=True, text=True)
    return json.loads(ran.stdout)


@pytest.mark.parametrize(
    "name", [name if name == "ultraface" else pytest.param(name, marks=pytest.mark.slow) for name in MODELS]
)
def test_a_real_model_keeps_to_the_chips_format_and_eval_agrees_with_the_judge(name, tmp_path):
    images, preprocess, least_agreement = MODELS[name]
    model, bundle = ZOO / "models" / f"{name}.onnx", tmp_path / "bundle"
    built = edgekit.compile(model, ZOO / "images" / images / "calib", bundle, toolchain="none", **preprocess)
    assert not [warning for warning in built.warnings if "round the parameters" in warning]

    audit = outside("audit.py", bundle / "sim.onnx", bundle / "model/model.onnx")
    assert audit["faults"] == []
    assert audit["macs"]["int8"] >= 0.98

    judged = outside("judge.py", name, model, bundle / "sim.onnx")
    assert judged["agreement"] >= least_agreement
    assert edgekit.eval(bundle, data=ZOO / "images" / images / "test").mad == pytest.approx(
        judged["mad"], rel=0.02
    )
