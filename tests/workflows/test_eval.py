import json
import math
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
from click.testing import CliRunner

import edgekit
from edgekit import runners
from edgekit.boards import Deployment, record_deployment
from edgekit.bundle import Bundle
from edgekit.bundle.atomic import staged
from edgekit.cli import cli
from edgekit.evaluate.comparison import Comparison, OutputComparison
from edgekit.evaluate.verdict import missed_limits
from edgekit.tensors import PixelAdapter, TensorSpec
from tests.support.tidl_files import SHAPE, write_bundle


@pytest.fixture
def bundle(tmp_path):
    return write_bundle(tmp_path / "bundle", compiled=True)


@pytest.fixture
def board_returns(monkeypatch):
    """Stands in for a board whose runs take 2 ms."""

    def install(compute):
        def run(frame):
            return runners.Inference(compute(frame["x"]), seconds=0.002)

        @contextmanager
        def on_board(*arguments, **options):
            yield SimpleNamespace(run=run)

        monkeypatch.setattr("edgekit.runners.tidl.on_board", on_board)

    return install


def test_the_simulator_on_the_check_frames(bundle):
    result = edgekit.eval(bundle)
    assert (result.ok, result.on, result.frames, result.mad) == (True, "sim", 2, 0.25)
    assert result.outputs[0].sqnr_db == pytest.approx(10 * math.log10(np.mean(np.arange(96) ** 2) * 16))
    assert result.latency is None
    assert ["check frames" in warning for warning in result.warnings] == [True]


@pytest.mark.parametrize(("limit", "exit_code"), [("0.25", 0), ("0.24", 1), ("-1", 2), ("nan", 2)])
def test_the_gate(bundle, limit, exit_code):
    run = CliRunner().invoke(
        cli, ["eval", str(bundle), f"--data={bundle / 'check/frames.npz'}", f"--max-mad={limit}", "--json"]
    )
    assert (run.exit_code, json.loads(run.stdout)["ok"]) == (exit_code, exit_code == 0)


def test_the_recipe_fills_the_options(bundle, tmp_path):
    np.save(tmp_path / "d.npy", np.ones((3, *SHAPE), np.float32))
    (tmp_path / "e.toml").write_text('bundle = "bundle"\n[eval]\ndata = "d.npy"\nmax_mad = 0.1\n')
    result = edgekit.eval(config=tmp_path / "e.toml")
    assert (result.frames, result.ok) == (3, False)


def test_nan_fails_without_a_limit(tmp_path):
    run = CliRunner().invoke(cli, ["eval", str(write_bundle(tmp_path, error=math.nan)), "--json"])
    assert (run.exit_code, json.loads(run.stdout)["mad"]) == (1, None)


@pytest.mark.parametrize(("value", "warned"), [(1.5, False), (1.25, True), (200, True)])
def test_values_off_the_pixel_grid(value, warned, tmp_path):
    bundle = write_bundle(tmp_path / "b", adapters={"x": PixelAdapter((10.0,), (2.0,), 1)})
    np.save(tmp_path / "d.npy", np.full(SHAPE, value, np.float32))
    assert (
        any("pixel grid" in text for text in edgekit.eval(bundle, data=tmp_path / "d.npy").warnings) == warned
    )


@pytest.mark.parametrize("name", ["float.onnx", "sim.onnx", "check/frames.npz", "check/float.npz"])
def test_a_changed_file_is_refused(bundle, name):
    (bundle / name).write_bytes((bundle / "model/model.onnx").read_bytes() + b" ")
    with pytest.raises(edgekit.CheckFailed, match=name):
        edgekit.eval(bundle)


@pytest.mark.parametrize(("cpu", "on"), [(False, "board"), (True, "board-cpu")])
def test_a_board_gives_latency(bundle, board_returns, cpu, on):
    board_returns(lambda x: {"y": x + 0.5})
    result = edgekit.eval(bundle, board="127.0.0.1", cpu=cpu)
    assert (result.on, result.mad, result.latency.max_ms, result.host_time) == (on, 0.5, 2, None)


def test_a_deployment_is_followed_until_the_next_compile(bundle, board_returns):
    board_returns(lambda x: {"y": x})
    record_deployment(Bundle.open(bundle), Deployment("127.0.0.1", cpu=True))
    assert (edgekit.eval(bundle).on, edgekit.eval(bundle, on="sim").on) == ("board-cpu", "sim")
    with staged(bundle) as folder:
        write_bundle(folder)
    assert edgekit.eval(bundle).on == "sim"


def test_a_board_that_returns_zeros_fails_with_no_latency(bundle, board_returns):
    board_returns(lambda x: {"y": 0 * x})
    result = edgekit.eval(bundle, board="127.0.0.1")
    assert (result.ok, result.latency) == (False, None)


@pytest.mark.parametrize("compute", [lambda x: {"y": np.concatenate([x, x])}, lambda x: {"y": x.T}])
def test_an_output_that_does_not_fit_is_never_broadcast(bundle, board_returns, compute):
    board_returns(compute)
    with pytest.raises(edgekit.CheckFailed, match="utput y"):
        edgekit.eval(bundle, board="127.0.0.1")


def test_a_board_that_alone_misses_a_tasks_limit_is_blamed(tmp_path, board_returns):
    """Its error is below the simulator's, which shifts all classes alike."""
    bundle = write_bundle(tmp_path / "b", compiled=True, error=0.5)
    rng = np.random.default_rng(0)
    np.save(tmp_path / "d.npy", 10 + rng.uniform(0, 0.1, (40, *SHAPE)).astype("f"))
    board_returns(lambda x: {"y": x + rng.uniform(0, 0.2, x.shape).astype("f")})
    options = {"data": tmp_path / "d.npy", "task": "segment", "min": {"miou": 0.9}}
    assert edgekit.eval(bundle, **options).ok
    result = edgekit.eval(bundle, board="127.0.0.1", **options)
    assert (result.ok, result.verdict.stage) == (False, "board")
    assert [step.place for step in result.ladder if step.loses] == ["board"]


def test_a_limit_is_not_met_by_leaving_frames_out():
    boxes = OutputComparison(TensorSpec("boxes", (-1, 4)))
    boxes.add(np.ones((2, 4)), np.ones((2, 4)))
    assert not list(missed_limits(Comparison([boxes]), 0.1))
    boxes.add(np.ones((2, 4)), np.ones((3, 4)))
    assert list(missed_limits(Comparison([boxes]), 0.1))


@pytest.mark.parametrize(
    ("compiled", "options", "error"),
    [
        (True, {"on": "chip"}, edgekit.InputError),
        (True, {"on": "sim", "cpu": True}, edgekit.InputError),
        (True, {"on": "board"}, edgekit.InputError),
        (True, {"on": "emulator", "toolchain": "none"}, edgekit.EnvironmentFault),
        (False, {"on": "emulator"}, edgekit.CheckFailed),
        (False, {"board": "127.0.0.1"}, edgekit.CheckFailed),
    ],
)
def test_places_that_cannot_be_used(compiled, options, error, tmp_path, board_returns):
    board_returns(lambda x: {"y": x})
    with pytest.raises(error):
        edgekit.eval(write_bundle(tmp_path, compiled=compiled), **options)
