"""A budget of 16-bit work, named layers, and the whole model."""

import shlex

import pytest
from click.testing import CliRunner

from edgekit import bundle
from edgekit.bundle.files import deployed_files
from edgekit.cli import cli
from edgekit.errors import CheckFailed, InputError
from edgekit.tidl.options import WIDE_OUTPUTS
from tests.support.quantizing import assert_on_tidls_grids, chain, compiled
from tests.support.random_graphs import random_frames, random_graph

FRAMES, UNSEEN = random_frames(chain(), 12, 0), random_frames(chain(), 8, 1)
WORK = {"a": 100 * 8 * 27, "d": 64 * 8 * 9, "b": 64 * 8 * 8, "y": 36 * 4 * 72}  # multiply-accumulates
methods = pytest.mark.parametrize("method", ["static", "tidl"])


@pytest.fixture(scope="module")
def narrow(tmp_path_factory):
    return compiled(tmp_path_factory.mktemp("narrow"), chain(), FRAMES, max_16bit=0)


@pytest.mark.parametrize("budget", [0, 0.25, 0.5])
def test_a_budget_is_kept_and_lowers_the_error(budget, narrow, tmp_path):
    found = compiled(tmp_path, chain(), FRAMES, max_16bit=budget)
    assert not found.warns("round the parameters")
    share = found.result.quantization.wide_share
    assert share <= budget and (share > 0) == (budget > 0)
    gain = found.sqnr_db(UNSEEN) - narrow.sqnr_db(UNSEEN)
    assert gain > 0 if budget else gain == 0


@methods
def test_the_share_counts_the_layers_that_tidl_widens_too(method, tmp_path):
    found = compiled(tmp_path, chain(), FRAMES, method=method, layer_16bit=["conv_d"])
    assert found.manifest.options[WIDE_OUTPUTS] == "d"
    assert found.result.quantization.wide_share == pytest.approx((WORK["d"] + WORK["b"]) / sum(WORK.values()))
    assert found.sqnr_db(UNSEEN) > 20


def test_a_node_that_the_quantizer_replaces_can_be_named(tmp_path):
    model = chain()
    model.graph.node[3].name = "relu_d"
    assert compiled(tmp_path, model, FRAMES, layer_16bit=["relu_d"]).manifest.options[WIDE_OUTPUTS] == "d"


def test_named_layers_must_fit_the_budget(tmp_path):
    with pytest.raises(InputError, match="widens with them"):
        compiled(tmp_path, chain(), FRAMES, layer_16bit=["d"], max_16bit=0.15)


@methods
def test_an_unknown_layer_is_refused(method, tmp_path):
    with pytest.raises(InputError, match="no layer on the accelerator"):
        compiled(tmp_path, chain(), FRAMES, method=method, layer_16bit=["conv_z"])


@pytest.mark.parametrize("seed", [5])
def test_each_printed_remedy_works_as_printed(seed, tmp_path, monkeypatch):
    model = random_graph(seed, tables=True)
    worst = compiled(tmp_path, model, random_frames(model, 8, 0)).result.quantization.worst_layers
    remedies = [layer.remedy for layer in worst if layer.remedy.startswith("--layer-16bit")]
    monkeypatch.chdir(tmp_path)
    assert remedies
    for remedy in remedies:
        arguments = ["compile", "net.onnx", "--calib", "calib.npz", "-o", "wide", *shlex.split(remedy)]
        result = CliRunner().invoke(cli, arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        assert bundle.Bundle.open(tmp_path / "wide").manifest.options.get(WIDE_OUTPUTS), remedy


@pytest.mark.parametrize("seed", [0, 1, 3])
def test_wide_bundles_lie_on_their_grids(seed, tmp_path):
    model = random_graph(seed, arm=seed == 3)
    found = compiled(tmp_path, model, random_frames(model, 8, 0), sdk="8.6" if seed == 1 else "11.2", bits=16)
    assert_on_tidls_grids(found.load(bundle.MODEL), bits=16)
    assert found.sqnr_db(found.frames) > 55


def test_sixteen_bits_throughout_are_far_more_accurate(narrow, tmp_path):
    found = compiled(tmp_path, chain(), FRAMES, bits=16)
    assert (found.manifest.bits, found.result.quantization.wide_share) == (16, 1)
    assert found.sqnr_db(FRAMES) > narrow.sqnr_db(FRAMES) + 25


@pytest.mark.parametrize(("bits", "on_tis_emulator"), [(8, 21.35), (16, 22.02)])  # release 11_02_04_00
def test_sixteen_bits_do_not_mend_what_tidls_calibration_clips(bits, on_tis_emulator, tmp_path):
    found = compiled(tmp_path, chain(), FRAMES, method="tidl", bits=bits)
    assert (found.manifest.bits, found.result.quantization.wide_share) == (bits, bits == 16)
    assert found.sqnr_db(FRAMES) == pytest.approx(on_tis_emulator, abs=0.1)


@methods
@pytest.mark.parametrize("options", [{"bits": 16}, {"layer_16bit": ["d"]}], ids=str)
def test_the_arm_cores_cannot_run_a_wide_simulation(method, options, tmp_path):
    folder = compiled(tmp_path, chain(), FRAMES, method=method, **options).result.bundle
    with pytest.raises(CheckFailed, match="opset 21"):
        deployed_files(bundle.Bundle.open(folder), cpu=True)
