from dataclasses import replace

import onnx
import pytest

from edgekit.bundle import SIM, Bundle, Manifest, TensorSpec, sha256


@pytest.fixture
def make_bundle(tmp_path):
    """Builds an uncompiled bundle whose sim.onnx multiplies by `gain`."""

    def make(gain=2.0, *, opset=13, padding=0, **fields):
        folder = tmp_path / f"bundle {gain}"
        folder.mkdir()
        model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["": {opset}]>
            g (float[1,3,8,8] x) => (float[1,3,8,8] y) <float gain = {{{gain}}}> {{ y = Mul(x, gain) }}""")
        model.doc_string = " " * padding
        onnx.save(model, folder / SIM)
        manifest = Manifest(
            name="net",
            method="static",
            sdk="11.2",
            compiled=False,
            inputs=(TensorSpec("x", (1, 3, 8, 8)),),
            outputs=(TensorSpec("y", (1, 3, 8, 8)),),
            files={SIM: sha256(folder / SIM)},
        )
        replace(manifest, **fields).write(folder)
        return Bundle.open(folder)

    return make
