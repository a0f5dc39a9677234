"""No test sees the user's SSH settings, keys or TI tools, and no host name leads off this machine."""

import shutil
import socket
import tempfile
from dataclasses import replace
from pathlib import Path

import onnx
import pytest

from edgekit.bundle import SIM, Bundle, Manifest, sha256
from edgekit.tensors import TensorSpec
from tests.support import servers


@pytest.fixture(scope="session")
def closed_port():
    """A loopback port that we hold, and that refuses connections."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


def _isolate(patch, home, port):
    for name in ("HOME", "USERPROFILE"):
        patch.setenv(name, str(home))
    for secret in ("SUDO", "JUMP"):
        patch.delenv(f"EDGEKIT_{secret}_PASSWORD", raising=False)
    # A bundle's infer.py sets TIDL_RT_ONNX_VARDIM for its whole process.
    for name in ("SSH_AUTH_SOCK", "EDGEKIT_SSH_PASSWORD", "TIDL_TOOLS_PATH", "TIDL_RT_ONNX_VARDIM"):
        patch.delenv(name, raising=False)
    servers.point_ssh_at(home, port)
    return home


@pytest.fixture(scope="session", autouse=True)
def _session_home(tmp_path_factory, closed_port):
    """Covers fixtures that are wider than one test."""
    with pytest.MonkeyPatch.context() as patch:
        yield _isolate(patch, tmp_path_factory.mktemp("home"), closed_port)


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch, closed_port):
    return _isolate(monkeypatch, tmp_path_factory.mktemp("home"), closed_port)


@pytest.fixture(scope="session")
def board_python():
    """An interpreter with stock onnxruntime 1.15.1."""
    return servers.board_python()


@pytest.fixture(scope="session")
def _dropbear():
    with servers.dropbear() as server:
        yield server


@pytest.fixture(scope="session")
def openssh():
    with servers.openssh() as server:
        yield server


@pytest.fixture
def board(request, board_python, home, monkeypatch):
    """A real SSH server, reached as `tda4vm`, whose key is in known_hosts. Its parameter can be "openssh"."""
    if getattr(request, "param", "dropbear") == "openssh":
        port, host_key, login_home, key = request.getfixturevalue("openssh")
        shutil.copy(key, home / ".ssh/id_ed25519")
    else:
        port, host_key, login_home = request.getfixturevalue("_dropbear")
    folder = Path(tempfile.mkdtemp(dir=login_home))
    servers.hand_over(folder)
    monkeypatch.setattr("edgekit.boards.sdk._DEVICE_TREE", f"{folder}/compatible")
    monkeypatch.setattr("edgekit.boards.sdk._INIT_SCRIPTS", (f"{folder}/init_script.sh",))
    monkeypatch.setattr("edgekit.runners.tidl._DSP_LOGGER", f"{folder}/remote_log")
    servers.point_ssh_at(home, port)
    (home / ".ssh/known_hosts").write_text(f"[127.0.0.1]:{port} {host_key}\n")
    board = servers.Board(port, host_key, login_home, board_python, folder)
    board.pose_as()
    yield board
    shutil.rmtree(folder, ignore_errors=True)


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
