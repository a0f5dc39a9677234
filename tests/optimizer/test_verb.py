import json
import shlex
import subprocess
import sys

import numpy as np
import onnx
import onnx.parser
import onnx_ir as ir
import onnxruntime as ort
import pytest
import torch
from click.testing import CliRunner

import edgekit
from edgekit.cli import cli
from edgekit.errors import CheckFailed, InputError
from edgekit.optimizer import files
from edgekit.optimizer.samples import open_samples
from edgekit.recipe import Preprocess


def write(path, name="x", body="y = MatMul({}, w)", **saving):
    graph = f"g (float[b,32] {name}) => (float[b,32] y) {{ {body.format(name)} }}"
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {graph}')
    weights = np.random.default_rng(0).standard_normal((32, 32), np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path, save_as_external_data=bool(saving), **saving)
    return path


def contents(folder):
    return {p.relative_to(folder).as_posix(): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


@pytest.fixture
def pipeline(tmp_path):
    folder = tmp_path / "pipeline"
    write(folder / "unet/model.onnx", "sample", location="weights.pb")
    write(folder / "vae/model.onnx", body="z = MatMul({}, w) n = RandomNormalLike(z) y = Add(z, n)")
    (folder / "model_index.json").write_text("{}")
    (folder / ".gitattributes").write_text("*.onnx lfs")
    return folder


def test_a_folder_keeps_its_layout_and_its_source(pipeline, tmp_path):
    before, out = contents(pipeline), tmp_path / "out"
    np.savez(tmp_path / "data.npz", sample=np.ones((3, 32), np.float32), other=np.ones(3))
    for _ in range(2):  # an earlier result is replaced
        result = edgekit.optimize(pipeline, output=out, fuse=True, data=tmp_path / "data.npz")
    assert contents(pipeline) == before
    assert contents(out).keys() == before.keys() - {"unet/weights.pb"}
    assert [(m.source, m.check.random) for m in result.models] == [
        ("unet/model.onnx", False),
        ("vae/model.onnx", True),
    ]
    assert "does not fit vae/model.onnx" in result.notes[0]
    assert not onnx.load(out / "vae/model.onnx").graph.node[1].attribute  # the check's seed stays out
    feed = {"sample": np.ones((2, 32), np.float32)}
    got, wanted = (ort.InferenceSession(f / "unet/model.onnx").run(None, feed) for f in (out, pipeline))
    np.testing.assert_allclose(got, wanted, rtol=1e-5)


@pytest.mark.parametrize("output", ["pipeline", "pipeline/unet", "pipeline/new", ".", "link", "mine"])
def test_a_folder_is_not_written_over_its_source_or_a_strangers_files(pipeline, tmp_path, output):
    (tmp_path / "link").symlink_to(pipeline)
    write(tmp_path / "mine/unet/model.onnx")
    before = contents(tmp_path)
    with pytest.raises(InputError):
        edgekit.optimize(pipeline, output=tmp_path / output)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("output", ["in.onnx", "link.onnx", "old.onnx", "old.onnx.data"])
def test_a_model_is_not_written_over_its_own_files(tmp_path, output):
    source = write(tmp_path / "in.onnx", location="old.onnx.data")
    (tmp_path / "link.onnx").symlink_to(source)
    before = contents(tmp_path)
    with pytest.raises(InputError):
        edgekit.optimize(source, output=tmp_path / output)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("source", ["pipeline", "pipeline/unet/model.onnx"])
def test_a_file_that_gives_other_results_leaves_the_last_good_one(pipeline, tmp_path, monkeypatch, source):
    edgekit.optimize(tmp_path / source, output=tmp_path / "out.onnx")
    before = contents(tmp_path)
    monkeypatch.setattr(files, "save", lambda model, path: [write(path, "sample", "y = Relu({})")])
    with pytest.raises(CheckFailed, match="differs from the original"):
        edgekit.optimize(tmp_path / source, output=tmp_path / "out.onnx")
    assert contents(tmp_path) == before


def test_a_short_side_file_is_explained(tmp_path):
    source = write(tmp_path / "in.onnx", location="weights")
    (tmp_path / "weights").write_bytes(b"short")
    done = CliRunner().invoke(cli, ["optimize", str(source), "-o", str(tmp_path / "out.onnx"), "--json"])
    assert done.exit_code == 2
    assert "side file" in json.loads(done.stdout)["error"]["cause"]


def test_the_opset_of_an_export_is_read_back(tmp_path):
    options = {"output": tmp_path / "out.onnx", "shape": {"input": (2, 8)}}
    with pytest.raises(CheckFailed, match="Opset 11 was asked for, but the file has opset 18"):
        edgekit.optimize(torch.nn.LayerNorm(8), opset=11, **options)
    assert not contents(tmp_path)
    edgekit.optimize(torch.nn.LayerNorm(8), opset=19, **options)
    assert [opset.version for opset in onnx.load(tmp_path / "out.onnx").opset_import] == [19]


def test_arrays_give_the_free_sizes(tmp_path):
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> g (int64[b,n] ids) => (int64[b,n] y) { y = Neg(ids) }'
    )
    onnx.save(model, tmp_path / "in.onnx")
    np.save(tmp_path / "rows.npy", np.ones((2, 5), np.int64))
    np.save(tmp_path / "stack.npy", np.ones((1, 3, 9), np.int64))
    frames = open_samples(files.load(tmp_path / "in.onnx"), tmp_path, {}, Preprocess())
    assert [frame["ids"].shape for frame in frames] == [(1, 5), (1, 5), (3, 9)]


def test_without_extras_onnx_works_and_pytorch_says_what_to_install(tmp_path):
    absent = ["torch", "onnxscript", "safetensors", "transformers", "onnxruntime_extensions"]
    script = (
        f"import sys; sys.modules.update(dict.fromkeys({absent})); import edgekit.cli; edgekit.cli.main()"
    )

    def optimize(model):
        command = [sys.executable, "-c", script, "optimize", model, "-o", "out.onnx", "--fuse", "--fp16"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    assert optimize(write(tmp_path / "in.onnx")).returncode == 0
    refused = optimize("net:build")
    assert refused.returncode == 3
    assert 'pip install ".[torch]"' in refused.stderr


def test_the_verb_is_not_hidden_by_the_package_of_its_name():
    assert callable(edgekit.optimize)


def test_a_folder_may_hold_a_model_with_nothing_to_halve(pipeline, tmp_path):
    (pipeline / "ids").mkdir()
    text = '<ir_version: 8, opset_import: ["": 17]> g (int64[b,n] ids) => (int64[b,n] y) { y = Neg(ids) }'
    onnx.save(onnx.parser.parse_model(text), pipeline / "ids/model.onnx")
    result = edgekit.optimize(pipeline, output=tmp_path / "out", fp16=True)
    assert [model.fp16 is not None for model in result.models] == [False, True, True]
    assert result.notes == ("--fp16 has nothing to convert in ids/model.onnx.",)
    with pytest.raises(InputError, match="No model in the folder has a float32 node"):
        edgekit.optimize(pipeline / "ids", output=tmp_path / "other", fp16=True)


def test_a_misspelt_node_is_looked_for_in_the_whole_folder(pipeline, tmp_path):
    write(pipeline / "vae/model.onnx", body="[conv_in] y = MatMul({}, w)")
    with pytest.raises(InputError, match="no model has a node 'conv_inn'") as refusal:
        edgekit.optimize(pipeline, output=tmp_path / "out", fp16=True, block_nodes="conv_inn")
    assert "'conv_in'" in refusal.value.remedy


def test_a_run_that_gains_nothing_says_so(tmp_path):
    source, out = write(tmp_path / "in.onnx", body="z = MatMul({}, w) y = Relu(z)"), tmp_path / "out.onnx"
    assert "Nothing was optimized" in edgekit.optimize(source, output=out).notes[0]
    halved = edgekit.optimize(source, output=out, fp16=True)
    assert (halved.notes, halved.models[0].warnings) == ((), ())
    [model] = edgekit.optimize(source, output=out, fp16=True, block_ops="MatMul").models
    assert "the weights take 100%" in model.warnings[0]
    np.save(tmp_path / "huge.npy", np.full((1, 32), 1e6, np.float32))
    [model] = edgekit.optimize(source, output=out, fp16=True, data=tmp_path / "huge.npy").models
    assert "Nothing became fp16" in model.warnings[0]


def test_an_output_that_is_no_tensor_is_refused(tmp_path):
    text = "g (float[2,4] x) => (seq(float[1,4]) y) { y = SplitToSequence(x) }"
    onnx.save(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {text}'), tmp_path / "a.onnx")
    with pytest.raises(InputError, match="'y' is no tensor"):
        edgekit.optimize(tmp_path / "a.onnx", output=tmp_path / "out.onnx")


def test_an_export_that_is_too_large_names_the_way_round(tmp_path, monkeypatch):
    monkeypatch.setattr("edgekit.frontend.pytorch.MAX_BYTES", 10)
    with pytest.raises(InputError, match="more than edgekit exports") as refusal:
        edgekit.optimize(torch.nn.ReLU(), output=tmp_path / "out.onnx", shape={"input": (2, 8)})
    assert "torch.onnx.export" in refusal.value.remedy


def test_a_hint_can_be_pasted_into_a_shell():
    model = ir.from_onnx_text('<ir_version: 8, opset_import: ["": 17]> g (float[] x) => (y) { y = Neg(x) }')
    model.graph.inputs[0].name = "my input"
    with pytest.raises(InputError) as refusal:
        open_samples(model, None, {}, Preprocess())
    assert "my input=1,3,H,W" in shlex.split(refusal.value.remedy.rstrip("."))
