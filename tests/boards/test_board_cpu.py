"""Runs over SSH, on stock onnxruntime 1.15.1."""

import ast
import sys
from dataclasses import replace

import numpy as np
import pytest

import edgekit
from edgekit.resources import asset
from edgekit.runners.tidl import on_board
from edgekit.tensors import PixelAdapter, TensorSpec

FRAME = {"x": np.ones((1, 3, 8, 8), np.float32)}


@pytest.fixture
def deployed(board, make_bundle, tmp_path):
    def deploy(**fields):
        bundle = make_bundle(**fields)
        (tmp_path / "edgekit.toml").write_text(board.table())
        edgekit.deploy(bundle.path, cpu=True, config=tmp_path / "edgekit.toml")
        return bundle

    return deploy


def run(bundle, settings, frames=(FRAME,)):
    with on_board(bundle, settings, cpu=True, accept_host_key=False) as session:
        return [session.run(frame).outputs["y"] for frame in frames]


def wrapped_python(board, script):
    wrapper = board.folder / "my python"
    wrapper.write_text("#!/bin/sh\n" + script.replace("PYTHON", f'{board.python} "$@"'))
    wrapper.chmod(0o755)
    return board.settings(python=str(wrapper))


def test_frames_stream_in_the_models_units(board, deployed):
    bundle = deployed(adapters={"x": PixelAdapter((128.0,), (64.0,), 1)})
    frames = np.random.default_rng(0).normal(size=(5, 1, 8, 8, 3)).astype(np.float32).transpose(0, 1, 4, 2, 3)
    np.testing.assert_array_equal(run(bundle, board.settings(), [{"x": x} for x in frames]), frames * 2)


def test_a_greeting_on_stdout_is_passed_over(board, deployed):
    [y] = run(deployed(), wrapped_python(board, "printf 'Welcome\\nto the board'; PYTHON"))
    np.testing.assert_array_equal(y, FRAME["x"] * 2)


@pytest.mark.parametrize(("shape", "result"), [((3, 8, 8), (3, 8, 8)), ((-1, 8, 8), (3, 8, 8))])
def test_padded_outputs_take_the_manifests_shape(board, deployed, shape, result):
    [y] = run(deployed(outputs=(TensorSpec("y", shape),)), board.settings())
    assert y.shape == result


@pytest.mark.parametrize("shape", [(2, 3, 8, 8), (1, 8, 8, 3), (-1, 8)])
def test_other_shapes_fail(board, deployed, shape):
    with pytest.raises(edgekit.CheckFailed, match=r"came back as \[1, 3, 8, 8\]"):
        run(deployed(outputs=(TensorSpec("y", shape),)), board.settings())


def test_a_board_without_this_bundle_fails(board, deployed, make_bundle):
    other = make_bundle(3.0)
    with pytest.raises(edgekit.CheckFailed, match="does not hold this bundle"):
        run(other, board.settings())
    deployed()
    with pytest.raises(edgekit.CheckFailed, match="does not hold this bundle"):
        run(other, board.settings())


def test_an_error_logged_after_the_last_frame_fails(board, deployed):
    settings = wrapped_python(board, "PYTHON; printf 'VX_ZONE_ERROR:[ownContextSendCmd:8] failed' >&2")
    with pytest.raises(edgekit.CheckFailed, match="ownContextSendCmd"):
        run(deployed(), settings)


def test_a_silent_board_times_out(board, deployed):
    with pytest.raises(edgekit.EnvironmentFault, match="power supply"):
        run(deployed(), replace(wrapped_python(board, "cat > /dev/null"), timeout=0.2))


def test_a_missing_python_or_runtime_is_named(board, deployed):
    bundle = deployed()
    with pytest.raises(edgekit.EnvironmentFault, match="Cannot run python9 on tda4vm"):
        run(bundle, board.settings(python="python9"))
    with pytest.raises(edgekit.EnvironmentFault, match="No module named 'onnxruntime'"):
        run(bundle, wrapped_python(board, f'{board.python} -S "$@"'))


def test_the_runner_keeps_to_old_syntax_and_few_imports():
    tree = ast.parse(asset("board/runner.py").read_text(), feature_version=(3, 6))
    imported = {alias.name for node in ast.walk(tree) if isinstance(node, ast.Import) for alias in node.names}
    imported |= {node.module for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)}
    assert imported - sys.stdlib_module_names == {"numpy", "onnxruntime"}
