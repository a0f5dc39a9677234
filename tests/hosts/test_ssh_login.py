import io
import os
import socket
import subprocess
import sys
import threading

import paramiko
import pytest

from edgekit.errors import EnvironmentFault
from edgekit.hosts.ssh import connect
from edgekit.hosts.ssh_config import find_endpoint
from tests.support import servers


def whoami(destination="tda4vm", *, accept=False):
    with connect(destination, find_endpoint(destination), accept_host_key=accept) as host:
        return host.run(["printenv", "USER"]).output.strip()


def at_a_terminal(monkeypatch, typed=""):
    keyboard = io.StringIO(typed)
    keyboard.isatty = lambda: True
    monkeypatch.setattr(sys, "stdin", keyboard)


@pytest.fixture
def key(board):
    """A key that the board takes."""
    key = paramiko.ECDSAKey.generate()
    (board.home / ".ssh").mkdir(mode=0o700, exist_ok=True)
    (board.home / ".ssh/authorized_keys").write_text(f"{key.get_name()} {key.get_base64()}\n")
    (board.home / ".ssh/authorized_keys").chmod(0o600)
    servers.hand_over(board.home / ".ssh")
    return key


def test_root_needs_no_password(board):
    assert whoami() == "root"


def test_password(board, monkeypatch):
    monkeypatch.setenv("EDGEKIT_SSH_PASSWORD", servers.PASSWORD)
    assert whoami("debian@tda4vm") == "debian"


@pytest.mark.parametrize("password", [None, "mistyped"])
def test_a_refused_login(board, monkeypatch, password):
    if password:
        monkeypatch.setenv("EDGEKIT_SSH_PASSWORD", password)
    with pytest.raises(EnvironmentFault, match="refused the login as debian"):
        whoami("debian@tda4vm")


def test_a_key_named_in_the_config(key, home):
    key.write_private_key_file(str(home / "board key"))
    with (home / ".ssh/config").open("a") as config:
        config.write('User debian\nIdentityFile "~/board key"\n')
    assert whoami() == "debian"


def test_a_locked_default_key_asks_for_its_passphrase(key, home, monkeypatch):
    key.write_private_key_file(str(home / ".ssh/id_ecdsa"), password="open up")
    at_a_terminal(monkeypatch)
    monkeypatch.setattr("getpass.getpass", lambda prompt: "open up")
    assert whoami("debian@tda4vm") == "debian"


def test_a_key_in_the_agent(key, board, tmp_path, monkeypatch):
    key.write_private_key_file(str(tmp_path / "key"))
    monkeypatch.setenv("SSH_AUTH_SOCK", str(board.folder / "agent"))
    with subprocess.Popen(
        ["ssh-agent", "-D", "-a", os.environ["SSH_AUTH_SOCK"]], stdout=subprocess.PIPE
    ) as agent:
        try:
            agent.stdout.readline()
            subprocess.run(["ssh-add", tmp_path / "key"], check=True)
            assert whoami("debian@tda4vm") == "debian"
        finally:
            agent.terminate()


def test_an_unknown_key_needs_the_flag_once(board, home):
    known = home / ".ssh/known_hosts"
    known.write_text("# no newline")
    with pytest.raises(EnvironmentFault, match=r"(?s)SHA256:.*--accept-host-key"):
        whoami()
    assert known.read_text() == "# no newline"
    assert whoami(accept=True) == whoami() == "root"
    assert known.read_text() == f"# no newline\n[127.0.0.1]:{board.port} {board.host_key}\n"


def test_an_unknown_key_needs_a_yes(board, home, monkeypatch):
    (home / ".ssh/known_hosts").unlink()
    at_a_terminal(monkeypatch, "\ny\n")
    with pytest.raises(EnvironmentFault, match="unknown"):
        whoami()
    assert whoami() == "root"


def test_a_changed_key_is_refused_even_with_the_flag(board, home):
    old = paramiko.ECDSAKey.generate()
    line = f"[127.0.0.1]:{board.port} {old.get_name()} {old.get_base64()}\n"
    (home / ".ssh/known_hosts").write_text(line)
    with pytest.raises(EnvironmentFault, match=r"(?s)has changed.*ssh-keygen"):
        whoami(accept=True)
    assert (home / ".ssh/known_hosts").read_text() == line


def test_a_revoked_key_is_refused(board, home):
    with (home / ".ssh/known_hosts").open("a") as known:
        known.write(f"@revoked * {board.host_key}\n")
    with pytest.raises(EnvironmentFault, match="revoked"):
        whoami(accept=True)


def test_hashed_names_are_read_past_damaged_lines(board, home):
    known = home / ".ssh/known_hosts"
    subprocess.run(["ssh-keygen", "-H", "-f", known], check=True)
    known.write_text("|1|x ssh-rsa ?\nnonsense\n" + known.read_text())
    assert whoami() == "root"


def test_an_unreachable_board():
    with pytest.raises(EnvironmentFault, match=r"Cannot reach tda4vm \(127.0.0.1"):
        whoami()


def test_a_port_that_is_not_ssh(home):
    with socket.create_server(("127.0.0.1", 0)) as server:
        servers.point_ssh_at(home, server.getsockname()[1])
        threading.Thread(target=lambda: server.accept()[0].close(), daemon=True).start()
        with pytest.raises(EnvironmentFault, match="handshake"):
            whoami()


def test_a_proxy_command_carries_the_connection(board, home, tmp_path, closed_port):
    (relay := tmp_path / "relay.py").write_text(
        "import os, socket, threading\n"
        f"link = socket.create_connection(('127.0.0.1', {board.port}))\n"
        "def pump(read, write):\n"
        "    while data := read(65536): write(data)\n"
        "threading.Thread(target=pump, args=(lambda n: os.read(0, n), link.sendall), daemon=True).start()\n"
        "pump(link.recv, lambda data: os.write(1, data))\n"
    )
    (home / ".ssh/config").write_text(
        f"Host *\n HostName 127.0.0.1\n Port {closed_port}\n ProxyCommand {sys.executable} {relay}\n"
    )
    with connect("tda4vm", find_endpoint("tda4vm"), accept_host_key=True) as host:
        assert host.run(["echo", "here"]).output == "here\n"
