"""No test sees the user's SSH settings, keys or TI tools, and no host name leads off this machine."""

import shutil
import socket
import tempfile
from pathlib import Path

import pytest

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
    for name in ("SSH_AUTH_SOCK", "EDGEKIT_SSH_PASSWORD", "TIDL_TOOLS_PATH"):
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


@pytest.fixture
def board(_dropbear, board_python, home):
    """A real SSH server, reached as `tda4vm`, whose key is in known_hosts."""
    port, host_key, login_home = _dropbear
    folder = Path(tempfile.mkdtemp(dir=login_home))
    servers.hand_over(folder)
    servers.point_ssh_at(home, port)
    (home / ".ssh/known_hosts").write_text(f"[127.0.0.1]:{port} {host_key}\n")
    yield servers.Board(port, host_key, login_home, board_python, folder)
    shutil.rmtree(folder, ignore_errors=True)
