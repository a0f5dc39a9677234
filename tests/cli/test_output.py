"""What the commands print: a line a stage, and a last line with the outcome and the next step."""

import logging
import threading

import numpy as np
import onnx
import pytest
from click.testing import CliRunner

from edgekit import progress
from edgekit.cli import cli
from tests.support.small_models import build, random_frames


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = """(float[1,3,8,8] x) => (float[1,4,4,3] y) {
        a = Conv(x, w)
        y = MaxPool<kernel_shape=[3,4]>(a)
    }"""
    onnx.save(model := build(text, w=(4, 3, 3, 3)), "net.onnx")
    np.save("frames.npy", random_frames(model, 8)["x"])
    np.save("test.npy", np.load("frames.npy")[..., ::-1])


def run(line):
    return CliRunner().invoke(cli, line.split(), catch_exceptions=False)


def test_each_command_ends_in_its_outcome_and_the_next_step():
    for line, outcome in {
        "inspect net.onnx": "Predicted:",
        "compile net.onnx --calib frames.npy -o out": "Not compiled:",
        "verify out": "Failed:",
        "eval out": "Result:",
        "eval out --data test.npy --max-mad 9": "Passed:",
        "eval out --data test.npy --max-mad 0": "Not passed:",
        "pack out --cpu -o out.zip": "Packed",
        "optimize net.onnx -o copy.onnx": "Done:",
        "profile net.onnx --runs 2": "Timed",
        "doctor --toolchain none": "Ready:",
        "init net.onnx": "Wrote",
    }.items():
        last = run(line).stdout.splitlines()[-1]
        assert last.startswith(outcome), line
        assert " Next: " in last, line


def test_compile_logs_a_line_a_stage_and_keeps_the_detail_for_verbose():
    brief, full = (run(f"compile net.onnx --calib frames.npy -o out {flag}") for flag in ("", "--verbose"))
    stages = ["Reading the model and frames", "Preparing the graph", "Quantizing", "Predicting the chip"]
    assert brief.stderr.splitlines() == [f"{stage}..." for stage in stages]
    assert "Fitting layers took" in full.stderr
    assert "loses most" in full.stdout
    assert "loses most" not in brief.stdout


def test_inspect_says_why_no_rewrite_helped_a_node():
    assert "declined by max-pool: its window or its strides are not square" in run("inspect net.onnx").stdout


def test_long_work_never_goes_silent(monkeypatch, caplog):
    reminded = threading.Event()
    monkeypatch.setattr(progress, "_SILENT_SECONDS", 0.01)
    monkeypatch.setattr(
        caplog.handler, "emit", lambda record: "50%" in record.getMessage() and reminded.set()
    )
    with caplog.at_level(logging.INFO, "edgekit"), progress.progress("Waiting", 2) as advance:
        advance(1)
        assert reminded.wait(30)
