from collections import Counter

import numpy as np
import onnx
import onnx.parser
import onnxruntime as ort
import pytest
import torch
from click.testing import CliRunner

import edgekit
from edgekit.cli import cli
from edgekit.optimizer import files, running
from edgekit.optimizer.fusion import attention
from tests.support import encoders


def run(path, feed):
    return ort.InferenceSession(path).run(None, feed)[0]


def ops(path):
    return Counter(node.op_type for node in onnx.load(path).graph.node)


def fuse(source, folder, **options):
    (model,) = edgekit.optimize(source, output=folder / "out.onnx", fuse=True, **options).models
    return model


def counts(model):
    kinds = model.fused.attention, model.fused.layer_norm, model.fused.gelu
    return [(kind.fused, kind.already) for kind in kinds]


def saved(folder, signature, body):
    text = f'<ir_version: 8, opset_import: ["": 17]> g {signature} {{ {body} }}'
    onnx.save(onnx.parser.parse_model(text), folder / "in.onnx")
    return folder / "in.onnx"


@pytest.fixture(scope="module")
def traced(tmp_path_factory):
    path = tmp_path_factory.mktemp("traced") / "encoder.onnx"
    return encoders.export(encoders.Encoder(), path, dynamo=False, opset=14)


@pytest.mark.parametrize(
    ("style", "dynamo", "opset", "wanted"),
    [
        ("eager", False, 11, [(1, 0), (2, 0), (1, 0)]),
        ("sdpa", False, 14, [(1, 0), (2, 0), (1, 0)]),
        ("eager", True, 18, [(1, 0), (0, 2), (1, 0)]),
        ("sdpa", True, 20, [(1, 0), (0, 2), (0, 1)]),
    ],
)
def test_an_encoder_is_fused_and_still_equals_pytorch(tmp_path, style, dynamo, opset, wanted):
    module = encoders.Encoder(style, layers=1)
    model = fuse(encoders.export(module, tmp_path / "in.onnx", dynamo=dynamo, opset=opset), tmp_path)
    assert counts(model) == wanted
    assert not ops(model.output).keys() & {"Softmax", "Erf", "ReduceMean"}
    onnx.checker.check_model(model.output, full_check=True)
    feed = encoders.tokens()
    expected = module(*map(torch.from_numpy, feed.values())).detach().numpy()
    np.testing.assert_allclose(run(model.output, feed), expected, atol=2e-5)
    feed["mask"][3] = 0  # some exports give 0 for such a row, and others the mean
    np.testing.assert_allclose(run(model.output, feed), run(tmp_path / "in.onnx", feed), atol=2e-5)


def test_a_second_run_claims_nothing(traced, tmp_path):
    once = fuse(traced, tmp_path).output.rename(tmp_path / "once.onnx")
    assert counts(fuse(once, tmp_path)) == [(0, 2), (0, 4), (0, 2)]


def test_fusion_comes_before_fp16_whatever_the_order_of_the_flags(traced, tmp_path):
    done = CliRunner().invoke(
        cli, ["optimize", str(traced), "-o", str(tmp_path / "o.onnx"), "--fp16", "--fuse"]
    )
    assert "2 attention, 4 LayerNorm, 2 Gelu" in done.stdout
    assert "not for TIDL" in done.stdout
    feed = encoders.tokens()
    np.testing.assert_allclose(run(tmp_path / "o.onnx", feed), run(traced, feed), atol=0.02)


def test_a_fusion_that_loses_the_mask_is_undone_though_the_data_has_no_padding(traced, tmp_path, monkeypatch):
    monkeypatch.setattr(attention, "_bias", lambda *args, **options: None)
    np.savez(tmp_path / "data.npz", ids=encoders.tokens()["ids"], mask=np.ones((4, 6), np.int64))
    model = fuse(traced, tmp_path, data=tmp_path / "data.npz")
    assert counts(model) == [(0, 0), (4, 0), (2, 0)]
    assert "changed 'hidden'" in model.fused.attention.undone
    assert ops(model.output)["Softmax"] == 2


def test_attention_that_no_pattern_matches_is_reported_as_0(tmp_path):
    source = saved(
        tmp_path,
        "(float[b,2,n,4] q, float[b,2,n,4] k, float[b,2,n,4] v) => (float[b,2,n,4] y)",
        's = Einsum<equation="bhid,bhjd->bhij">(q, k) p = Softmax(s) y = MatMul(p, v)',
    )
    done = CliRunner().invoke(cli, ["optimize", str(source), "-o", str(tmp_path / "o.onnx"), "--fuse"])
    assert "Fused nothing: 0 attention, 0 LayerNorm, 0 Gelu" in done.stdout
    assert ops(tmp_path / "o.onnx") == ops(source)


@pytest.mark.parametrize(
    ("inputs", "softmax", "fused"),
    [
        ("float[b,2,n,4] q, float[b,2,4,7] k, float[b,2,7,6] v, float[7] m", "Softmax", 1),
        ("float[b,n,4] q, float[b,4,n] k, float[b,n,4] v, float[b,1,n] m", "Softmax", 1),
        ("float[b,2,n,4] q, float[b,2,4,n] k, float[b,2,n,4] v, float[n] m", "Softmax<axis=2>", 0),
        ("float[b,2,n,4] q, float[b,1,4,n] k, float[b,1,n,4] v, float[n] m", "Softmax", 0),
    ],
    ids=["cross", "no heads", "another axis", "shared keys"],
)
def test_only_what_multi_head_attention_computes_is_matched(tmp_path, inputs, softmax, fused):
    body = f"s = MatMul(q, k) t = Add(m, s) p = {softmax}(t) y = MatMul(p, v)"
    model = fuse(saved(tmp_path, f"({inputs}) => (float[] y)", body), tmp_path)
    assert (model.fused.attention.fused, model.fused.attention.undone) == (fused, None)


def test_weights_too_large_for_one_file_go_to_a_side_file(traced, tmp_path, monkeypatch):
    for module in (files, running):
        monkeypatch.setattr(module, "MAX_BYTES", 50_000)
    model = fuse(traced, tmp_path)
    assert counts(model) == [(2, 0), (4, 0), (2, 0)]
    assert {path.name for path in tmp_path.iterdir()} == {"out.onnx", "out.onnx.data"}
    feed = encoders.tokens()
    np.testing.assert_allclose(run(model.output, feed), run(traced, feed), atol=2e-5)
