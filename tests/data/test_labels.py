import json
import unicodedata

import numpy as np
import pytest
from PIL import Image

from edgekit.data.labels import match
from edgekit.data.labels.boxes import read_boxes
from edgekit.data.labels.classes import read_classes
from edgekit.data.labels.masks import find_masks, read_mask
from edgekit.errors import InputError
from tests.support.tasks import frames_at


def touched(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return frames_at([root / name for name in names], root)


def classes_in(folder, text, names=(), encoding="utf-8"):
    (folder / "labels.csv").write_bytes(text.encode(encoding))
    return read_classes(folder / "labels.csv", touched(folder, "a 1.jpg", "é.PNG"), names, 10)[0]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        "a 1.jpg,3\né.PNG,7",
        "file;class\r\n\r\na 1.jpg;3,0\r\n;\r\né.PNG;7,0\r\n",
        'Test set, March\n\nclass\tfile\n3\t"a 1.jpg"\n7\té.PNG\n',
        "sep=|\nA 1 | 3\rÉ | 7",
        "a 1.jpg 3\né.PNG 7.000000e+00\n",
        ",path,width,label\n0,C:\\data\\a 1.jpg,9,3.0\n1,C:\\data\\é.png,9,7.0\n",
        unicodedata.normalize("NFD", "./é.PNG,7,,\n./a 1.jpg,3,,\n./a 1.jpg,3"),
    ],
)
def test_a_table_in_any_form(tmp_path, text, encoding):
    labels = classes_in(tmp_path, text, encoding=encoding)
    assert (labels.by_frame, labels.warnings()) == ({0: 3, 1: 7}, [])


def test_classes_by_name_and_by_wordnet_id(tmp_path):
    labels = classes_in(tmp_path, "a 1.jpg,Tabby cat\né.PNG,n014", ["n014 tench, Tinca", "tabby cat"])
    assert labels.by_frame == {0: 1, 1: 0}


def test_what_finds_no_partner_is_named(tmp_path):
    assert classes_in(tmp_path, "gone.jpg,1\na 1.jpg,3\né.PNG,").warnings() == [
        "1 frame(s) have no label and were not scored, such as é.PNG.",
        "1 label(s) have no frame, such as gone.jpg.",
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no row with a frame's name"),
        ("other.jpg,1", "No label"),
        ("a 1.jpg,1\na 1.jpg,2", "two labels"),
        ("a 1.jpg,1,2", "2 columns"),
        ("a 1.jpg,10", "from 0 to 9"),
        ("a 1.jpg,cat", "--classes"),
        ("a 1.jpg;1.000", "'1.000'"),
        ("a 1.jpg,1.5", "'1.5'"),
    ],
)
def test_a_table_that_cannot_be_read_for_certain_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        classes_in(tmp_path, text)


def test_class_folders(tmp_path):
    frames = touched(tmp_path, "dog/1.jpg", "cat/1.jpg", "cat/night/1.jpg")
    touched(tmp_path, ".cache/1.jpg", "cat/._1.jpg")
    labels, names = read_classes(tmp_path, frames, (), 2)
    assert (labels.by_frame, names) == ({0: 1, 1: 0, 2: 0}, ["cat", "dog"])
    assert read_classes(tmp_path, frames, ["dog", "ox", "cat"], 3)[0].by_frame == {0: 0, 1: 2, 2: 2}
    with pytest.raises(InputError, match="--classes"):
        read_classes(tmp_path, frames, (), 3)


def test_a_namesake_in_another_folder_does_not_get_the_label(tmp_path):
    frames = touched(tmp_path, "day/1.jpg", "night/1.jpg")
    assert match(frames, [("night/1.jpg", 5)], tmp_path).by_frame == {1: 5}
    assert match(frames[:1], [("day/1.jpg", 4), ("night/1.jpg", 5)], tmp_path).by_frame == {0: 4}
    with pytest.raises(InputError, match="several frames"):
        match(frames, [("1.jpg", 5)], tmp_path)


def test_masks_may_carry_a_tag(tmp_path):
    frames = touched(tmp_path, "ulm_1_leftImg8bit.png", "ulm_2_leftImg8bit.png")
    masks = touched(tmp_path, "ulm_1_gtFine_labelIds.png", "ulm_2_gtFine_labelIds.png")
    assert find_masks(tmp_path, frames).by_frame == dict(enumerate(masks.paths))


@pytest.mark.parametrize("mode", ["L", "P", "LA", "RGB", "RGBA", "I;16"])
def test_a_mask_in_any_mode_keeps_its_numbers(tmp_path, mode):
    values = np.array([[0, 1, 2], [255, 2, 1]], np.uint8)
    image = (
        Image.fromarray(values.astype(np.uint16)) if mode == "I;16" else Image.fromarray(values).convert(mode)
    )
    if mode == "P":
        image.putpalette(np.random.default_rng(0).bytes(768))
    image.save(tmp_path / "m.png")
    assert read_mask(tmp_path / "m.png").tolist() == values.tolist()


def test_a_mask_in_colours_is_refused(tmp_path):
    Image.new("RGB", (2, 2), (128, 64, 128)).save(tmp_path / "m.png")
    with pytest.raises(InputError, match="in colours"):
        read_mask(tmp_path / "m.png")


def coco_in(folder, names=(), classes=range(2), **changes):
    table = {
        "images": [{"id": 7, "file_name": "val/a.jpg"}, {"id": 8, "file_name": "b.jpg"}],
        "categories": [{"id": 44, "name": "Bus"}, {"id": 2, "name": "car"}],
        "annotations": [{"image_id": 7, "category_id": 44, "bbox": [1, 2, 3, 4]}],
    }
    (folder / "a.json").write_text(json.dumps(table | changes), "utf-8-sig")
    return read_boxes(folder / "a.json", touched(folder, "a.jpg", "b.jpg"), names, classes)[0].by_frame


@pytest.mark.parametrize(
    ("options", "number"),
    [({}, 1), ({"classes": range(1, 3)}, 2), ({"classes": range(3), "names": ["bus", "ox", "car"]}, 0)],
)
def test_coco_ids_become_the_models_classes(tmp_path, options, number):
    found = coco_in(tmp_path, **options)
    assert (found[0].rows.tolist(), len(found[1].rows)) == ([[1, 2, 4, 6, number, 0]], 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"classes": range(80)}, "2 categories, and the model 80"),
        ({"names": ["ox", "hen"]}, "No category"),
        ({"images": 3}, "not COCO JSON"),
        ({"annotations": [{"image_id": 7, "category_id": 2}]}, "lacks 'bbox'"),
        ({"annotations": [{"image_id": 7, "category_id": 5, "bbox": [0, 0, 1, 1]}]}, "category 5"),
        ({"annotations": [{"image_id": 7, "category_id": 2, "bbox": [0, 0, -1, 1]}]}, "has the box"),
    ],
)
def test_coco_files_that_do_not_fit_are_refused(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        coco_in(tmp_path, **options)


def test_a_table_from_excel_in_windows_1252(tmp_path):
    labels = classes_in(tmp_path, "a 1.jpg;Bär\r\né.PNG;cœur", ["cœur", "Bär"], "cp1252")
    assert labels.by_frame == {0: 1, 1: 0}
