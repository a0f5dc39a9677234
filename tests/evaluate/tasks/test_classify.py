import io

import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn.metrics import recall_score, top_k_accuracy_score

from edgekit.cli.terminal import Screen
from edgekit.cli.terminal.eval import show_task
from edgekit.errors import InputError
from tests.support.tasks import feeds, scored, task_on


def right_on(count, of):
    return feeds(np.eye(2)[(np.arange(of) >= count).astype(int)])


def column(path, classes):
    path.write_text("\n".join(map(str, classes)))
    return path


def test_top1_and_top5_equal_scikit_learns(tmp_path):
    rng = np.random.default_rng(0)
    truth = rng.integers(12, size=200)
    before = rng.normal(size=(200, 12)) + 2 * np.eye(12)[truth]
    after = before + rng.normal(size=before.shape)
    score = scored(feeds(before), feeds(after), "classify", labels=column(tmp_path / "y.txt", truth))
    agreement = scored(feeds(before), feeds(after), "classify")
    for k, metric, agreed in zip((1, 5), score.metrics, agreement.metrics, strict=True):
        wanted = [top_k_accuracy_score(truth, side, k=k) for side in (before, after)]
        assert [metric.float, metric.quantized, metric.drop] == pytest.approx(
            [*wanted, wanted[0] - wanted[1]]
        )
        assert agreed.quantized == pytest.approx(top_k_accuracy_score(before.argmax(1), after, k=k))
    assert [c.quantized for c in score.per_class] == pytest.approx(
        recall_score(truth, after.argmax(1), average=None)
    )


@pytest.mark.parametrize(("right", "frames"), [(160, 200), (40, 40), (0, 40), (950, 1000)])
def test_the_interval_is_near_the_exact_binomial_one(right, frames):
    score = scored(right_on(frames, frames), right_on(right, frames), "classify")
    exact = tuple(binomtest(right, frames).proportion_ci())
    assert score.metrics[0].quantized_interval == pytest.approx(exact, abs=np.ptp(exact) / 8)


def test_the_drops_interval_is_paired(tmp_path):
    labels = column(tmp_path / "y.txt", [0] * 400)
    (metric,) = scored(right_on(300, 400), right_on(296, 400), "classify", labels=labels).metrics
    assert np.ptp(metric.drop_interval) < np.ptp(metric.float_interval) / 3


@pytest.mark.parametrize(
    ("right", "frames", "limits", "passed", "enough"),
    [
        (198, 200, {"min": {"top1": 0.9}}, True, True),
        (150, 200, {"min": {"top1": 0.9}}, False, True),
        (180, 200, {"min": {"top1": 0.9}}, True, False),
        (180, 200, {"max_drop": {"top1": 0.01}}, False, True),
        (5, 5, {"max_drop": {"top1": 0.01}}, True, False),
    ],
)
def test_gates(right, frames, limits, passed, enough):
    expected, actual = right_on(frames, frames), right_on(right, frames)
    expected[0] = actual[0] = right_on(0, 1)[0]  # one class alone would decide nothing
    score = scored(expected, actual, "classify", **limits)
    assert (score.gates[0].passed, not score.failures, score.enough_frames) == (passed, passed, enough)
    assert any("Too few frames" in warning for warning in score.warnings) != enough


def test_wrong_labels_do_not_pass_a_limit_on_the_drop(tmp_path):
    labels, answers = column(tmp_path / "y.txt", [1] * 40), right_on(40, 40)
    score = scored(answers, answers, "classify", labels=labels, max_drop={"top1": 0.01})
    assert "no better than guessing" in score.failures[0]


@pytest.mark.parametrize(
    ("before", "after"), [([0.9, 0.2], [0.6, 0.6]), ([3.0, -2.0], [0.2, 0.2]), ([7, 3], [7, 4])]
)
def test_one_number_is_a_probability_a_logit_or_a_class(before, after):
    assert scored(feeds(before), feeds(after), "classify").quantized == 0.5


def test_nan_is_no_answer():
    assert scored(right_on(3, 3), feeds(np.full((3, 2), np.nan)), "classify").quantized == 0


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        ("classify", {"min": {"miou": 0.5}}, "Use one of: top1"),
        ("classify", {"min": {"top1": 90}}, "out of range"),
        ("classify", {"max_drop": {"top1": 1}}, "out of range"),
        ("classify", {"task_output": "z"}, "Choose from: y"),
        ("classify", {"layout": "rows"}, "needs --task detect"),
        (None, {"min": {"top1": 0.5}}, "needs --task"),
        ("segment", {}, r"outputs are y \[1, 2\]"),
        ("detect", {}, r"outputs are y \[1, 2\]"),
    ],
)
def test_settings_that_cannot_work_are_refused(task, options, message):
    with pytest.raises(InputError, match=message):
        task_on(right_on(2, 2), task, **options)


def test_the_terminal_shows_both_models_and_the_names(tmp_path):
    labels, classes = column(tmp_path / "y.txt", "aaab"), column(tmp_path / "names.txt", "ab")
    score = scored(right_on(3, 4), right_on(2, 4), "classify", labels=labels, classes=classes)
    show_task(Screen(text := io.StringIO(), verbose=True), score)
    assert "class a 100.00% 66.67% 33.33%" in " ".join(text.getvalue().split())
