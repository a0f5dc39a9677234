"""Each form in which people keep labels gives what the plain one does."""

import json

import cv2
import numpy as np
import pytest
from PIL import Image

from edgekit import InputError
from edgekit.data.frames import open_frames
from edgekit.data.labels.boxes import read_boxes
from edgekit.data.labels.classes import read_classes
from edgekit.data.labels.masks import find_masks, read_mask
from edgekit.recipe import Preprocess
from edgekit.tensors import TensorSpec
from tests.support.tasks import images, scored

MASK = np.random.default_rng(0).integers(0, 5, (6, 9), np.uint8)


def grey_palette(path):
    greys = np.uint8([3, 0, 4, 1, 2])
    image = Image.fromarray(np.argsort(greys).astype(np.uint8)[MASK])
    image.putpalette(np.repeat(greys, 3).tolist())
    image.save(path)


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("a.png", lambda path: cv2.imwrite(path, np.dstack([MASK] * 3).astype(np.uint16))),
        ("a.png", lambda path: cv2.imwrite(path, np.dstack([MASK] * 3).astype(np.uint16) * 257)),
        ("a.png", grey_palette),
        ("a.npy", lambda path: np.save(path, MASK[None].astype(np.int64))),
    ],
)
def test_a_mask(tmp_path, name, save):
    save(str(tmp_path / name))
    np.testing.assert_array_equal(read_mask(tmp_path / name, 5), MASK)


@pytest.mark.parametrize("beside", [False, True])
def test_arrays_of_classes_and_masks(tmp_path, beside):
    pixels, classes, masks = np.ones((2, 3, 6, 9), "f"), np.array([4, 1]), np.stack([MASK, MASK[::-1]])

    def saved(labels):
        np.savez(tmp_path / "set.npz", images=pixels, **({"labels": labels} if beside else {}))
        np.save(tmp_path / "labels.npy", labels)
        frames = open_frames(tmp_path / "set.npz", [TensorSpec("x", (1, 3, 6, 9))], Preprocess())
        return tmp_path / ("set.npz" if beside else "labels.npy"), frames

    assert read_classes(*saved(classes), (), 5)[0].by_frame == {0: 4, 1: 1}
    np.testing.assert_array_equal(read_mask(find_masks(*saved(masks)).by_frame[1]), masks[1])


def test_yolo_and_voc_boxes_score_as_coco_does(tmp_path):
    frames = images(tmp_path / "images", 2, (128, 32))
    for folder in ("yolo", "voc"):
        (tmp_path / folder).mkdir()
    boxes = [(16, 8, 64, 16), (64, 0, 32, 32)]
    table = {"images": [], "annotations": [], "categories": [{"id": k, "name": "ab"[k]} for k in (0, 1)]}
    for k, (x, y, w, h) in enumerate(boxes):
        table["images"].append({"id": k, "file_name": f"{k:03}.png"})
        table["annotations"].append({"image_id": k, "category_id": k, "bbox": [x, y, w, h]})
        (tmp_path / f"yolo/{k:03}.txt").write_text(
            f"{k} {(x + w / 2) / 128} {(y + h / 2) / 32} {w / 128} {h / 32}"
        )
        edges = f"<xmin>{x}</xmin><ymin>{y}</ymin><xmax>{x + w}</xmax><ymax>{y + h}</ymax>"
        item = f"<object><name>{'ab'[k]}</name><bndbox>{edges}</bndbox></object>"
        (tmp_path / f"voc/{k:03}.xml").write_text(f"<annotation>{item}</annotation>")
    (tmp_path / "coco.json").write_text(json.dumps(table))
    # In the square input, the first is exact and the second has an IoU of 0.72.
    rows = [{"y": np.float32([[8, 16, 40, 48, 0.9, 0]])}, {"y": np.float32([[32, 0, 48, 46, 0.8, 1]])}]
    options = {"frames": frames, "layout": "rows", "box_format": "xyxy", "shapes": {"y": (-1, 6)}}
    for name in ("coco.json", "yolo", "voc"):
        assert scored(rows, rows, "detect", labels=tmp_path / name, **options).float == pytest.approx(0.75)


@pytest.mark.parametrize(("name", "megabytes"), [("a.json", 513), ("a.csv", 65)])
def test_a_file_past_the_limit_is_refused(tmp_path, name, megabytes):
    with (tmp_path / name).open("wb") as file:
        file.truncate(megabytes << 20)
    with pytest.raises(InputError, match="more than"):
        (read_boxes if name == "a.json" else read_classes)(
            tmp_path / name, images(tmp_path, 1, (4, 4)), (), 2
        )
