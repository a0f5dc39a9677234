import gc
import tempfile
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from edgekit.data import arrays
from edgekit.data.frames import open_frames
from edgekit.errors import InputError
from edgekit.recipe import Preprocess
from edgekit.tensors import TensorSpec

STACK = np.random.default_rng(0).normal(size=(5, 1, 3, 6, 8)).astype(np.float32)
X = TensorSpec("x", (1, 3, 6, 8))
TWO = [X, TensorSpec("ids/0", (1,), "int64")]


@pytest.fixture(params=["save", "savez", "savez_compressed"])
def save(request, tmp_path):
    def write(array):
        path = tmp_path / ("frames.npy" if request.param == "save" else "frames.npz")
        getattr(np, request.param)(path, array)
        return path

    return write


def frames_of(source, *inputs):
    return open_frames(source, inputs or [X], Preprocess())


@pytest.mark.parametrize(
    ("saved", "count"),
    [
        (STACK, 5),
        (STACK[:, 0], 5),
        (STACK[:1], 1),
        (STACK[0], 1),
        (STACK[0, 0], 1),
        (STACK[:, 0].transpose(0, 2, 3, 1), 5),
        (STACK[0, 0].transpose(1, 2, 0), 1),
        (np.asfortranarray(STACK), 5),
        (STACK.astype(">f8"), 5),
    ],
)
def test_every_layout_gives_the_same_frames(save, saved, count):
    frames = frames_of(save(saved))
    np.testing.assert_array_equal(np.stack([frame["x"] for frame in frames]), STACK[:count], strict=True)
    assert (frames.adapters, frames.warnings) == ({}, [])


def test_channels_first_arrays_feed_a_channels_last_model(save):
    frame = frames_of(save(STACK), TensorSpec("x", (1, 6, 8, 3)))[-1]
    np.testing.assert_array_equal(frame["x"], STACK[-1].transpose(0, 2, 3, 1))


def test_threads_read_in_any_order(save):
    frames, order = frames_of(save(STACK)), np.random.default_rng(1).integers(0, 5, 60)
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(lambda index: frames[index]["x"], order)), STACK[order])


def test_frames_are_streamed_and_leave_no_file_behind(save, tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    path = save(np.ones((200, 1, 32768), np.float32))
    tracemalloc.start()
    total = sum(frame["x"][0, 0] for frame in frames_of(path, TensorSpec("x", (1, 32768))))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    gc.collect()
    assert total == 200
    assert peak < 200 * 32768 * 4 / 5
    assert not list(scratch.iterdir())


def test_a_folder_of_archives_feeds_several_inputs_by_name(tmp_path):
    np.savez(tmp_path / "a.npz", **{"ids/0": [0, 1, 2, 3], "x": STACK[:4], "notes": np.array([{}])})
    np.savez_compressed(tmp_path / "b.npz", **{"x": STACK[4], "ids/0": 4})
    frames = frames_of(tmp_path, *TWO)
    assert frames.names[3:] == ["a.npz[3]", "b.npz"]
    assert [frame["ids/0"].tolist() for frame in frames] == [[0], [1], [2], [3], [4]]
    np.testing.assert_array_equal([frame["x"] for frame in frames], STACK)


def test_only_raw_pixels_get_the_mean_and_std(save):
    frames = open_frames(save(STACK), [X], Preprocess(std=(255,)))
    np.testing.assert_array_equal(frames[0]["x"], STACK[0])
    pixels = np.uint8(np.abs(STACK) * 50)
    frames = open_frames(save(pixels), [X], Preprocess(mean=(10,), std=(255,)))
    np.testing.assert_allclose(frames[0]["x"], (pixels[0] - 10.0) / 255, 1e-6)


@pytest.mark.parametrize(("value", "cause"), [(np.nan, "NaN"), (-np.inf, "infinity"), (1e300, "do not fit")])
def test_a_frame_with_unusable_values_is_named(save, value, cause):
    spoilt = STACK.astype(np.float64)
    spoilt[3, 0, 1, 2, 3] = value
    with pytest.raises(InputError, match=rf"frames\.np.\[3\].*{cause}"):
        list(frames_of(save(spoilt)))


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (STACK[..., :7], "has shape"),
        (STACK.swapaxes(-1, -2), "has shape"),
        (STACK[:0], "no frames"),
        (np.array([{}]), "no pickled"),
    ],
)
def test_unusable_arrays_are_refused_on_opening(save, saved, cause):
    with pytest.raises(InputError, match=cause):
        frames_of(save(saved))


@pytest.mark.parametrize(
    ("ids", "cause"),
    [({}, "no array for"), ({"ids/0": [1, 2]}, "unequal"), ({"ids/0": [0.5] * 5}, "do not fit")],
)
def test_each_input_needs_its_own_values(tmp_path, ids, cause):
    np.savez(tmp_path / "a.npz", x=STACK, **ids)
    with pytest.raises(InputError, match=cause):
        frames_of(tmp_path, *TWO)[0]


@pytest.mark.parametrize("size", [0, 5, 60, 1500])
def test_a_cut_file_is_named(save, size):
    path = save(STACK)
    path.write_bytes(path.read_bytes()[:size])
    with pytest.raises(InputError, match=f"{path.name} is damaged"):
        frames_of(path)


@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
def test_a_flipped_byte_in_an_archive_is_noticed(tmp_path, write):
    write(path := tmp_path / "a.npz", np.random.default_rng(2).normal(size=(50, 3, 6, 8)))
    raw = bytearray(path.read_bytes())
    raw[30000] ^= 1
    path.write_bytes(raw)
    with pytest.raises(InputError, match="damaged"):
        frames_of(path)[0]


def test_an_archive_that_unpacks_beyond_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(arrays, "MAX_UNPACKED_BYTES", 1000)
    np.savez_compressed(tmp_path / "a.npz", STACK)
    with pytest.raises(InputError, match="unpacks to more than"):
        frames_of(tmp_path)


def test_a_file_of_too_many_frames_is_refused(tmp_path):
    np.save(tmp_path / "a.npy", np.zeros(2_000_001, np.uint8))
    with pytest.raises(InputError, match="more than 2,000,000 frames"):
        frames_of(tmp_path, TensorSpec("x", (1,)))


def test_channels_last_arrays_feed_an_input_without_a_batch_axis(save):
    frames = frames_of(save(STACK[:, 0].transpose(0, 2, 3, 1)), TensorSpec("x", (3, 6, 8)))
    np.testing.assert_array_equal([frame["x"] for frame in frames], STACK[:, 0])
