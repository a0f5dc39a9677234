"""Bundles from random graphs: TIDL leaves the model alone, and sim.onnx is what it then computes."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from PIL import Image

import edgekit
from edgekit import bundle
from tests.support.random_graphs import random_frames, random_graph
from tests.support.simulations import assert_equals_reference, assert_same_on_every_host, run
from tests.support.ti_double import reference

FRAMES = 12  # so few that TIDL calibrates on them all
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


def sqnr_db(expected, found):
    signal, result = (
        np.concatenate([frame[name].ravel() for frame in frames for name in expected[0]])
        for frames in (expected, found)
    )
    return 10 * np.log10(np.square(signal).sum() / np.square(signal - result).sum())


@pytest.mark.parametrize("image", [False, True], ids=["arrays", "images"])
@pytest.mark.parametrize("seed", [*range(10), 14, 23])
def test_bundle_is_what_the_integer_reference_computes(seed, image, tmp_path):
    sdk = "8.6" if seed % 5 == 4 else "11.2"
    model = random_graph(seed, tables=seed % 3 == 2, arm=seed % 4 == 3, image=image)
    onnx.save(model, tmp_path / "random.onnx")
    frames, data = (write_images if image else write_arrays)(model, seed, tmp_path)

    folder = edgekit.compile(tmp_path / "random.onnx", output=tmp_path / "bundle", sdk=sdk, **data).bundle

    manifest, sim = bundle.Bundle.open(folder).manifest, onnx.load(folder / bundle.SIM)
    assert manifest.options["advanced_options:calibration_frames"] == str(FRAMES)
    assert bool(manifest.adapters) == image
    tried = frames + random_frames(model, 2, seed + 1)
    feeds = [manifest.board_feed(frame) for frame in tried]
    expected = reference.run(onnx.load(folder / bundle.MODEL), manifest.options, feeds[:FRAMES], feeds, sdk)
    assert expected.changed == []
    assert_equals_reference(sim, tried, expected, manifest.approximate)
    assert_same_on_every_host(sim, tried, tmp_path)
    assert set(np.frexp(scales_of(sim))[0]) == {0.5}
    assert sqnr_db(run(model, frames), expected.outputs[:FRAMES]) > 20
