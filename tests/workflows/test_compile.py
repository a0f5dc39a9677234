"""`edgekit compile` as a user meets it: what it prints, and what bad input leaves behind."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

from edgekit.cli import cli
from tests.support import ti_double
from tests.support.ordinary_models import after_conv, plain
from tests.support.small_models import random_frames

GOOD = ("compile", "net.onnx", "--calib", "frames.npy", "-o", "out")


def invoke(*arguments):
    return CliRunner().invoke(cli, arguments, catch_exceptions=False)


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


@pytest.fixture(autouse=True)
def good_bundle(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(plain(17), "net.onnx")
    np.save("frames.npy", random_frames(plain(17), 4)["x"])
    assert invoke(*GOOD).exit_code == 0
    return contents("out")


def test_json_is_one_object_with_the_promised_keys():
    result = json.loads(invoke(*GOOD, "--json").stdout)
    assert (result["bundle"], result["compiled"], type(result["warnings"])) == ("out", False, list)


def test_without_tools_the_last_line_says_so_and_verify_fails():
    last = invoke(*GOOD).stdout.splitlines()[-1]
    assert last.startswith("Not compiled")
    assert "--toolchain" in last
    assert "--toolchain" in last
    assert invoke("verify", "out").exit_code == 1


def with_nan():
    frames = np.load("frames.npy")
    frames[-1, 0, 0, 0, 0] = np.nan
    np.save("frames.npy", frames)


def free_size():
    onnx.save(after_conv("y = Relu(c)", inputs="float[1,3,H,W] x"), "net.onnx")


def write(name, content):
    return lambda: Path(name).write_bytes(content)


BAD = {
    "text as the model": (write("net.onnx", b"hello"), (), "not an ONNX model", ".onnx file"),
    "a cut model": (lambda: os.truncate("net.onnx", 300), (), "not an ONNX model", ".onnx file"),
    "no model": (lambda: os.remove("net.onnx"), (), "Cannot read the model", ".onnx file"),
    "an unknown operator": (
        lambda: onnx.save(after_conv("y = Nothing(c)"), "net.onnx"),
        (),
        "Nothing",
        "export",
    ),
    "an empty folder": (lambda: os.mkdir("empty"), ("--calib", "empty"), "empty", "image"),
    "a missing folder": (lambda: None, ("--calib", "absent"), "absent", "folder"),
    "wrong shape": (lambda: np.save("frames.npy", np.ones((4, 3, 9, 9), "f")), (), "9, 9", "8, 8"),
    "NaN": (with_nan, (), "NaN", "frame"),
    "a free size": (free_size, (), "free shape", "--shape x=1,3,SIZE,SIZE"),
    "a misspelt key": (write("edgekit.toml", b"[compile]\nmetod = 'tidl'"), (), "metod", "`method`"),
    "another's folder": (lambda: os.makedirs("mine/work"), ("-o", "mine"), "did not make", "-o"),
    "another's file in the bundle": (write("out/notes.txt", b"mine"), (), "notes.txt", "Move"),
}


@pytest.mark.parametrize("case", BAD)
def test_bad_input_gets_a_cause_and_a_next_step_and_changes_nothing(case):
    spoil, flags, cause, remedy = BAD[case]
    spoil()
    before = contents("."), set(Path().rglob("*"))
    result = invoke(*GOOD, *flags, "--json")
    error = json.loads(result.stdout)["error"]
    assert result.exit_code == 2
    assert cause in error["cause"]
    assert remedy in str(error)
    assert error["remedy"] in result.stderr
    assert (contents("."), set(Path().rglob("*"))) == before


def test_shape_fixes_a_free_size():
    free_size()
    assert invoke(*GOOD, "--shape", "x=1,3,8,8").exit_code == 0


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


@pytest.mark.skipif(sys.platform != "linux", reason="TI's tools run on Linux")
@pytest.mark.parametrize(("name", "code"), [("SIGTERM", 3), ("SIGKILL", -9)])
def test_a_compile_killed_half_way_leaves_the_last_bundle(good_bundle, tmp_path, board_python, name, code):
    double = ti_double.install(tmp_path / "ti", str(board_python), fault="hang")
    tools = ("--toolchain", double.tools, "--toolchain-python", double.python)
    (tmp_path / "temp").mkdir()
    environment = os.environ | {"TMPDIR": str(tmp_path / "temp")}
    command = [sys.executable, "-m", "edgekit", *GOOD, *tools]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as child:
        try:
            wait_until(lambda: '"child"' in double.record.read_text() or child.poll() is not None)
        finally:
            child.send_signal(getattr(signal, name))
        said = child.communicate(timeout=60)[1]
    assert child.returncode == code, said
    assert "Traceback" not in said
    assert name == "SIGKILL" or "Run the command again" in said
    assert contents("out") == good_bundle
    (hung,) = double.sessions()
    wait_until(lambda: not is_running(hung["pid"]) and not is_running(hung["child"]))

    assert invoke(*GOOD).exit_code == 0
    assert not list(Path().glob(".out*"))
