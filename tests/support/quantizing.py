"""Compiling small models, and checking their bundles."""

from dataclasses import dataclass

import numpy as np
import onnx
from onnx import numpy_helper

import edgekit
from edgekit import bundle
from edgekit.compiler.result import CompileResult
from tests.support.simulations import run
from tests.support.small_models import build


@dataclass
class Compiled:
    result: CompileResult
    model: onnx.ModelProto
    frames: list

    def load(self, name):
        return onnx.load(self.result.bundle / name)

    @property
    def manifest(self):
        return bundle.Bundle.open(self.result.bundle).manifest

    def warns(self, words):
        return any(words in warning for warning in self.result.warnings)

    def sqnr_db(self, frames):
        return sqnr_db(run(self.model, frames), run(self.load(bundle.SIM), frames))

    def assert_import_is_exact(self):
        assert not self.warns("will round the parameters")
        assert_on_tidls_grids(self.load(bundle.MODEL))


def assert_on_tidls_grids(model, bits=8):
    """TIDL's grid ends at the power of two above a tensor's largest value, and that end is not on it."""
    stored = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    pinned = {node.input[0] for node in model.graph.node if node.op_type == "Clip"}
    layers = [n for n in model.graph.node if n.op_type in ("Conv", "Gemm") and n.output[0] in pinned]
    for name in (name for node in layers for name in node.input[1:] if stored[name].any()):
        integers = stored[name] * 2 ** (bits - 1 - np.ceil(np.log2(np.abs(stored[name]).max(), dtype=float)))
        assert (integers == np.rint(integers)).all() and integers.max() < 2 ** (bits - 1), name


def compiled(folder, model, frames, **options):
    folder.mkdir(exist_ok=True)
    onnx.save(model, folder / "net.onnx")
    np.savez(folder / "calib.npz", **{name: np.stack([f[name] for f in frames]) for name in frames[0]})
    result = edgekit.compile(folder / "net.onnx", folder / "calib.npz", folder / "bundle", **options)
    return Compiled(result, model, frames)


def sqnr_db(expected, found):
    signal, result = (
        np.concatenate([frame[name].ravel() for frame in frames for name in expected[0]], dtype=np.float64)
        for frames in (expected, found)
    )
    return 10 * np.log10(np.square(signal).sum() / max(np.square(signal - result).sum(), 1e-300))


def chain_weights():
    rng = np.random.default_rng(0)
    shapes = {"a": (8, 3, 3, 3), "d": (8, 1, 3, 3), "b": (8, 8, 1, 1), "c": (4, 8, 3, 3)}
    weights = {f"w{name}": rng.normal(0, np.prod(s[1:]) ** -0.5, s) for name, s in shapes.items()}
    return weights | {f"b{name}": rng.normal(0, 0.1, s[0]) for name, s in shapes.items()}


def chain(weights=None):
    """Four convolutions, of which the second is depthwise."""
    text = """(float[1,3,12,12] x) => (float[1,4,6,6] y) {
        [conv_a] p = Conv(x, wa, ba)
        a = Relu(p)
        [conv_d] q = Conv<group = 8>(a, wd, bd)
        d = Relu(q)
        [conv_b] r = Conv(d, wb, bb)
        b = Relu(r)
        [conv_c] y = Conv(b, wc, bc)
    }"""
    return build(text, **{name: np.float32(values) for name, values in (weights or chain_weights()).items()})


def uneven_chain():
    """The same function as `chain`, with inner channels whose ranges differ a thousandfold."""
    weights, gains = chain_weights(), np.geomspace(0.03, 30, 8)
    weights["wa"] *= gains[:, None, None, None]
    weights["ba"] *= gains
    weights["wd"] /= gains[:, None, None, None]
    return chain(weights)
