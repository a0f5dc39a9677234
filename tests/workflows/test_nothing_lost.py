"""No command replaces what it cannot make again, or shows what it should not."""

import json
import os
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

import edgekit
from edgekit.bundle import Bundle, sha256
from edgekit.cli import cli
from tests.support import ti_double
from tests.support.small_models import build, random_frames
from tests.support.tidl_files import write_bundle


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = build("(float[1,3,8,8] x) => (float[1,4,6,6] y) { y = Conv(x, w) }", w=(4, 3, 3, 3))
    onnx.save(model, "net.onnx")
    np.save("frames.npy", random_frames(model, 8)["x"])
    Path("edgekit.toml").write_text("model = 'net.onnx'\ncalib = 'frames.npy'\nbundle = 'out'")


def run(*words):
    return CliRunner().invoke(cli, words, catch_exceptions=False)


def test_a_compiled_bundle_is_not_replaced_by_one_without_artifacts(tmp_path):
    double = ti_double.install(tmp_path / "ti", sys.executable, "11.2")
    edgekit.compile(toolchain=double.tools, toolchain_python=double.python)
    with pytest.raises(edgekit.InputError, match="is compiled"):
        edgekit.compile()
    assert edgekit.verify().ok
    assert not edgekit.compile(overwrite=True).compiled


@pytest.mark.parametrize("name", ["infer.py", "param.yaml", "README.md"])
def test_an_edited_file_in_the_bundle_stays(name):
    edgekit.compile()
    Path("out", name).write_text("mine")
    with pytest.raises(edgekit.InputError, match="was edited"):
        edgekit.compile()
    assert Path("out", name).read_text() == "mine"


@pytest.mark.parametrize(
    "line",
    [
        "optimize net.onnx -o a.onnx",
        *(f"pack --cpu -o a.{suffix}" for suffix in ("zip", "tar", "tar.gz")),
        "eval --html a.html",
        *(f"profile net.onnx --runs 1 --{kind} a.{kind}" for kind in ("csv", "xlsx", "html")),
    ],
)
def test_a_command_replaces_only_its_own_output(line):
    edgekit.compile()
    words, mine = line.split(), Path("out/sim.onnx").read_bytes()
    Path(words[-1]).write_bytes(mine)
    refused = run(*words)
    assert (refused.exit_code, Path(words[-1]).read_bytes()) == (2, mine)
    assert "--overwrite" in refused.stderr
    assert [run(*words, "--overwrite").exit_code, run(*words).exit_code] == [0, 0]


def test_a_full_disk_leaves_no_half_written_settings(monkeypatch):
    def full(file):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    before = set(os.listdir())
    with pytest.raises(edgekit.InputError, match="No space left"):
        edgekit.init("net.onnx", config="new.toml")
    assert set(os.listdir()) == before


@pytest.mark.parametrize("how", ["link", "entry"])
def test_nothing_from_outside_the_bundle_is_verified_or_packed(how):
    folder, secret = write_bundle(Path("ready"), compiled=True), Path("secret")
    secret.write_text("key")
    name = "artifacts/notes.txt" if how == "link" else "artifacts/../../secret"
    if how == "link":
        (folder / name).symlink_to(secret.absolute())
    manifest = Bundle.open(folder).manifest
    replace(manifest, files=manifest.files | {name: sha256(secret)}).write(folder)
    assert [fault.code for fault in edgekit.verify(folder).faults] == ["file-outside"]
    with pytest.raises(edgekit.CheckFailed, match="leads out of the bundle"):
        edgekit.pack(folder, output="a.zip")


def test_control_characters_in_names_reach_the_terminal_as_text():
    name = "a\x1b]0;b\x07\r\nPassed:\x9b"
    model = build("(float[1,3,8,8] x) => (float[1,4,6,6] y) { a = Conv(x, w) y = Sin(a) }", w=(4, 3, 3, 3))
    model.graph.node[1].name = model.graph.node[1].output[0] = model.graph.output[0].name = name
    onnx.save(model, "net.onnx")
    shown = "".join(run(*words).output for words in (["inspect"], ["compile", "-v"], ["inspect", name]))
    assert "a\\x1b]0;b\\x07\\r\\nPassed:\\x9b" in shown
    assert not set("\x1b\x07\r\x9b") & set(shown)


def test_a_report_says_that_it_embeds_pictures_and_can_leave_them_out():
    edgekit.compile()
    assert "embeds pictures" in run("eval", "--data=frames.npy", "--html=a.html").stdout
    assert "data:image" in Path("a.html").read_text()
    assert edgekit.eval(data="frames.npy", html="a.html", pictures=False).notes == ()
    assert "data:image" not in Path("a.html").read_text()


@pytest.mark.parametrize("depth", [40, 5000])
def test_deep_nesting_is_refused(depth):
    nested = "[" * depth + "]" * depth
    edgekit.compile()
    table = json.loads(Path("out/manifest.json").read_text()) | {"recipe": "?"}
    Path("out/manifest.json").write_text(json.dumps(table).replace('"?"', f'{{"a": {nested}}}'))
    assert run("verify").exit_code == 2
    Path("edgekit.toml").write_text(f"compile.tidl_options.a = {nested}")
    assert "more than 30 deep" in run("inspect", "net.onnx").stderr


def test_a_huge_inner_tensor_is_refused_before_it_is_computed():
    text = """(float[1,3,8,8] x) => (float[1,3,1,1] y) <float[4] scales = {1, 1, 9000, 9000}> {
        huge = Resize(x, , scales)
        y = GlobalAveragePool(huge)
    }"""
    onnx.save(build(text), "net.onnx")
    with pytest.raises(edgekit.InputError, match="'huge' of shape"):
        edgekit.compile()
