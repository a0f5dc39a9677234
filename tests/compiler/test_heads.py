"""How a model ends: cuts, masks, and detectors with and without TI's meta architectures."""

import json
import re
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

from edgekit.bundle import Bundle
from edgekit.bundle.atomic import hash_files
from edgekit.cli import cli
from tests.support import ti_double
from tests.support.small_models import build, random_frames, run

COMPILE = ("compile", "net.onnx", "--calib", "frames.npy", "-o", "out")
META = ("--meta-arch-type", "6", "--prototxt", "my heads.prototxt")
PROTOTXT = """name: "tiny"  # a comment, with input: "none"
tidl_yolo {
  yolo_param { input: "head" anchor_width: [8.0, 16.0] }
  yolo_param: { input: 'coarse'; anchor_width: 1e1 }
  detection_output_param { background_label_id: -1 code_type: CODE_TYPE_YOLO_X }
  in_width: 8 in_height: 8
  output: "y"
}"""


def invoke(*arguments):
    return CliRunner().invoke(cli, arguments, catch_exceptions=False)


def succeed(*arguments):
    result = invoke(*arguments, "--json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def refuse(*arguments):
    result = invoke(*arguments)
    assert result.exit_code == 2, result.output
    return result.stderr


def use(model):
    onnx.save(model, "net.onnx")
    frames = random_frames(model, 4)["x"]
    np.save("frames.npy", frames)
    return frames


def segmenter(end="y = Identity(scores)", classes=5, **weights):
    body = f"a = Conv<pads=[1,1,1,1]>(x, w) r = Relu(a) scores = Conv(r, v) {end}"
    text = f"(float[1,3,8,8] x) => (float[N,C,H,W] y) {{ {body} }}"
    return build(text, w=(8, 3, 3, 3), v=(classes, 8, 1, 1), **weights)


def detector(nms=False):
    """Two heads. Its output is [1, 80, 6]: boxes of up to 640, and two scores."""
    kept = "st = Transpose<perm=[0,2,1]>(scores) kept = NonMaxSuppression(boxes, st, most)"
    text = f"""(float[1,3,8,8] x) => (float[1,80,6] y {", int64[K,3] kept" * nms}) {{
        a = Conv<pads=[1,1,1,1]>(x, w) r = Relu(a)
        head = Conv(r, v) coarse = Conv<strides=[2,2], pads=[1,1,1,1]>(r, u)
        halved = Mul(head, half)
        f = Reshape(halved, flat) g = Reshape(coarse, flat) all = Concat<axis=2>(f, g)
        t = Transpose<perm=[0,2,1]>(all) s = Sigmoid(t)
        unit, scores = Split<axis=2>(s, parts) boxes = Mul(unit, size)
        y = Concat<axis=2>(boxes, scores) {kept * nms} }}"""
    numbers = {"flat": np.array([1, 6, -1]), "parts": np.array([4, 2]), "most": np.array([5])}
    weights = {"w": (8, 3, 3, 3), "v": (6, 8, 1, 1), "u": (6, 8, 3, 3)}
    return build(text, size=np.float32(640), half=np.float32(0.5), **numbers, **weights)


def probed(path, name, frame):
    model = onnx.load(path)
    model.graph.output.append(onnx.ValueInfoProto(name=name))
    return run(model, {"x": frame})[name]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path(META[-1]).write_text(PROTOTXT)


@pytest.fixture
def double(tmp_path):
    found = ti_double.install(tmp_path / "ti", sys.executable)
    return found, ("--toolchain", str(found.tools), "--toolchain-python", str(found.python))


@pytest.mark.parametrize("end", ["y = Identity(scores)", "y = Softmax<axis=1>(scores)"])
def test_argmax_gives_an_offloaded_mask_and_eval_counts_its_pixels(end, double):
    frames, tools = use(segmenter(end)), double[1]
    result = succeed(*COMPILE, "--argmax", *tools)
    assert result["offload"]["cpu_nodes"] == []
    assert result["expected"]["outputs"][0]["pixels"] == 64 * result["expected"]["frames"]
    differing = 0
    for frame in frames:
        wanted = run("net.onnx", {"x": frame})["y"].argmax(1, keepdims=True)
        masks = [run(f"out/{name}.onnx", {"x": frame})["y"] for name in ("float", "sim", "model/model")]
        assert {(mask.dtype.name, mask.shape) for mask in masks} == {("uint8", (1, 1, 8, 8))}
        np.testing.assert_array_equal(masks[0], wanted)
        differing += int((masks[1] != wanted).sum())
    for place in ("sim", "emulator"):
        (output,) = succeed("eval", "out", "--data", "frames.npy", "--on", place, *tools)["outputs"]
        assert (output["pixels"], output["differing_pixels"]) == (256, differing)
    assert f"{differing} of 256" in invoke("eval", "out", "--data", "frames.npy").stdout


def test_an_argmax_on_the_arm_is_explained():
    use(segmenter("y = Softplus(scores)"))
    (warning,) = succeed("inspect", "net.onnx", "--argmax")["warnings"]
    assert "cannot be offloaded" in warning
    assert "Softplus" in warning


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (segmenter(classes=257), "257 classes"),
        (segmenter(classes=1), "2 classes or more"),
        (segmenter("y = Transpose<perm=[0,2,3,1]>(scores)"), "--cut scores"),
    ],
)
def test_argmax_refuses_what_is_no_mask(model, words):
    use(model)
    assert words in refuse(*COMPILE, "--argmax")


def test_cut_ends_every_model_at_the_named_tensors():
    frame = use(detector())[0]
    succeed(*COMPILE, "--cut", "coarse", "--cut", "r", "--cut", "r")
    for name in ("float", "sim", "model/model"):
        results = run(f"out/{name}.onnx", {"x": frame})
        assert list(results) == ["coarse", "r"]
        for tensor, values in results.items():
            wanted = probed("net.onnx", tensor, frame)
            assert np.abs(values - wanted).mean() < 0.05 * np.abs(wanted).mean()


def test_an_unknown_cut_lists_the_closest():
    use(detector())
    assert "closest are: coarse" in refuse("inspect", "net.onnx", "--cut", "corse")


def test_the_file_sets_cut_and_argmax():
    use(detector())
    Path("edgekit.toml").write_text("[compile]\ncut = ['head']\nargmax = true")
    assert succeed("inspect", "net.onnx")["notes"] == ["Output 'head' is now a uint8 mask of 6 classes."]
    assert succeed("inspect", "net.onnx", "--no-argmax")["notes"] == []


@pytest.mark.parametrize("method", ["static", "tidl"])
def test_boxes_and_scores_never_share_a_scale(method):
    frame = use(detector())[0]
    succeed(*COMPILE, "--method", method)
    wanted, got = (run(path, {"x": frame})["y"][..., 4:] for path in ("net.onnx", "out/sim.onnx"))
    assert np.abs(got - wanted).mean() < 0.02
    assert succeed("eval", "out")["ok"]


def test_eval_fails_when_scores_are_0_beside_good_boxes():
    use(detector())
    succeed(*COMPILE)
    model = detector()
    model.graph.node[-1].output[0] = "joined"
    for name, value in (("step", np.float32(2.51)), ("zero", np.uint8(0))):
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.array(value), name))
    model.graph.node.append(onnx.helper.make_node("QuantizeLinear", ["joined", "step", "zero"], ["q"]))
    model.graph.node.append(onnx.helper.make_node("DequantizeLinear", ["q", "step", "zero"], ["y"]))
    onnx.save(model, "out/sim.onnx")
    manifest = Bundle.open(Path("out")).manifest
    Path("out/manifest.json").unlink()
    replace(manifest, files=hash_files(Path("out"))).write(Path("out"))
    ran = invoke("eval", "out", "--json")
    result = json.loads(ran.stdout)
    assert result["outputs"][0]["sqnr_db"] > 49
    assert ran.exit_code == 1
    assert "is 0 on every frame at index 4, 5 of axis 2" in result["failures"][0]


@pytest.mark.parametrize("command", [COMPILE, ("inspect", "net.onnx")])
def test_nms_without_a_prototxt_says_what_stays_and_how_to_offload_it(command):
    use(detector(nms=True))
    (note,) = succeed(*command)["notes"]
    for words in ("on the Arm", "1 NonMaxSuppression", "--meta-arch-type", "--prototxt", "head, coarse"):
        assert words in note


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"head"', '"370"', "Candidate head tensors: head, coarse"),
        ("input: 'coarse';", "", "would drop the convolution that gives 'coarse'"),
        ("input:", "other:", "names no head"),
        ('"head"', '"y"', "is an output"),
        ("YOLO_X", "YOLO_V8", "Use type 8"),
        ("tidl_yolo", "caffe_ssd", "does not fit the caffe_ssd block"),
        ("tidl_yolo", "model", "needs one tidl_yolo block"),
        ('"y"', '"dets"', "the model has ['y']"),
        ("in_width: 8", "in_width: 640", "in_width 640"),
        ("\n}", "", "is not a prototxt"),
        ("16.0]", "16.0", "is not a prototxt"),
    ],
)
def test_a_wrong_prototxt_fails_before_frames_are_read(old, new, words):
    onnx.save(detector(), "net.onnx")
    Path(META[-1]).write_text(PROTOTXT.replace(old, new))
    assert words in refuse(*COMPILE, *META)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (META[:2], "go together"),
        (META[2:], "go together"),
        ((*META, "--meta-arch-type", "1"), "no meta architecture 1"),
        ((*META, "--prototxt", "absent"), "Cannot read"),
        ((*META, "--prototxt", "net.onnx"), "not a prototxt"),
        ((*META, "--keep-on-arm", "Sigmoid"), "hands to TIDL"),
        ((*META, "--keep-on-arm", "Conv"), "computed on the Arm"),
    ],
)
def test_wrong_meta_architecture_flags(flags, words):
    use(detector())
    assert words in refuse("inspect", "net.onnx", *flags)


@pytest.mark.parametrize("nms", [False, True])
def test_tidl_gets_the_tail_and_the_heads_keep_their_units(nms):
    frame = use(detector(nms))[0]
    text = PROTOTXT.replace('output: "y"', 'output: "y"' + ' output: "kept"' * nms)
    Path(META[-1]).write_text(text)
    result = succeed(*COMPILE, *META)
    assert (result["offload"]["subgraphs"], result["offload"]["cpu_nodes"]) == (1, [])
    assert succeed("inspect", "net.onnx", *META)["after"]["cpu_nodes"] == []
    assert any("has no NMS" in warning for warning in result["warnings"]) != nms
    manifest = Bundle.open(Path("out")).manifest
    assert "deny_list:layer_name" not in manifest.options
    assert "prototxt" in manifest.approximate["y"]
    assert "model/model.prototxt" in manifest.files
    assert Path("out/model/model.prototxt").read_text() == text
    assert [spec.name for spec in manifest.outputs] == ["y", "kept"][: 1 + nms]
    for head in ("head", "coarse"):
        wanted, got = (probed(path, head, frame) for path in ("net.onnx", "out/model/model.onnx"))
        assert np.abs(got - wanted).mean() < 0.05 * np.abs(wanted).mean()


def test_the_compiler_gets_the_prototxt_by_a_plain_path(double, monkeypatch):
    from edgekit.hosts.local import LocalHost

    use(detector())
    sent = {}

    def put(self, source, destination):
        sent[destination] = source.read_bytes()
        Path(destination).parent.mkdir(exist_ok=True)
        shutil.copyfile(source, destination)

    monkeypatch.setattr(LocalHost, "put", put)
    # The double has no detection layer, so it leaves the tail on the Arm.
    result = json.loads(invoke(*COMPILE, *META, *double[1], "--json").stdout)
    assert result["faults"][0]["code"] == "offload-differs"
    options = double[0].sessions()[0]["options"]
    assert (options["model_type"], options["object_detection:meta_arch_type"]) == ("OD", "6")
    path = options["object_detection:meta_layers_names_list"]
    assert re.fullmatch(r"/[\w/.-]+", path)
    assert sent[path].decode() == PROTOTXT
