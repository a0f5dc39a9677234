"""Ordinary models through the whole of `compile`, and then through the board's old onnxruntime."""

from contextlib import ExitStack
from subprocess import PIPE, Popen

import numpy as np
import onnx
import pytest

import edgekit
from edgekit.bundle import FLOAT, MODEL, SIM
from tests.support.ordinary_models import ORDINARY, half_precision, plain
from tests.support.small_models import build, random_frames, run, write_images

LOADER = """import sys, onnxruntime
for line in sys.stdin:
    try:
        onnxruntime.InferenceSession(line.strip(), providers=["CPUExecutionProvider"])
        print("loaded in", onnxruntime.__version__, flush=True)
    except Exception as error:
        print(repr(error), flush=True)
"""


@pytest.fixture(scope="module")
def load_on_board(board_python):
    command = [board_python, "-c", LOADER]
    with ExitStack() as stack:
        children = []

        def load(path):
            if not children or children[-1].poll() is not None:  # a model can make it abort
                children.append(stack.enter_context(Popen(command, stdin=PIPE, stdout=PIPE, text=True)))
            print(path, file=children[-1].stdin, flush=True)
            answer = children[-1].stdout.readline().strip()
            if not answer.startswith("loaded"):
                children[-1].kill()
                children[-1].wait()
            return answer

        yield load


@pytest.fixture
def compiled(tmp_path, load_on_board):
    def compile_and_load(model, calib=None, **options):
        if model is not None:
            onnx.save(model, tmp_path / "net.onnx")
        if calib is None:
            np.savez(calib := tmp_path / "frames.npz", **random_frames(model or plain(17), 6))
        bundle = edgekit.compile(tmp_path / "net.onnx", calib, tmp_path / "out", **options).bundle
        assert [load_on_board(bundle / name) for name in (MODEL, SIM)] == ["loaded in 1.15.1"] * 2
        return bundle

    return compile_and_load


def assert_near(got, wanted, share):
    assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)
    got, wanted = got.astype(float), wanted.astype(float)
    assert np.linalg.norm(got - wanted) <= share * np.linalg.norm(wanted)


@pytest.mark.parametrize("case", ORDINARY)
def test_an_ordinary_model_compiles(compiled, case):
    bundle = compiled(ORDINARY[case], max_16bit=0)  # the board's onnxruntime cannot simulate 16 bits
    frames = random_frames(onnx.load(bundle / FLOAT), 6)
    feed = {name: values[0, ...] for name, values in frames.items()}
    wanted = run(bundle / FLOAT, feed)
    assert list(wanted) == [value.name for value in ORDINARY[case].graph.output]
    for file in (MODEL, SIM):
        got = run(bundle / file, feed)
        assert list(got) == list(wanted)
        for name in wanted:
            assert_near(got[name], wanted[name], 0.1)


@pytest.mark.parametrize("sdk", ["8.6", "9.2"])
@pytest.mark.parametrize("case", ["opset 7", "opset 24", "Gelu", "LayerNormalization", "Split evenly", "If"])
def test_older_sdks_and_tidls_own_calibration(compiled, case, sdk):
    bundle = compiled(ORDINARY[case], sdk=sdk, method="tidl" if sdk == "9.2" else "static", max_16bit=0)
    assert edgekit.eval(bundle).outputs[0].sqnr_db > 15


def test_a_model_all_in_float16_is_offloaded(compiled):
    assert edgekit.eval(compiled(half_precision())).outputs[0].sqnr_db > 25


def test_weights_in_a_side_file(compiled, tmp_path):
    model = plain(17)
    onnx.save(model, tmp_path / "net.onnx", save_as_external_data=True, location="net.data", size_threshold=0)
    bundle = compiled(None)
    (tmp_path / "net.data").unlink()
    feed = {"x": random_frames(model, 1)["x"][0]}
    np.testing.assert_array_equal(run(bundle / FLOAT, feed)["y"], run(plain(17), feed)["y"])
    with pytest.raises(edgekit.InputError, match=r"side file.*net\.data"):
        compiled(None)


CONV = "y = Conv<pads = [1,1,1,1]>"
TO_PLANES = "t = Transpose<perm = [0,3,1,2]>"


@pytest.mark.parametrize(
    ("shape", "body", "extra"),
    [
        ([1, 3, 8, 10], f"{CONV}(x, w)", ""),
        ([1, 1, 8, 10], f"{CONV}(x, w)", ""),
        ([1, 8, 10, 3], f"{TO_PLANES}(x) {CONV}(t, w)", ""),
        ([1, 8, 10, 1], f"{TO_PLANES}(x) {CONV}(t, w)", ""),
        ([1, 8, 10, 3], f"s = Add(x, x) {TO_PLANES}(s) {CONV}(t, w)", ""),
        ([1, 3, 8, 10], f"{CONV}(x, w) z = Identity(x)", ", float[1,3,8,10] z"),
        ([1, 3, 8, 10], f"{CONV}(x, w)", ", float[1,3,8,10] x"),
    ],
)
def test_image_models_take_pixels_and_keep_their_borders(compiled, tmp_path, shape, body, extra):
    channels_last = shape[1] == 8
    channels = shape[3 if channels_last else 1]
    model = build(f"(float{shape} x) => (float[1,4,8,10] y{extra}) {{ {body} }}", w=(4, channels, 3, 3))
    mean, std = [200.0, 90.0, 150.0][:channels], [60.0, 50.0, 70.0][:channels]
    image = write_images(tmp_path / "images", (8, 10, 3) if channels == 3 else (8, 10))[0].reshape(
        1, 8, 10, -1
    )
    bundle = compiled(model, tmp_path / "images", mean=mean, std=std)

    order = (0, 1, 2, 3) if channels_last else (0, 3, 1, 2)
    feed = {"x": np.float32((image - np.array(mean)) / std).transpose(order)}
    border = np.pad(np.zeros((6, 8), bool), 1, constant_values=True)
    on_board = feed if extra.endswith(" x") else {"x": image.transpose(order)}
    for got in (run(bundle / MODEL, on_board), run(bundle / SIM, feed)):
        for name, wanted in run(model, feed).items():
            assert_near(got[name], wanted, 0.05)
            assert_near(got[name][..., border], wanted[..., border], 0.05)
