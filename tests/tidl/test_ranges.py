"""edgekit, not TIDL's calibration, decides every range."""

import sys

import numpy as np
import pytest

from edgekit import bundle
from edgekit.tidl.simulate.ranges import Entry, by_subgraph, pinned, read_entries
from tests.support import ti_double
from tests.support.quantizing import chain, compiled
from tests.support.random_graphs import random_frames
from tests.support.simulations import run
from tests.support.small_models import build

DATA, CONVERSION, CONV = "TIDL_DataLayer", "TIDL_DataConvertLayer", "TIDL_ConvolutionLayer"


@pytest.mark.parametrize("sdk", ["11.2", "9.2", "8.6"])
def test_a_rare_detection_is_kept(sdk, tmp_path):
    text = """(float[1,2,12,12] x) => (float[1,1,12,12] y) {
        a = Conv(x, w)  b = Relu(a)  c = Conv(b, v, bias)  y = Sigmoid(c) }"""
    weights = {"w": np.eye(2)[..., None, None], "v": np.ones((1, 2, 1, 1)), "bias": [-4]}
    model = build(text, **{name: np.float32(values) for name, values in weights.items()})
    stack = np.random.default_rng(0).uniform(-0.5, 0.5, (60, 1, 2, 12, 12)).astype("f")
    stack[3::10, ..., 5, 5] += 3
    frames = [{"x": x} for x in stack]
    found = compiled(tmp_path, model, frames[:30], sdk=sdk)
    wanted, got = (np.array([r["y"] for r in run(m, frames[30:])]) for m in (model, found.load(bundle.SIM)))
    assert (wanted > 0.5).sum() == 3
    np.testing.assert_array_equal(got > 0.5, wanted > 0.5)
    assert np.abs(got - wanted).max() < 0.03


def test_tidl_lists_its_layers_and_then_gets_their_ranges(tmp_path):
    double = ti_double.install(tmp_path / "ti", sys.executable)
    tools = {"toolchain": double.tools, "toolchain_python": double.python}
    found = compiled(tmp_path, chain(), random_frames(chain(), 8, 0), **tools)
    compiles = [s for s in double.sessions() if s["provider"] == "TIDLCompilationProvider"]
    assert [(s["runs"], s["order"]) for s in compiles] == [(1, "PRIORITY_BASED")] * 2
    entries = read_entries((found.result.bundle / bundle.LOGS / "ranges.prototxt").read_text())
    tops = {entry.name: entry.extremes[1] for entry in entries if entry.name in tuple("adb")}
    assert len(tops) == 3 and all(np.log2(top / 0.75).is_integer() for top in tops.values())


@pytest.mark.parametrize("seed", range(10))
def test_the_file_keeps_any_name_and_range(seed):
    rng = np.random.default_rng(seed)
    names = ["".join(rng.choice(list("a/:. {}#é"), 6)) + str(number) for number in range(5)]
    ranges = {name: (-rng.exponential(), rng.exponential() * 1e4) for name in names[1:]}
    listed = [Entry(name, CONV, (0.0, 1.0), "int16", (-1.0, 2.0)) for name in names]
    found = read_entries(pinned(listed, ranges))
    assert found == [Entry(n, CONV, ranges.get(n, (0.0, 1.0)), "int16", (-1.0, 2.0)) for n in names]


@pytest.mark.parametrize("text", ["", "num_layers: 0", "layers { layer_name: 'a' }", "layers {"])
def test_anything_else_is_no_file_of_ranges(text):
    with pytest.raises(ValueError):
        read_entries(text)


def test_each_subgraph_starts_at_its_inputs():
    def subgraph(inputs, output):
        layers = [*((name, DATA) for name in inputs), ("inner", CONV), (output, CONVERSION), (output, DATA)]
        return [Entry(name, kind, (0, 1)) for name, kind in layers]

    parts = [subgraph("ab", "c"), subgraph("c", "d"), subgraph("ad", "e")]
    assert by_subgraph([entry for part in parts for entry in part]) == parts
