"""Bundles from random graphs: the parameters lie on TIDL's grids, and sim.onnx is near float."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from PIL import Image

import edgekit
from edgekit import bundle
from tests.support.quantizing import assert_on_tidls_grids, sqnr_db
from tests.support.random_graphs import random_frames, random_graph
from tests.support.simulations import assert_same_on_every_host, run

FRAMES = 12
MEAN, STD = (123.7, 116.3, 103.5), (58.4, 57.1, 57.4)


def write_arrays(model, seed, folder):
    frames = random_frames(model, FRAMES, seed)
    np.savez(folder / "calib.npz", **{name: np.concatenate([f[name] for f in frames]) for name in frames[0]})
    return frames, {"calib": folder / "calib.npz"}


def write_images(model, seed, folder):
    (folder / "calib").mkdir()
    mean, std = (np.array(part, np.float32).reshape(3, 1, 1) for part in (MEAN, STD))
    frames = []
    for index, frame in enumerate(random_frames(model, FRAMES, seed)):
        pixels = np.rint(frame["x0"] * std + mean).clip(0, 255).astype(np.uint8)
        Image.fromarray(pixels[0].transpose(1, 2, 0)).save(folder / f"calib/{index:02}.png")
        frames.append({"x0": (pixels - mean) / std})
    return frames, {"calib": folder / "calib", "mean": MEAN, "std": STD}


def scales_of(sim):
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in sim.graph.initializer}
    return [constants[node.input[1]].item() for node in sim.graph.node if node.op_type.endswith("izeLinear")]


@pytest.mark.parametrize("image", [False, True], ids=["arrays", "images"])
@pytest.mark.parametrize("seed", [*range(10), 14, 23])
def test_bundles_of_random_graphs(seed, image, tmp_path):
    sdk = "8.6" if seed % 5 == 4 else "11.2"
    model = random_graph(seed, tables=seed % 3 == 2, arm=seed % 4 == 3, image=image)
    onnx.save(model, tmp_path / "random.onnx")
    frames, data = (write_images if image else write_arrays)(model, seed, tmp_path)

    folder = edgekit.compile(
        tmp_path / "random.onnx", output=tmp_path / "bundle", sdk=sdk, max_16bit=0, **data
    ).bundle

    manifest, sim = bundle.Bundle.open(folder).manifest, onnx.load(folder / bundle.SIM)
    assert bool(manifest.adapters) == image
    tried = frames + random_frames(model, 2, seed + 1)
    assert_on_tidls_grids(onnx.load(folder / bundle.MODEL))
    assert_same_on_every_host(sim, tried, tmp_path)
    assert set(np.frexp(scales_of(sim))[0]) == {0.5}
    assert sqnr_db(run(model, frames), run(sim, frames)) > 20
