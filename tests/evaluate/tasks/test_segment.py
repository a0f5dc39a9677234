import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import jaccard_score

from edgekit.errors import InputError
from edgekit.recipe import Preprocess
from tests.support.tasks import feeds, images, scored, task_on

SIZE = (16, 8)


def logits(channels):
    rng = np.random.default_rng(0)
    before = rng.normal(size=(6, channels, 8, 16))
    return before, before + rng.normal(0, 0.5, before.shape)


def labelled(folder, masks, size=SIZE):
    (folder / "masks").mkdir()
    for k, mask in enumerate(masks):
        Image.fromarray(mask.astype(np.uint8)).save(folder / f"masks/{k:03}.png")
    return {"labels": folder / "masks", "frames": images(folder / "images", len(masks), size), "size": SIZE}


@pytest.mark.parametrize(
    ("channels", "form"),
    [
        (4, lambda x: x),
        (4, lambda x: x.transpose(0, 2, 3, 1)),
        (4, lambda x: x.argmax(1)),
        (4, lambda x: x.argmax(1).astype(np.float32)),
        (4, lambda x: x.argmax(1, keepdims=True).astype(np.uint8)),
        (2, lambda x: x[:, 1:] - x[:, :1]),
        (2, lambda x: 1 / (1 + np.exp(x[:, 0] - x[:, 1]))),
    ],
)
def test_every_form_of_output_gives_scikit_learns_iou(channels, form):
    before, after = logits(channels)
    score = scored(feeds(form(before)), feeds(form(after)), "segment", size=SIZE)
    wanted = jaccard_score(before.argmax(1).ravel(), after.argmax(1).ravel(), average=None)
    assert [kind.quantized for kind in score.per_class] == pytest.approx(wanted)
    low, high = score.metrics[0].quantized_interval
    assert low < score.quantized == pytest.approx(wanted.mean()) and score.quantized < high


@pytest.mark.parametrize(
    ("void", "options"), [(255, {}), (11, {"ignore_index": 11}), (0, {"ignore_index": 0})]
)
def test_ignored_pixels_are_left_out(tmp_path, void, options):
    before, after = logits(4)
    truth = np.where(before[:, 0] > 1, void, (before + after[::-1]).argmax(1))
    score = scored(feeds(before), feeds(after), "segment", **labelled(tmp_path, truth), **options)
    kept, classes = truth != void, [k for k in range(4) if k != void]
    wanted = [
        jaccard_score(truth[kept], x.argmax(1)[kept], labels=classes, average="macro")
        for x in (before, after)
    ]
    assert [score.float, score.quantized] == pytest.approx(wanted)


def test_white_is_the_object_in_black_and_white_masks(tmp_path):
    before, after = logits(2)
    score = scored(feeds(before), feeds(after), "segment", **labelled(tmp_path, 255 * before.argmax(1)))
    assert [kind.float for kind in score.per_class] == [1, 1]


def test_labels_follow_a_letterbox_and_padding_does_not_count(tmp_path):
    truth = np.random.default_rng(0).integers(3, size=(1, 8, 8))
    before, after = (np.pad(truth, ((0, 0), (0, 0), (4, 4)), constant_values=pad) for pad in (1, 2))
    options = labelled(tmp_path, truth.repeat(3, 1).repeat(3, 2), (24, 24))
    options["preprocess"] = Preprocess(resize="letterbox")
    assert scored(feeds(before), feeds(after), "segment", **options).quantized == 1
    assert scored(feeds(before), feeds(after), "segment", **options | {"labels": None}).quantized == 1
    assert scored(feeds(before), feeds(after), "segment", **options | {"preprocess": None}).quantized < 0.5


def test_a_coarse_output_is_enlarged(tmp_path):
    coarse = logits(3)[0][:, :, :4, :8]
    truth = coarse.argmax(1).repeat(2, 1).repeat(2, 2)
    assert scored(feeds(coarse), feeds(coarse), "segment", **labelled(tmp_path, truth)).float == 1


def test_each_output_has_its_own_classes(tmp_path):
    before, after = logits(2)
    expected = [{"road": x[None], "lane": x[None]} for x in before]
    actual = [{"road": x[None], "lane": np.nan * y[None]} for x, y in zip(before, after, strict=True)]
    score = scored(expected, actual, "segment", size=SIZE)
    assert {c.name: c.quantized for c in score.per_class} == {
        "road: 0": 1,
        "road: 1": 1,
        "lane: 0": 0,
        "lane: 1": 0,
    }
    with pytest.raises(InputError, match="--task-output: road, lane"):
        task_on(expected, "segment", **labelled(tmp_path, before.argmax(1)))


@pytest.mark.parametrize(
    ("mask", "message"),
    [(np.full((8, 16), 11), "--ignore-index 11"), (np.zeros((16, 8)), "16x8 when upright")],
)
def test_masks_that_do_not_fit_are_refused_at_once(tmp_path, mask, message):
    with pytest.raises(InputError, match=message):
        task_on(feeds(logits(4)[0][:1]), "segment", **labelled(tmp_path, [mask]))
