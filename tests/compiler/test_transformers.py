"""Attention, norms and Gelu stay in one subgraph, and get 16 bits where 8 will not do."""

import warnings

import numpy as np
import onnx
import onnx_ir as ir
import pytest

import edgekit
from edgekit.bundle import MODEL, SIM
from edgekit.tidl.model_file import unsteady_nodes
from tests.support.small_models import build, random_frames, run

BLOCK = """e = MatMul(x, embed)  n = LayerNormalization(e, gain)
    q = MatMul(n, wq)  k = MatMul(n, wk)  v = MatMul(n, wv)
    t = Transpose<perm=[0,2,1]>(k)  u = MatMul(q, t)  s = Mul(u, scale)  {masking}
    p = Softmax(m)  a = MatMul(p, v)  r = Add(e, a)  z = LayerNormalization(r, gain)  y = MatMul(z, head)"""
MASKED = """f = ReduceMean<axes=[2]>(x)  g = Transpose<perm=[0,2,1]>(f)  unused = Less(g, limit)
    mask = Where(unused, never, zero)  m = Add(s, mask)"""
NUMBERS = {"scale": 0.25, "limit": -0.1, "never": -np.inf, "zero": 0.0}


def block(masking="m = Identity(s)", outlier=1.0):
    rng = np.random.default_rng(0)
    stored = {name: rng.normal(0, 0.25, (16, 16)) for name in ("embed", "wq", "wk", "wv", "head")}
    stored["embed"][:, 0] *= outlier
    stored |= {"gain": np.r_[1 / outlier, np.ones(15)] * outlier**0.5} | NUMBERS
    text = f"(float[1,12,16] x) => (float[1,12,16] y) {{ {BLOCK.format(masking=masking)} }}"
    return build(text, **{name: np.asarray(values, np.float32) for name, values in stored.items()})


def compiled(folder, model, **options):
    onnx.save(model, folder / "net.onnx")
    np.save(folder / "frames.npy", random_frames(model, 24)["x"])
    return edgekit.compile(
        folder / "net.onnx", folder / "frames.npy", folder / "out", toolchain="none", **options
    )


def sqnr(model, result):
    feeds = [{"x": x} for x in random_frames(model, 32)["x"][24:]]
    wanted, got = (
        np.stack([run(each, feed)["y"] for feed in feeds]) for each in (model, result.bundle / SIM)
    )
    return 10 * np.log10(np.square(wanted).sum() / np.square(wanted - got).sum())


def test_a_block_is_one_subgraph_in_int8(tmp_path):
    result = compiled(tmp_path, model := block(), max_16bit=0)
    assert (result.offload.subgraphs, result.offload.cpu_nodes) == (1, ())
    assert sqnr(model, result) > 24
    assert unsteady_nodes(ir.load(result.bundle / MODEL))  # so its README keeps it from TI's apps


def test_a_mask_of_minus_infinity_becomes_finite(tmp_path):
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        result = compiled(tmp_path, model := block(MASKED))
    assert (result.offload.subgraphs, result.offload.mac_share) == (1, 1)
    assert sqnr(model, result) > 20


def test_an_outlier_before_a_norm_gets_16_bits_unless_that_is_forbidden(tmp_path):
    model = block(outlier=100)
    narrow = compiled(tmp_path, model, max_16bit=0)
    in_int8 = sqnr(model, narrow)
    assert narrow.quantization.wide_layers == 0
    wide = compiled(tmp_path, model)
    assert in_int8 < 20 < sqnr(model, wide)
    assert any("--max-16bit 0 forbids" in note for note in wide.notes)


@pytest.mark.parametrize("sdk", ["9.2", "10.1"])
def test_earlier_releases_keep_the_norms_on_the_arm(tmp_path, sdk):
    result = compiled(tmp_path, model := block(), sdk=sdk)
    assert result.offload.subgraphs > 1
    assert sqnr(model, result) > 24


def test_a_sparse_gelu_is_right_in_16_bits(tmp_path):
    """Nearly all of its inputs lie far below 0, where TIDL's own is not 0."""
    gelu = "d = Div(b, root)  e = Erf(d)  f = Add(e, one)  g = Mul(b, f)  h = Mul(g, half)"
    body = f"a = MatMul(x, w)  b = Add(a, low)  {gelu}  y = MatMul(h, v)"
    text = f"(float[1,12,16] x) => (float[1,12,16] y) {{ {body} }}"
    rng = np.random.default_rng(0)
    stored = {"w": rng.normal(0, 4, (16, 64)), "v": rng.normal(0, 1, (64, 16)), "low": np.full(64, -30)}
    stored |= {"root": 2**0.5, "one": 1, "half": 0.5}
    model = build(text, **{name: np.asarray(values, np.float32) for name, values in stored.items()})
    assert sqnr(model, compiled(tmp_path, model, bits=16)) > 40
