import json
import tracemalloc

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from edgekit.errors import InputError
from edgekit.evaluate.tasks.precision import average_precision, matches
from edgekit.evaluate.tasks.task import Boxes
from edgekit.recipe import Preprocess
from tests.support.tasks import feeds, images, scored, task_on

IDS = (3, 17, 90)
CELLS = np.array([(x, y, s) for s in (8, 16, 32) for y in range(64 // s) for x in range(96 // s)])


def scene(rng):
    """True rows of x1, y1, x2, y2, class, crowd, and found rows with a score, often tied, and a class."""
    count = rng.integers(6)
    corners = rng.uniform(8, 28, (count, 2))
    truth = np.column_stack(
        [
            corners,
            corners + rng.uniform(14, 28, (count, 2)),
            rng.integers(3, size=count),
            rng.random(count) < 0.2,
        ]
    )
    near = truth[rng.integers(count, size=2 * count)] if count else np.array([[9, 9, 30, 30, 0, 0]])
    classes = np.where(rng.random(len(near)) < 0.2, 1, near[:, 4])
    boxes = near[:, :4] + rng.uniform(-3, 3, (len(near), 4))
    found = np.column_stack([boxes, rng.integers(1, 16, len(near)) / 16, classes])
    return truth, found[np.argsort(-found[:, 4], kind="stable")]


def entry(image, row, kind):
    return {"image_id": image, "category_id": IDS[int(kind)], "bbox": [*row[:2], *(row[2:4] - row[:2])]}


def coco_file(path, truths, size=(64, 64)):
    boxes = [
        entry(k, row, row[4]) | {"iscrowd": int(row[5])} for k, rows in enumerate(truths) for row in rows
    ]
    table = {
        "info": {},
        "images": [
            {"id": k, "file_name": f"{k:03}.png", "width": size[0], "height": size[1]}
            for k in range(len(truths))
        ],
        "categories": [{"id": id, "name": f"kind {id}"} for id in IDS[::-1]],
        "annotations": [box | {"id": k + 1, "area": 1} for k, box in enumerate(boxes)],
    }
    path.write_text(json.dumps(table))
    return path


def pycocotools(path, found):
    truth = COCO(path)
    results = truth.loadRes(
        [entry(k, row, row[5]) | {"score": row[4]} for k, rows in enumerate(found) for row in rows]
    )
    evaluation = COCOeval(truth, results, "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return evaluation.stats[:3], evaluation.eval["precision"][..., 0, 2].mean((0, 1))


@pytest.mark.parametrize("seed", range(4))
def test_map_equals_pycocotools(tmp_path, seed):
    rng = np.random.default_rng(seed)
    truths, found = zip(*(scene(rng) for _ in range(25)), strict=True)
    labels, fewer = coco_file(tmp_path / "a.json", truths), [rows[1:] for rows in found]
    options = {"frames": images(tmp_path, 25, (64, 64)), "labels": labels, "shapes": {"y": (1, -1, 6)}}
    score = scored(feeds(found), feeds(fewer), "detect", **options)
    (before, _), (after, by_class) = pycocotools(labels, found), pycocotools(labels, fewer)
    assert [metric.float for metric in score.metrics] == pytest.approx(before, abs=1e-9)
    assert [metric.quantized for metric in score.metrics] == pytest.approx(after, abs=1e-9)
    assert {c.name: c.quantized for c in score.per_class} == pytest.approx(
        {f"kind {id}": value for id, value in zip(IDS, by_class, strict=True)}
    )


def test_a_bootstrap_draw_equals_pycocotools_on_repeated_frames(tmp_path):
    rng = np.random.default_rng(9)
    scenes, weights = [scene(rng) for _ in range(30)], rng.multinomial(30, [1 / 30] * 30)
    for _, rows in scenes:
        rows[:, 4] = np.sort(rng.random(len(rows)).astype(np.float32))[::-1]
    frames = [matches(Boxes(f[:, :4], f[:, 4], f[:, 5]), t[:, :4], t[:, 4], t[:, 5] > 0) for t, f in scenes]
    truths, found = zip(*(scenes[k] for k in np.repeat(range(30), weights)), strict=True)
    wanted, _ = pycocotools(coco_file(tmp_path / "a.json", truths), found)
    assert average_precision(frames)[1](weights[None].astype(float))[0][0] == pytest.approx(wanted)


def outputs_in_every_layout():
    """Two objects in an input of 96x64; the first is found twice."""
    rng, count = np.random.default_rng(0), len(CELLS)
    centres = (CELLS[:, :2] + rng.uniform(-0.4, 1.2, (count, 2))) * CELLS[:, 2:]
    boxes = np.hstack([centres, rng.uniform(6, 20, (count, 2))])
    boxes[[13, 14, 55]] = (20, 14, 20, 12), (21, 14, 20, 12), (60, 40, 30, 20)
    presence, shares = np.full((count, 1), 0.001), rng.uniform(0.05, 0.3, (count, 3))
    presence[[13, 14, 55], 0], shares[[13, 14, 55], [2, 2, 0]] = (0.9, 0.8, 0.7), 1
    scores, xyxy = (
        presence * shares,
        np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2]),
    )
    scores[[13, 14, 55]] *= shares[[13, 14, 55]] == 1
    raw = np.hstack([boxes[:, :2] / CELLS[:, 2:] - CELLS[:, :2], np.log(boxes[:, 2:] / CELLS[:, 2:])])
    v5, v8 = np.hstack([boxes, presence, shares]), np.hstack([boxes, scores])
    softmax = np.hstack([scores, 1 - scores.sum(1, keepdims=True)])
    done, best, kinds = xyxy[[13, 55]], np.array([0.9, 0.7]), np.array([2, 0])
    return {
        "yolov5": ({"y": np.tile(v5, (3, 1))}, {}),
        "yolov8": ({"y": v8.T}, {}),
        "yolov8 transposed": ({"y": v8}, {}),
        "yolov8 in shares": ({"y": (v8 / [96, 64, 96, 64, 1, 1, 1]).T}, {}),
        "yolox decoded": ({"y": v5}, {}),
        "yolox raw": ({"y": np.hstack([raw, presence, shares])}, {}),
        "boxes-scores": ({"s": scores, "b": xyxy / [96, 64, 96, 64]}, {}),
        "boxes-scores centred": ({"b": boxes.T, "s": scores.T}, {}),
        "boxes-scores logits": ({"b": xyxy, "s": np.log((scores + 1e-9) / (1 - scores))}, {}),
        "boxes-scores background": ({"s": softmax, "b": xyxy}, {}),
        "boxes-scores background logits": ({"b": xyxy, "s": np.log(softmax + 1e-9) + 2}, {}),
        "boxes-scores yxyx": ({"b": xyxy[:, [1, 0, 3, 2]], "s": scores}, {"box_format": "yxyx"}),
        "rows padded": ({"y": np.pad(np.column_stack([done, best, kinds]), ((0, 98), (0, 0)))}, {}),
        "rows with a batch": ({"y": np.column_stack([[0, 0], done, kinds, best])}, {}),
        "rows and labels": ({"labels": kinds, "dets": np.column_stack([done, best])}, {}),
        "rows in three": ({"boxes": done, "labels": kinds, "scores": best, "count": np.array(2)}, {}),
    }


@pytest.mark.parametrize("layout", outputs_in_every_layout())
def test_every_layout_gives_the_same_boxes(layout):
    outputs, options = outputs_in_every_layout()[layout]
    outputs = {name: values[None] for name, values in outputs.items()}
    task = task_on([outputs], "detect", size=(96, 64), **options)
    answer = task.answer(outputs)
    assert f"--layout {layout.split()[0]}:" in task.notes[0]
    np.testing.assert_allclose(answer.xyxy, [[10, 8, 30, 20], [45, 30, 75, 50]])
    np.testing.assert_allclose(answer.scores, [0.9, 0.7], atol=1e-6)
    assert answer.classes.tolist() == [2, 0]


@pytest.mark.parametrize(("factor", "wanted"), [(1, 1), (0, 0), (np.nan, 0)])
def test_scores_that_vanish_score_nothing(factor, wanted):
    rows = outputs_in_every_layout()["yolox raw"][0]["y"]
    scorer = task_on(feeds([rows]), "detect", size=(96, 64)).scorer()
    scorer.add(0, *feeds([rows, rows * ([1] * 4 + [factor] * 4)]))
    assert (scorer.result().quantized, scorer.disagreement(0)) == (wanted, 1 - wanted)


def test_a_gate_fails_if_float_finds_nothing():
    rows = feeds([[[0, 0, 9, 9, 0.1, 0]]])
    assert "finds nothing" in scored(rows, rows, "detect", min={"map": 0.5}).failures[0]


def test_offsets_from_anchors_are_refused():
    rng = np.random.default_rng(0)
    with pytest.raises(InputError, match="negative size"):
        task_on([{"b": rng.normal(size=(1, 50, 4)), "s": rng.random((1, 50, 3))}], "detect")


@pytest.mark.parametrize(
    ("preprocess", "boxes"),
    [
        (Preprocess(), [[32, 16, 48, 48], [0, 0, 8, 16]]),
        (Preprocess(resize="letterbox"), [[32, 24, 48, 40], [0, 16, 8, 24]]),
        (Preprocess(resize="letterbox", pad_position="top-left"), [[32, 8, 48, 24], [0, 0, 8, 8]]),
        (Preprocess(resize="crop", crop_share=1), [[32, 16, 64, 48]]),
    ],
)
def test_labels_follow_the_preprocessing(tmp_path, preprocess, boxes):
    truth = np.array([[200, 50, 300, 150, 0, 0], [0, 0, 50, 50, 0, 0]], float)
    labels, frames = coco_file(tmp_path / "a.json", [truth], (400, 200)), images(tmp_path, 1, (200, 100))
    rows = feeds([[[*box, 0.9, 0] for box in boxes]])
    assert scored(rows, rows, "detect", labels=labels, frames=frames, preprocess=preprocess).float == 1


def test_a_frame_leaves_under_two_kilobytes():
    rng = np.random.default_rng(0)
    corners = rng.uniform(0, 50, (300, 2))
    (frame,) = feeds([np.column_stack([corners, corners + 9, rng.random(300), np.zeros(300)])])
    scorer = task_on([frame], "detect", confidence=0.95).scorer()
    scorer.add(0, frame, frame)
    tracemalloc.start()
    for index in range(1, 41):
        scorer.add(index, frame, frame)
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert kept < 40 * 2048
