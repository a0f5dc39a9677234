"""Each planted fault is blamed on its stage or layer, and the command that is offered works."""

import json
import os
import shlex
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from PIL import Image

from edgekit.bundle import Bundle
from edgekit.bundle.atomic import hash_files
from edgekit.cli import cli
from tests.support import ti_double
from tests.support.small_models import build, run

pytestmark = pytest.mark.skipif(os.name == "nt", reason="TI's tools need Linux")

BUNDLE = "Jo's $net; 1"
CHAIN = """(float[1,3,12,12] x) => (float[1,4,6,6] y) {
    a = Conv(x, wa)
    first = Relu(a)
    b = Conv(first, wb)
    second = Relu(b)
    y = Conv(second, wc)
}"""
BRIGHTEST_CHANNEL = """(float[1,3,8,8] x) => (float[1,3] y) {
    mixed = Conv(x, w)
    pooled = GlobalAveragePool(mixed)
    y = Flatten(pooled)
}"""


def edgekit(*arguments, code=0):
    result = CliRunner().invoke(cli, [*map(str, arguments), "--json"], catch_exceptions=False)
    assert result.exit_code == code, result.output
    return json.loads(result.stdout) | {"shown": result.stderr}


def follow(command):
    program, *arguments = shlex.split(command)
    assert program == "edgekit"
    return edgekit(*arguments)


def recompile(model, calib, *flags, code=0):
    return edgekit("compile", model, "--calib", calib, "-o", BUNDLE, "--overwrite", *flags, code=code)


def evaluate(*flags, bundle=BUNDLE, data="test.npy", code=0):
    return edgekit("eval", bundle, "--data", data, *flags, code=code)


def tools(folder="ti", **deviations):
    double = ti_double.install(Path(folder), sys.executable, **deviations)
    return "--toolchain", double.tools, "--toolchain-python", double.python


def rehash(bundle):
    replace(Bundle.open(Path(bundle)).manifest, files=hash_files(Path(bundle))).write(Path(bundle))


def losers(result):
    return [step["place"] for step in result["ladder"] if step["loses"]]


@pytest.fixture(scope="module")
def _original(tmp_path_factory):
    """Channels of unlike size, which equalisation scales, and frames that are redder than blue."""
    folder, rng = tmp_path_factory.mktemp("ladder"), np.random.default_rng(0)
    sizes = np.geomspace(0.2, 5, 8, dtype="f").reshape(8, 1, 1, 1)
    wa, wb = (rng.normal(0, 0.3, (8, inputs, 3, 3)).astype("f") for inputs in (3, 8))
    model = build(CHAIN, wa=wa * sizes, wb=wb / sizes.swapaxes(0, 1), wc=(4, 8, 3, 3))
    onnx.save(model, folder / "net.onnx")
    frames = rng.uniform(-1, 1, (2, 12, 1, 3, 12, 12)) + np.reshape([0.2, 0, -0.2], (3, 1, 1))
    for name, part in zip(("calib", "test"), frames.astype("f"), strict=True):
        np.save(folder / name, part)
    flags = ("--calib", folder / "calib.npy", "-o", folder / BUNDLE, *tools(folder / "ti"))
    edgekit("compile", folder / "net.onnx", *flags)
    return folder


@pytest.fixture(autouse=True)
def _project(_original, tmp_path, monkeypatch):
    shutil.copytree(_original, tmp_path / "project")
    monkeypatch.chdir(tmp_path / "project")


@pytest.fixture
def deploy(board):
    def deploy(bundle=BUNDLE, fault=None):
        double = ti_double.install(board.folder / "ti", str(board.python), fault=fault)
        Path("edgekit.toml").write_text(board.table(python=str(double.python)))
        edgekit("deploy", bundle, "--board", "tda4vm", "--name", "front")

    return deploy


def inside(path, tensor, frames):
    model = onnx.load(path)
    model.graph.output.append(onnx.ValueInfoProto(name=tensor))
    return np.stack([run(model, {"x": frame})[tensor] for frame in frames]).astype("f8")


def test_a_healthy_bundle_is_not_blamed_on_any_step(deploy):
    deploy()
    result = evaluate(*tools())
    assert (result["verdict"]["stage"], result["verdict"]["command"], result["warnings"]) == (
        "none",
        None,
        [],
    )
    assert [step["frames"] for step in result["ladder"]] == [12, 12, 2, 12]
    assert (losers(result), result["layers"]) == ([], [])
    assert result["shown"].splitlines()[-2].startswith("Verdict: No step")


def test_layers_are_measured_in_the_users_names_and_units():
    frames = 3 * np.load("test.npy")[:2]
    np.save("two.npy", frames)
    layers = {layer["tensor"]: layer for layer in evaluate("--layers", data="two.npy")["layers"]}
    assert list(layers) == ["x", "first", "second", "y"]
    scales = np.load(f"{BUNDLE}/check/scales.npz")["second"].reshape(-1, 1, 1)
    assert np.ptp(np.load(f"{BUNDLE}/check/scales.npz")["first"]) > 1
    wanted, stored = inside("net.onnx", "second", frames), inside(f"{BUNDLE}/sim.onnx", "second", frames)
    noise = np.square(stored * scales - wanted).sum()
    second = layers["second"]
    assert second["accumulated_sqnr_db"] == pytest.approx(
        10 * np.log10(np.square(wanted).sum() / noise), 1e-3
    )
    assert second["local_sqnr_db"] > second["accumulated_sqnr_db"]
    end = inside(f"{BUNDLE}/sim.onnx", "first", 100 * np.load("test.npy")).max()  # saturated
    first = inside("net.onnx", "first", frames) / np.load(f"{BUNDLE}/check/scales.npz")["first"].reshape(
        -1, 1, 1
    )
    assert layers["first"]["range_used"] == pytest.approx(first.max() / end, 1e-4)
    assert layers["first"]["clipped"] == pytest.approx((first > end).mean())
    assert layers["first"]["clipped"] > 0


def test_calibration_frames_are_recognised():
    np.save("mixed.npy", np.concatenate([np.load("calib.npy")[:3], np.load("test.npy")]))
    (warning,) = evaluate(data="mixed.npy")["warnings"]
    assert warning.startswith("3 of these 15 frame(s) are calibration frames")


def test_calibration_on_a_tenth_of_the_range():
    np.save("faint.npy", np.load("calib.npy")[:2] / 10)
    assert "too few" in recompile("net.onnx", "faint.npy")["warnings"][0]
    result = evaluate(code=1)
    assert (result["verdict"]["stage"], losers(result)) == ("calibration", ["sim"])
    assert all(repr(name) in result["warnings"][0] for name in ("first", "second", "y"))
    assert result["verdict"]["command"] is None  # it would have to calibrate on the test frames


def test_calibration_on_a_hundred_times_the_range():
    np.save("loud.npy", 100 * np.load("calib.npy"))
    recompile("net.onnx", "loud.npy")
    verdict = evaluate(code=1)["verdict"]
    assert (verdict["stage"], verdict["command"]) == ("calibration", None)


def damage(bundle, place):
    model = onnx.load(f"{bundle}/sim.onnx")
    weights = [node for node in model.graph.node if node.op_type == "Conv"][place].input[1]
    source = next((node.input[0] for node in model.graph.node if weights in node.output), weights)
    tensor = next(tensor for tensor in model.graph.initializer if tensor.name == source)
    tensor.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor)[..., ::-1], source))
    onnx.save(model, f"{bundle}/sim.onnx")
    rehash(bundle)


@pytest.mark.parametrize(("place", "tensor"), [(0, "first"), (1, "second"), (2, "y")])
def test_one_damaged_layer(place, tensor):
    damage(BUNDLE, place)
    result = evaluate(code=1)
    assert (result["verdict"]["stage"], result["verdict"]["layer"]) == ("quantization", tensor)
    assert [layer["tensor"] for layer in result["layers"] if layer["local_sqnr_db"] < 20] == [tensor]
    recipe = Bundle.open(Path(follow(result["verdict"]["command"])["bundle"])).manifest.recipe
    assert (recipe["layer_16bit"], recipe["calib"]) == ([tensor], "calib.npy")


@pytest.mark.parametrize(
    ("flags", "change"),
    [
        (["--bits", "16"], {"keep_on_arm": ["node_Conv_1", "node_Relu_2"], "bits": 16}),
        (["--max-16bit", "0"], {"max_16bit": 0.1}),
        (["--method", "tidl"], {"layer_16bit": ["second"], "method": "tidl"}),
    ],
)
def test_the_command_builds_on_the_bundles_own_settings(flags, change):
    recompile("net.onnx", "calib.npy", *flags)
    damage(BUNDLE, 1)
    retry = follow(evaluate(code=1)["verdict"]["command"])["bundle"]
    assert change.items() <= Bundle.open(Path(retry)).manifest.recipe.items()


def test_a_damaged_layer_is_found_where_the_output_still_looks_fair():
    model = onnx.load("net.onnx")
    model.graph.node[-1].output[0] = "branch"
    model.graph.node.append(onnx.helper.make_node("Add", ["branch", "level"], ["y"]))
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.full((1, 4, 1, 1), 25, "f"), "level"))
    onnx.save(model, "net.onnx")
    recompile("net.onnx", "calib.npy")
    assert evaluate()["verdict"]["stage"] == "none"
    damage(BUNDLE, 1)
    result = evaluate()
    assert (result["outputs"][0]["sqnr_db"] > 15, result["verdict"]["layer"]) == (True, "second")


def test_a_loose_limit_does_not_excuse_a_ruined_output():
    damage(BUNDLE, 1)
    assert evaluate("--max-mad", "1000", code=1)["verdict"]["stage"] == "quantization"


def test_the_command_names_the_users_model_while_that_is_unchanged():
    damage(BUNDLE, 1)
    retry = follow(evaluate(code=1)["verdict"]["command"])["bundle"]
    assert Bundle.open(Path(retry)).manifest.name == "net"
    onnx.save(build(CHAIN, wa=(8, 3, 3, 3), wb=(8, 8, 3, 3), wc=(4, 8, 3, 3)), "net.onnx")
    assert shlex.split(evaluate("--allow-stale", code=1)["verdict"]["command"])[2] == f"{BUNDLE}/float.onnx"


def test_a_healthy_bundle_has_no_layers_measured_unasked(monkeypatch):
    monkeypatch.setattr("edgekit.evaluate.layers.Layers.errors", lambda *_: pytest.fail("measured"))
    assert evaluate()["verdict"]["stage"] == "none"


def test_other_frames_of_the_same_name_are_not_taken_for_the_calibration_frames():
    np.save("calib.npy", np.load("calib.npy") / 2)
    damage(BUNDLE, 0)
    verdict = evaluate(code=1)["verdict"]
    assert verdict["command"] is None
    assert "The calibration frames have moved" in verdict["text"]


def test_a_remedy_is_offered_with_the_gain_that_it_gives():
    recompile("net.onnx", "calib.npy", "--max-16bit", "0")
    before = evaluate("--max-mad", "1e-9", code=1)
    after = evaluate(bundle=follow(before["verdict"]["command"])["bundle"])
    figures = [result["outputs"][0]["sqnr_db"] for result in (before, after)]
    assert "from {:.1f} to {:.1f} dB".format(*figures) in before["verdict"]["text"]
    assert figures[1] >= figures[0] + 1


def test_no_remedy_is_offered_where_none_helps():
    recompile("net.onnx", "calib.npy", "--bits", "16")
    verdict = evaluate("--max-mad", "1e-9", code=1)["verdict"]
    if verdict["command"]:  # one layer on the Arm may still gain
        verdict = evaluate("--max-mad", "1e-9", bundle=follow(verdict["command"])["bundle"], code=1)[
            "verdict"
        ]
    assert (verdict["stage"], verdict["command"]) == ("quantization", None)


def test_scores_that_collapse_beside_boxes():
    text = """(float[1,3,12,12] x) => (float[1,6,12,12] y) {
        boxes = Conv(x, w) scores = Conv(x, v, c) y = Concat<axis=1>(boxes, scores) }"""
    weights = {"w": np.full((4, 3, 1, 1), 200, "f"), "v": np.full((2, 3, 1, 1), 0.15, "f")}
    onnx.save(build(text, c=np.full(2, 0.5, "f"), **weights), "net.onnx")
    held = recompile("net.onnx", "calib.npy", code=1)["bundle"]
    verdict = evaluate(bundle=held, code=1)["verdict"]
    assert (verdict["stage"], verdict["layer"]) == ("quantization", "y")
    assert evaluate(bundle=follow(verdict["command"])["bundle"])["verdict"]["stage"] == "none"


def test_arrays_with_swapped_colour_channels():
    np.save("swapped.npy", np.load("test.npy")[:, :, ::-1])
    verdict = evaluate(data="swapped.npy")["verdict"]
    assert (verdict["stage"], "swapped" in verdict["text"]) == ("preprocessing", True)


def test_a_bundle_with_swapped_colour_channels():
    onnx.save(build(BRIGHTEST_CHANNEL, w=np.eye(3, dtype="f").reshape(3, 3, 1, 1)), "colour.onnx")
    rng = np.random.default_rng(0)
    for number in range(30):
        pixels = rng.integers(0, 150, (8, 8, 3)) + 100 * (np.arange(3) == number % 3)
        Path(f"images/{number % 3}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.astype(np.uint8)).save(f"images/{number % 3}/{number}.png")
    recompile("colour.onnx", "images", "--std", "255", "--bgr")
    task = ("--task", "classify", "--labels", "images")
    verdict = evaluate(*task, data="images", code=1)["verdict"]
    assert verdict["stage"] == "preprocessing"
    mended = evaluate(*task, data="images", bundle=follow(verdict["command"])["bundle"])
    assert (mended["verdict"]["stage"], mended["task"]["quantized"]) == ("none", 1)


@pytest.fixture
def colours():
    """A classifier that is always right, and labels that are wrong for a third of its frames."""
    onnx.save(build(BRIGHTEST_CHANNEL, w=np.eye(3, dtype="f").reshape(3, 3, 1, 1)), "colour.onnx")
    rng = np.random.default_rng(0)
    for number in range(30):
        pixels = rng.integers(0, 150, (8, 8, 3)) + 100 * (np.arange(3) == number % 3)
        folder = Path("images", str(number % 3 if number < 20 else (number + 1) % 3))
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{number}.png")
    recompile("colour.onnx", "images", "--std", "255")


def test_a_limit_that_float_misses_is_not_blamed_on_quantization(colours):
    result = evaluate("--task", "classify", "--labels", "images", "--min", "top1=0.99", data="images", code=1)
    assert (result["verdict"]["stage"], losers(result)) == ("float", [])


def test_the_recipes_labels_stay_with_its_frames(colours):
    Path("edgekit.toml").write_text('[eval]\ndata = "images"\nlabels = "images"\ntask = "classify"')
    assert evaluate(data="./images")["task"]["labelled"]
    other = evaluate(data=shutil.copytree("images", "others"))
    assert not other["task"]["labelled"]
    assert "were left out" in other["warnings"][0]


def test_frames_with_the_same_answer_are_ranked_by_error(colours):
    by_task, by_error = (evaluate(*flags, data="images") for flags in (("--task", "classify"), ()))
    assert [f["name"] for f in by_task["worst_frames"]] == [f["name"] for f in by_error["worst_frames"]]


def test_a_compiler_that_strays_is_told_from_the_board(deploy):
    straying = tools("stray", offsets={"y": 20})
    held = edgekit("compile", "net.onnx", "--calib", "calib.npy", "-o", BUNDLE, *straying, code=1)["bundle"]
    edgekit("accept", held)
    deploy()
    result = evaluate(*straying, code=1)
    assert (result["verdict"]["stage"], result["verdict"]["layer"]) == ("compiler", "y")
    assert result["ladder"][3]["against_previous"]["mad"] == 0
    retry = follow(result["verdict"]["command"])["bundle"]
    assert evaluate("--on", "emulator", *straying, bundle=retry)["verdict"]["stage"] == "none"


def test_stale_artifacts_on_the_board(deploy, board):
    deploy()
    np.save("louder.npy", 3 * np.load("calib.npy"))
    edgekit("compile", "net.onnx", "--calib", "louder.npy", "-o", "other", *tools())
    for file in Path("other/artifacts").glob("*.bin"):
        (board.bundles / "front/artifacts" / file.name).write_bytes(file.read_bytes())
    error = evaluate(code=1)["error"]
    assert error["cause"].startswith("The board is at fault")
    assert "_tidl_net.bin" in error["cause"]
    follow(error["remedy"].removeprefix("Run: "))
    assert evaluate()["verdict"]["stage"] == "none"


def test_a_board_that_returns_zeros(deploy):
    deploy(fault="zeros")
    cleared, unsure = evaluate(*tools(), code=1), evaluate(code=1)
    for result in (cleared, unsure):
        assert (result["verdict"]["stage"], losers(result), result["latency"]) == ("board", ["board"], None)
    assert ["not ruled out" in result["verdict"]["text"] for result in (cleared, unsure)] == [False, True]
    follow(cleared["verdict"]["command"])
