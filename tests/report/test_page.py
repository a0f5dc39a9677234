import base64
import io
import json
import math
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from PIL import Image

import edgekit
from edgekit import runners
from edgekit.cli import cli
from edgekit.runners import LatencySplit
from tests.support.small_models import build, random_frames, run, write_images
from tests.support.tidl_files import SHAPE, write_bundle

MARKUP = "<em id='a'>&amp;{{7}}\"路"  # valid in a file's name


@pytest.fixture(autouse=True)
def _in_a_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def report(tmp_path):
    return tmp_path / "report.html"


@pytest.fixture
def board_that(monkeypatch, tmp_path):
    """A bundle, and a stand-in for a board whose runs take 2 ms."""

    def install(compute):
        def infer(frame):
            return runners.Inference({"y": compute(frame["x"])}, 0.002, LatencySplit(1.25, 0.5, 0.25))

        @contextmanager
        def on_board(*arguments, **options):
            yield SimpleNamespace(run=infer)

        monkeypatch.setattr("edgekit.runners.tidl.on_board", on_board)
        return write_bundle(tmp_path / "bundle", compiled=True)

    return install


def compiled(model, folder, name="model"):
    onnx.save(model, folder / f"{name}.onnx")
    images = write_images(folder / "frames", (32, 48, 3))
    edgekit.compile(folder / f"{name}.onnx", folder / "frames", folder / "bundle", toolchain="none")
    return folder / "bundle", images.transpose(0, 3, 1, 2)[:, None].astype(np.float32)


def evaluate(*arguments):
    done = CliRunner().invoke(cli, ["eval", *map(str, arguments), "--json"], catch_exceptions=False)
    return done.exit_code, json.loads(done.stdout)


def pixels(image):
    data = base64.b64decode(image.get_attribute("src").partition(",")[2])
    return np.asarray(Image.open(io.BytesIO(data)), float)


def test_a_classifier_whose_names_are_all_markup(tmp_path, report, visit):
    model = build(
        """(float[1,3,32,48] x) => (float[1,6] y) {
        c = Conv(x, w)  r = Relu(c)  p = GlobalAveragePool(r)  f = Flatten(p)  y = Gemm(f, v) }""",
        w=(4, 3, 3, 3),
        v=(4, 6),
    )
    tensor = f"</style></title></svg>{MARKUP}{'long' * 40}"
    bundle, frames = compiled(onnx.compose.add_prefix(model, tensor), tmp_path, MARKUP)
    for path in list((tmp_path / "frames").iterdir()):
        path.rename(path.with_name(MARKUP + path.name))
    (tmp_path / "names.txt").write_text("".join(f"{MARKUP}{k}\n" for k in range(6)), "utf-8")
    result = edgekit.eval(bundle, data="frames", task="classify", classes="names.txt", html=report)

    page, worst = visit(report), result.worst_frames[0]
    assert page.locator("em").count() == 0
    assert page.title() == f"{MARKUP} · edgekit"
    assert page.locator("section").evaluate_all("all => all.map(one => one.id)") == [
        *("verdict", "task", "frames", "ladder", "layers", "outputs", "histograms"),
        *("offload", "latency", "sources"),
    ]
    assert page.locator("#outputs code").all_text_contents() == [tensor + "y"]
    assert {layer.tensor for layer in result.layers} == set(page.locator("#layers code").all_text_contents())
    assert page.locator("#frames h3").first.text_content() == f"{MARKUP}{worst.index}.png"
    ranking = np.argsort(-run(model, {"x": frames[worst.index]})["y"][0])[:5]
    assert page.locator("#frames .class").all_text_contents()[:5] == [f"{MARKUP}{k}" for k in ranking]
    assert f"{result.mad:.4g}" in page.inner_text("#verdict")
    assert "simulation" in page.inner_text("#verdict h2")
    assert "Not measured" in page.inner_text("#latency")


def test_masks_show_where_the_models_differ(board_that, report, visit):
    def flip_a_corner(x):
        y = x + 0.25
        y[0, 0, 0, 3] = 1000
        return y

    edgekit.eval(board_that(flip_a_corner), board="tda4vm", task="segment", html=report)
    frame = visit(report).locator(".frame").first
    before, after, marked = map(pixels, frame.locator("img").all())
    side = len(before) // 4
    centres, corner = np.s_[side // 2 :: side, side // 2 :: side], np.arange(16).reshape(4, 4) == 3
    np.testing.assert_array_equal(abs(before - after)[centres].max(2) > 20, corner)
    np.testing.assert_array_equal(marked[centres][..., 0] > 200, corner)
    assert "6.25% of pixels differ" in frame.inner_text()


def test_boxes_lie_where_the_model_puts_them(tmp_path, report, visit):
    model = build(
        """(float[1,3,32,48] x) => (float[1,8,4] boxes, float[1,8,2] scores) {
        c = Conv(x, w)  p = GlobalAveragePool(c)  q = Reshape(p, shape)  boxes = Add(q, b)  scores = Add(q, s)
        }""",
        w=np.full((8, 3, 1, 1), 1e-5, np.float32),
        shape=np.array([1, 8, 1]),
        b=np.tile(np.float32([12, 8, 36, 16]), (1, 8, 1)),
        s=np.float32([[[0.01, 0.9], *[[0.01, 0.01]] * 7]]),
    )
    bundle, _ = compiled(model, tmp_path)
    (tmp_path / "names.txt").write_text(f"cat\n{MARKUP}\n", "utf-8")
    edgekit.eval(bundle, data="frames", task="detect", box_format="xyxy", classes="names.txt", html=report)
    panels = visit(report).locator(".frame").first.locator(".picture").all()
    assert len(panels) == 2
    for panel in panels:
        box, whole = panel.locator(".box").bounding_box(), panel.bounding_box()
        found = [box["x"] - whole["x"], box["y"] - whole["y"], box["width"], box["height"]]
        assert np.array(found) * 48 / whole["width"] == pytest.approx([12, 8, 24, 8], abs=0.6)
        assert MARKUP in panel.text_content()


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("(float[1,5] x) => (float[1,5] y) { y = Relu(x) }", "around its largest difference"),
        ("(float[1,5] x) => (float y) { r = Relu(x)  y = ReduceSum<keepdims=0>(r) }", "around its largest"),
        ("(float[1,2,8,8] x) => (float[1,2,8,8] y) { y = Relu(x) }", "Output y, channel"),
        ("(float[1,2,8,8] x) => (int64[1,1,8,8] y) { r = Relu(x)  y = ArgMax<axis=1>(r) }", "pixels differ"),
    ],
)
def test_a_model_without_images_or_a_task(report, visit, text, shown):
    onnx.save(model := build(text), "model.onnx")
    np.savez("frames.npz", **random_frames(model, 4))
    edgekit.compile("model.onnx", "frames.npz", "bundle", toolchain="none")
    edgekit.eval("bundle", html=report)
    assert shown in visit(report).inner_text("main")


@pytest.mark.parametrize(
    ("error", "limit", "headline"),
    [
        (0.25, [], "Measured in simulation, with no limit on accuracy"),
        (0.25, ["--max-mad=0.3"], "Passed in simulation"),
        (0.25, ["--max-mad=0.2"], "Failed in simulation"),
        (math.nan, [], "Failed in simulation"),
        (math.inf, ["--task=segment"], "Failed in simulation"),
        (0.0, ["--task=segment"], "Measured in simulation, on too few frames to be sure"),
        (20.0, [], "Loses accuracy in simulation"),
        (50.0, [], "Failed in simulation"),
    ],
)
def test_the_verdict(tmp_path, report, visit, error, limit, headline):
    bundle = write_bundle(tmp_path / "bundle", error=error)
    code, result = evaluate(bundle, *limit, "--data", bundle / "check/frames.npz", "--html", report)
    page = visit(report)
    assert page.inner_text("section h2") == headline
    assert code == (1 if headline.startswith("Failed") else 0)
    assert all(failure in page.inner_text("#verdict") for failure in result["failures"])
    assert tmp_path.name not in page.content()


@pytest.mark.parametrize(
    ("sign", "gate", "shown"),
    [
        (-1, "--min=miou=0.9", "Missed: the minimum mean IoU of 90.00%."),
        (1, "--max-drop=miou=0.01", "not for certain: the limit of 1.00 points on the drop in mean IoU."),
    ],
)
def test_a_gate(board_that, report, visit, sign, gate, shown):
    evaluate(board_that(lambda x: sign * x), "--board=tda4vm", "--task=segment", gate, "--html", report)
    assert shown in visit(report).inner_text("#task")


def test_a_board_run_shows_its_latency(board_that, report, visit):
    edgekit.eval(board_that(lambda x: x + 0.25), board="tda4vm", html=report)
    latency = visit(report).inner_text("#latency")
    assert all(text in latency for text in ("on the board", "2 ms at the median", "Accelerator: 1.25 ms"))


def test_a_board_that_returns_zeros_has_no_latency(board_that, report, visit):
    edgekit.eval(board_that(np.zeros_like), board="tda4vm", html=report)
    page = visit(report)
    assert page.inner_text("#verdict h2") == "Failed on the board"
    assert " ms" not in page.inner_text("main")


def test_a_run_that_breaks_off_does_not_leave_an_earlier_pass(board_that, report, visit):
    def fall_silent(x):
        raise edgekit.EnvironmentFault(f"{MARKUP} went silent.", "Check the power.")

    bundle = board_that(fall_silent)
    assert edgekit.eval(bundle, data=bundle / "check/frames.npz", max_mad=1, html=report).ok
    assert evaluate(bundle, "--board=tda4vm", "--html", report)[0] == 3
    assert f"did not finish\n\n{MARKUP} went silent." in visit(report).inner_text("main")


@pytest.mark.parametrize("name", ["missing/report.html", "bundle/report.html", ".", "frames.npy"])
def test_a_bad_path_is_refused_before_the_run(board_that, tmp_path, name):
    def contents():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    bundle = board_that(lambda x: pytest.fail("it ran"))
    np.save("frames.npy", np.ones(SHAPE, np.float32))
    before = contents()
    with pytest.raises(edgekit.InputError, match="--html"):
        edgekit.eval(bundle, board="tda4vm", html=name)
    assert contents() == before
