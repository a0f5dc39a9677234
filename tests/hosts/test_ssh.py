"""What only SSH hosts do: end far processes, jump, and use sudo."""

import shutil
import socket

import paramiko
import pytest

from edgekit.boards import connect_board
from edgekit.errors import EnvironmentFault
from edgekit.hosts import ConnectionLost, TimedOut
from edgekit.hosts.ssh_link import Transport
from tests.support import servers
from tests.support.links import alive, relay

both_servers = pytest.mark.parametrize("board", ["dropbear", "openssh"], indirect=True)
on_openssh = pytest.mark.parametrize("board", ["openssh"], indirect=True)
# It notes a SIGTERM. Its child ignores that, and tells both their ids.
STUBBORN = """trap 'touch "$1"; exit' TERM; sh -c 'trap "" TERM; echo $PPID $$; exec sleep 100' & wait"""


@pytest.fixture(autouse=True)
def _short_grace(monkeypatch):
    monkeypatch.setattr("edgekit.hosts.ssh.GRACE_TENTHS", 4)


def connected(board):
    return connect_board(board.settings(), accept_host_key=False)


def stubborn(host, board):
    return host.start(["sh", "-c", STUBBORN, "stubborn", str(board.folder / "asked")])


@both_servers
def test_a_timeout_asks_first_and_then_kills_the_children(board):
    with connected(board) as host:
        with stubborn(host, board) as process:
            pids = process.stdout.readline().split()
            assert all(map(alive, pids))
            with pytest.raises(TimedOut), process.limit(0.05):
                process.stdout.read()
        assert (board.folder / "asked").exists()
        assert [alive(pid, patience=5) for pid in pids] == [False, False]
        assert host.run(["echo", "still connected"]).output == "still connected\n"


@both_servers
def test_a_broken_link_ends_the_command(board, home):
    with relay(board, home) as link, connected(board) as host, stubborn(host, board) as process:
        pids = process.stdout.readline().split()
        link.closed.set()
        with pytest.raises(ConnectionLost):
            process.wait()
    assert [alive(pid, patience=20) for pid in pids] == [False, False]


def test_a_link_that_goes_silent_ends_both_sides(board, home, monkeypatch):
    monkeypatch.setattr("edgekit.hosts.ssh.SILENCE_SECONDS", 1)
    monkeypatch.setattr("edgekit.hosts.ssh_process._BEAT_SECONDS", 0.05)
    monkeypatch.setattr("edgekit.hosts.ssh_process._KILL_SECONDS", 0.1)
    with relay(board, home) as link, connected(board) as host, stubborn(host, board) as process:
        pids = process.stdout.readline().split()
        assert alive(pids[0], patience=1.3)  # for as long as the beats arrive
        link.silent = True
        with pytest.raises(TimedOut, match="power supply"), process.limit(0.05):
            process.send(bytes(20_000_000))
        assert [alive(pid, patience=20) for pid in pids] == [False, False]


@both_servers
def test_a_signal_is_told_and_adds_nothing_to_the_log(board):
    with connected(board) as host:
        done = host.run(["sh", "-c", "echo last words >&2; kill -s KILL $$"])
    assert (done.status, done.log) == (128 + 9, "last words\n")


def test_a_failed_write_gives_the_boards_reason(board, tmp_path):
    (tmp_path / "out").write_bytes(bytes(3_000_000))
    with connected(board) as host, pytest.raises(EnvironmentFault, match="No space left"):
        host.put(tmp_path / "out", "/dev/full")


@pytest.fixture
def jump_to(openssh, home):
    port, host_key, _, key = openssh
    shutil.copy(key, home / ".ssh/id_ed25519")

    def route(board_port, gateway_port=port):
        (home / ".ssh/config").write_text(
            f"Host tda4vm\n Port {board_port}\n ProxyJump root@gateway:{gateway_port}\n"
            "Host *\n HostName 127.0.0.1\n"
        )
        with (home / ".ssh/known_hosts").open("a") as known:
            known.write(f"[127.0.0.1]:{port} {host_key}\n")

    return route


def test_a_jump_host_leads_to_the_board(board, jump_to):
    jump_to(board.port)
    with connected(board) as host:
        assert host.run(["pwd"]).output == f"{board.home}\n"


def test_a_failed_jump_names_the_hop(board, jump_to, closed_port):
    jump_to(closed_port)
    with pytest.raises(EnvironmentFault, match=r"Cannot reach tda4vm .* from 127"), connected(board):
        pass
    jump_to(board.port, closed_port)
    with pytest.raises(EnvironmentFault, match="Cannot reach the jump host of tda4vm"), connected(board):
        pass


def test_a_host_key_signed_with_sha1_is_explained(board, home):
    with servers.openssh("HostKeyAlgorithms ssh-rsa", key_type="rsa") as (port, *_):
        servers.point_ssh_at(home, port)
        with pytest.raises(EnvironmentFault, match=r"(?s)SHA-1.*dropbearkey -t ecdsa"), connected(board):
            pass


@on_openssh
@pytest.mark.parametrize("password", [None, "it's $secret"])
def test_sudo_leaves_stdin_to_the_command(board, monkeypatch, password):
    board.install_sudo(password)
    monkeypatch.setenv("EDGEKIT_SUDO_PASSWORD", password or "never asked for")
    with connected(board) as host, host.as_root().start(["sh", "-c", "echo $SUDO_USER; cat"]) as process:
        process.send(b"frames")
        process.close_stdin()
        assert process.stdout.read() == b"root\nframes"
    calls = (board.folder / "sudo calls").read_text()
    assert "kill -TERM" in calls  # only root can end root's processes
    assert "secret" not in calls


@on_openssh
@pytest.mark.parametrize(("given", "cause"), [(None, "password is required"), ("typo", "incorrect password")])
def test_sudo_without_its_password_fails(board, monkeypatch, given, cause):
    board.install_sudo("secret")
    if given:
        monkeypatch.setenv("EDGEKIT_SUDO_PASSWORD", given)
    with (
        connected(board) as host,
        pytest.raises(EnvironmentFault, match=f"(?s){cause}.*EDGEKIT_SUDO_PASSWORD"),
    ):
        host.as_root()


def test_nothing_is_sent_on_a_channel_after_its_close():
    """The guard overrides a private method, so a new paramiko may go round it."""
    sent = []
    with socket.socket() as unconnected:
        transport = Transport(unconnected)
        transport.packetizer.send_message = lambda message: sent.append(message.asbytes()[0])
        transport.active = True
        transport.clear_to_send.set()
        eof, close = paramiko.common.MSG_CHANNEL_EOF, paramiko.common.MSG_CHANNEL_CLOSE
        for kind, channel in ((eof, 1), (close, 1), (eof, 1), (eof, 2)):
            transport._send_user_message(paramiko.Message(bytes([kind]) + channel.to_bytes(4)))
    assert sent == [eof, close, eof]
