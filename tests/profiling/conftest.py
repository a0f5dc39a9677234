import json

import onnx
import pytest
from click.testing import CliRunner

from edgekit.cli import cli


@pytest.fixture
def profile(tmp_path, monkeypatch):
    """Runs the command briefly, in a folder that holds net.onnx. Returns its status and JSON."""
    monkeypatch.chdir(tmp_path)
    model = onnx.parser.parse_model("""<ir_version: 7, opset_import: ["": 13]>
        g (float[N,4,4] x) => (float[N,4,4] y) { [square] s = MatMul(x, x)  [bend] y = Tanh(s) }""")
    onnx.save(model, "net.onnx")

    def run(*arguments):
        flags = ["profile", "--runs", "3", "--warmup", "1", "--json", *map(str, arguments)]
        done = CliRunner().invoke(cli, flags, catch_exceptions=False)
        return done.exit_code, json.loads(done.stdout)

    return run
