"""The quantizer's own linear algebra, against numpy and onnxruntime."""

import numpy as np
import onnx_ir as ir
import pytest

from edgekit.quantize.fit.rounding import BLOCK, Cholesky
from edgekit.quantize.handoff import matrix_of
from edgekit.quantize.statistics import patches, positions
from edgekit.tidl.layers import Kind, Layer
from tests.support.small_models import build, run


@pytest.mark.parametrize("size", [1, 5, BLOCK, BLOCK + 1, 2 * BLOCK + 7])
def test_cholesky_matches_numpy(size):
    rng = np.random.default_rng(size)
    x, right = rng.normal(size=(2, size, 3 * size)), rng.normal(size=(2, size, 3))
    matrix = x @ x.mT / size + 0.1 * np.eye(size)
    factor = Cholesky(matrix.astype("f"))
    np.testing.assert_allclose(np.tril(factor.lower), np.linalg.cholesky(matrix), atol=1e-4)
    np.testing.assert_allclose(factor.solve(right.astype("f")), np.linalg.solve(matrix, right), atol=1e-4)


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize("seed", range(12))
def test_weights_times_patches_is_the_convolution(op, seed):
    rng = np.random.default_rng(seed)
    kernel, strides, dilations = (rng.integers(1, top, 2).tolist() for top in (5, 3, 3))
    pads, group, batch = rng.integers(0, 3, 4).tolist(), int(rng.choice([1, 2, 4])), 1 + seed % 2
    weights = rng.normal(size=(8, 4 // group, *kernel) if op == "Conv" else (4, 8 // group, *kernel))
    window = f"kernel_shape={kernel}, strides={strides}, dilations={dilations}, pads={pads}, group={group}"
    text = f"(float[{batch},4,9,11] x) => (float[n,c,h,w] y) {{ y = {op}<{window}>(x, k) }}"
    model, x = build(text, k=weights.astype("f")), rng.normal(size=(batch, 4, 9, 11)).astype("f")
    y = run(model, {"x": x})["y"]
    layer = Layer(Kind.CONV, tuple(ir.from_proto(model).graph), ("x",), ("y",), weights)
    chosen = positions(y.size // 8, 30, seed)

    gathered = patches(layer, x, y.shape, chosen).reshape(group, -1, len(chosen))

    found = matrix_of(layer).reshape(group, 8 // group, -1) @ gathered
    np.testing.assert_allclose(found.reshape(8, -1), y.swapaxes(0, 1).reshape(8, -1)[:, chosen], atol=1e-4)
