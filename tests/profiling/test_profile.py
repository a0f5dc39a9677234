"""`profile` on this machine. No test depends on how long anything really takes."""

import json
import statistics
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx
import pytest
from ml_dtypes import bfloat16

from edgekit.profiling.gemm import parse_sizes
from edgekit.profiling.machine import Setup, open_machine
from edgekit.profiling.subjects import names_of
from edgekit.profiling.timing import on_provider
from tests.support.tidl_files import write_bundle

# The real runtime on a clock that only its runs move. Run N of a session takes N ms, but the first takes
# 100 times what the second does, and the profiler doubles all. Only runs through an IOBinding exist.
SLOW_START = """
import json, time
import onnxruntime
now = 0.0
time.perf_counter = lambda: now
class Session(onnxruntime.InferenceSession):
    run, count = None, 0
    def run_with_iobinding(self, binding):
        global now
        self.count += 1
        ms = 200 if self.count == 1 else self.count
        now += ms * (1 + self.get_session_options().enable_profiling) / 1000
        super().run_with_iobinding(binding)
    def end_profiling(self):
        path = super().end_profiling()
        events = json.load(open(path))
        for k, event in enumerate(e for e in events if e["name"].endswith("_kernel_time")):
            event.update(ts=10**6 * k, dur=(300, 100)[k % 2] * (100 if k < 2 else 1))
        json.dump(events, open(path, "w"))
        return path
onnxruntime.InferenceSession = Session
"""
SUBCLASS = """
import json, os, onnxruntime
class Session(onnxruntime.InferenceSession):
    {}
onnxruntime.InferenceSession = Session
"""


@pytest.fixture
def patch_runtime(tmp_path, monkeypatch):
    """Has the measuring process run some code first."""

    def patch(code):
        (tmp_path / "site").mkdir()
        (tmp_path / "site/sitecustomize.py").write_text(code)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))

    return patch


def save(text, path, opsets='"": 13'):
    onnx.save(onnx.parser.parse_model(f"<ir_version: 8, opset_import: [{opsets}]> g {text}"), path)


def test_a_first_run_100_times_slower_and_the_profiler_are_left_out(profile, patch_runtime):
    patch_runtime(SLOW_START)
    [model] = profile("net.onnx", "--runs", 21)[1]["models"]
    expected = list(range(2, 23))
    cuts = statistics.quantiles(expected, n=100, method="inclusive")
    assert model["runs_ms"] == pytest.approx(expected)
    assert model["latency"] == pytest.approx(
        {f"p{p}_ms": cuts[p - 1] for p in (90, 95, 99)}
        | {"median_ms": 12, "mean_ms": 12, "min_ms": 2, "max_ms": 22, "split": None}
    )
    assert "vary widely" in model["warnings"][0]
    [model] = profile("net.onnx", "--runs", 1)[1]["models"]
    assert [(n["name"], n["op"], n["ms"]) for n in model["nodes"]] == [
        ("square", "MatMul", 0.3),
        ("bend", "Tanh", 0.1),
    ]


def test_a_loop_and_a_bundle_side_by_side(profile, tmp_path):
    save(
        """(float[4,4] x) => (float[4,4] y) <int64 n = {3}, bool go = {1}> {
        [steps] y = Loop(n, go, x) <body = b (int64 i, bool c, float[4,4] s) => (bool d, float[4,4] t) {
            d = Identity(c)  [step] t = Tanh(s) }> }""",
        "loop.onnx",
    )
    status, result = profile("loop.onnx", write_bundle(tmp_path / "bundle"))
    loop, bundle = result["models"]
    nodes = {node["name"]: (node["inside"], node["calls"]) for node in loop["nodes"]}
    assert (status, nodes["steps"], nodes["step"]) == (0, ("", 1), ("steps", 3))
    assert (loop["on"], bundle["on"], len(bundle["runs_ms"])) == ("host", "sim", 3)
    assert "says nothing about the accelerator" in bundle["warnings"][0]


def test_an_output_may_change_its_size_between_runs(profile):
    save(
        "(float[999] x) => (int64[1,?] y) { r = RandomNormalLike(x)  t = Relu(r)  y = NonZero(t) }",
        "odd.onnx",
    )
    assert profile("odd.onnx", "--runs", 9)[0] == 0


def test_a_classifier_that_returns_dictionaries_is_timed_and_not_called_damaged(profile):
    save(
        """(float[N,2] x) => (seq(map(int64, float)) odds) {
        p = Softmax(x)  odds = ai.onnx.ml.ZipMap<classlabels_int64s = [0, 1]>(p) }""",
        "zip.onnx",
        '"": 13, "ai.onnx.ml": 1',
    )
    assert {total["op"] for total in profile("zip.onnx")[1]["models"][0]["operators"]} == {
        "Softmax",
        "ZipMap",
    }


def test_a_logged_error_gives_no_latency(profile, patch_runtime):
    patch_runtime("import os; os.write(2, b'[E:onnxruntime:Default, call.cc:1] The device is lost')")
    status, result = profile("net.onnx")
    assert (status, "The device is lost" in result["error"]["cause"]) == (1, True)


def test_settings_reach_the_session(profile, patch_runtime):
    patch_runtime(
        SUBCLASS.format("""def __init__(self, model, **given):
        s = given["sess_options"]
        told = [s.intra_op_num_threads, s.graph_optimization_level.name, given["provider_options"]]
        json.dump(told, open("told.json", "w"))
        super().__init__(model, **given)""")
    )
    flags = "--threads 1 --optimization basic --provider-option cpu:odd=7 --shape x=5,4,4"
    [model] = profile("net.onnx", *flags.split())[1]["models"]
    with open("told.json") as told:
        assert json.load(told) == [1, "ORT_ENABLE_BASIC", [{"odd": "7"}]]
    assert (model["shapes"], model["warnings"]) == (
        {"x": [5, 4, 4]},
        ["CPUExecutionProvider may have ignored odd."],
    )


def test_a_custom_operator_needs_its_library(profile):
    package = find_spec("onnxruntime_extensions") or pytest.skip("needs the `extensions` extra")
    folder = Path(package.origin).parent  # importing the package would import PyTorch
    [library] = (path for path in folder.glob("_extensions_pydll*") if path.suffix in (".so", ".pyd"))
    save(
        "(float[8] x) => (float[8] y, float[8] z) { y, z = ai.onnx.contrib.NegPos(x) }",
        "own.onnx",
        '"": 13, "ai.onnx.contrib": 1',
    )
    status, result = profile("own.onnx")
    assert (status, "--custom-ops" in result["error"]["remedy"]) == (2, True)
    assert profile("own.onnx", "--custom-ops", library)[1]["models"][0]["operators"][0]["op"] == "NegPos"


@pytest.mark.parametrize(
    ("listed", "code", "cause"),
    [
        ("[]", 3, "did not start"),
        ("['OddExecutionProvider']", 1, "took no node"),
    ],
)
def test_a_provider_never_falls_back_quietly(profile, patch_runtime, listed, code, cause):
    patch_runtime(
        SUBCLASS.format(f"""def __init__(self, model, sess_options, **given):
        super().__init__(model, sess_options, ["CPUExecutionProvider"])
    def get_providers(self): return {listed} + super().get_providers()""")
        + "onnxruntime.get_available_providers = lambda: ['OddExecutionProvider', 'CPUExecutionProvider']"
    )
    status, result = profile("net.onnx", "--provider", "odd")
    assert (status, cause in result["error"]["cause"]) == (code, True)


@pytest.mark.parametrize(
    ("flags", "code", "cause"),
    [
        ("net.onnx --provider NoSuchExecutionProvider", 3, "It has "),
        ("--gemm --provider nosuch", 3, "no provider 'nosuch'"),
        ("net.onnx --runs 0", 2, "`runs`"),
        ("net.onnx --cpu", 2, "--cpu"),
        ("net.onnx --shape z=1", 2, "'z'"),
        ("net.onnx --csv net.onnx", 2, "not a .csv file"),
        ("net.onnx --csv a --xlsx a", 2, "same file"),
        ("net.onnx --sizes 8", 2, "--gemm"),
        ("net.onnx missing.onnx", 2, "missing.onnx"),
        ("--gemm --types int3", 2, "'int3'"),
        ("--gemm --sizes 8x8", 2, "not a size"),
        ("--gemm --sizes 99999", 2, "too large"),
        ("", 2, "No model"),
    ],
)
def test_what_cannot_be_measured_is_refused(profile, flags, code, cause):
    status, result = profile(*flags.split())
    assert (status, cause in result["error"]["cause"]) == (code, True)


def test_the_sweep_tells_native_from_upcast_and_unsupported(profile, patch_runtime):
    """Whether the CPU has a float16 kernel depends on the machine, so the optimized graph is the judge."""
    patch_runtime(
        SUBCLASS.format("""def __init__(self, model, sess_options, **given):
        sess_options.optimized_model_filepath = "ran.onnx"
        sess_options.log_severity_level = 3
        super().__init__(model, sess_options, **given)""")
    )
    status, result = profile("--gemm", "--sizes", "2x3x64", "--types", "float32,bfloat16,fp16")
    full, brain, half = result["gemm"]
    was_cast = any(node.op_type == "Cast" for node in onnx.load("ran.onnx").graph.node)
    assert (status, full["status"], half["status"]) == (0, "native", "upcast" if was_cast else "native")
    assert full["gflops"] == pytest.approx(2 * 2 * 3 * 64 / (full["latency"]["median_ms"] / 1e3) / 1e9)
    assert (brain["status"], brain["latency"], "Gemm" in brain["reason"]) == ("unsupported", None, True)


def test_types_that_numpy_lacks_can_be_fed(profile):
    save("(bfloat16[2] x) => (float[2] y) { y = Cast<to = 1>(x) }", "brain.onnx")
    setup = Setup("CPUExecutionProvider", {}, "all", 1, ())
    with (
        open_machine(None, accept_host_key=False) as machine,
        on_provider(machine, "", "brain.onnx", setup, False) as loaded,
    ):
        assert loaded.repeat({"x": np.array([1.5, -3], bfloat16)}, 1)[0].outputs["y"].tolist() == [1.5, -3]


def test_sizes_and_names(tmp_path):
    assert parse_sizes(["8", 8, "1X2x3"]) == [(8, 8, 8), (1, 2, 3)]
    assert names_of([tmp_path / "a/m.onnx", tmp_path / "b/m.onnx"]) == ["a/m.onnx", "b/m.onnx"]
    assert names_of([tmp_path / "m.onnx"] * 2) == ["m.onnx"] * 2
