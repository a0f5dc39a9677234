"""What this machine and an SSH host must do alike."""

import random
import time
from threading import current_thread, main_thread

import paramiko
import pytest

from edgekit.hosts import TimedOut
from edgekit.hosts.local import LocalHost
from edgekit.hosts.ssh import connect
from edgekit.hosts.ssh_config import find_endpoint
from tests.support.links import alive

ODD = 'it\'s a "name" $(echo x) `echo y`; * \\n 模型'


pytestmark = pytest.mark.parametrize("board", ["local", "dropbear", "openssh"], indirect=True)


@pytest.fixture
def host(request, board):
    if request.node.callspec.params["board"] == "local":
        yield LocalHost()
    else:
        with connect("tda4vm", find_endpoint("tda4vm"), accept_host_key=False) as remote:
            yield remote


@pytest.mark.parametrize("size", [0, 3_000_001])
def test_files_travel_both_ways_under_any_name(host, board, tmp_path, size):
    data, sent = random.Random(0).randbytes(size), []
    (tmp_path / "out").write_bytes(data)
    remote = board.folder / ODD / ODD
    host.put(tmp_path / "out", str(remote), sent.append)
    host.get(str(remote), tmp_path / "back")
    assert remote.read_bytes() == (tmp_path / "back").read_bytes() == data
    assert sum(sent) == size


def test_run_keeps_words_streams_and_status(host):
    done = host.run(["sh", "-c", 'cat; printf %s "$1"; echo warning >&2; exit 7', "name", ODD])
    assert (done.status, done.output, done.log) == (7, ODD, "warning\n")


def test_a_long_log_does_not_block(host):
    assert len(host.run(["sh", "-c", "head -c 5000000 /dev/zero >&2"]).log) == 5_000_000


def test_environment_values_stay_text(host):
    with host.start(["printenv", "VALUE"], {"VALUE": ODD}) as process:
        assert process.stdout.read().decode() == ODD + "\n"


def test_a_silent_command_times_out(host):
    with pytest.raises(TimedOut, match="power supply"), host.start(["cat"]) as process, process.limit(0.2):
        process.stdout.read()


def test_children_that_outlive_a_command_do_not_hold_it_up(host):
    assert not alive(host.run(["sh", "-c", "sleep 100 & echo $!"], timeout=30).output, patience=5)


def test_a_command_starts_while_another_one_ends(host, monkeypatch):
    """Dropbear closes a channel that has no command yet when any of its children exits."""
    execute = paramiko.Channel.exec_command
    with host.start(["cat"]) as other:

        def late(channel, command):
            monkeypatch.setattr(paramiko.Channel, "exec_command", execute)
            other.wait()
            time.sleep(0.3)
            execute(channel, command)

        monkeypatch.setattr(paramiko.Channel, "exec_command", late)
        assert host.run(["echo", "here"]).output == "here\n"


def test_an_end_of_input_that_comes_after_the_command_ended_is_harmless(host, monkeypatch):
    send = paramiko.Transport._send_user_message

    def late(transport, message):
        if message.asbytes()[0] == paramiko.common.MSG_CHANNEL_EOF and current_thread() is main_thread():
            time.sleep(0.4)
        send(transport, message)

    with host.start(["sleep", "0.2"]) as process, monkeypatch.context() as patch:
        patch.setattr(paramiko.Transport, "_send_user_message", late)
        assert process.wait() == 0
    assert host.run(["echo", "here"]).output == "here\n"
