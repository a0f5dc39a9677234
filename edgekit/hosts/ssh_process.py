"""A command on an SSH channel, and the guard that ends it on the far side.

An SSH server leaves a command running when its client goes. So the command gets a process group of
its own, and a second command watches over that group for as long as it hears from us.
"""

import io
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import paramiko

from edgekit.hosts import ConnectionLost, Process

PACKET = 32 * 1024  # larger writes are several times slower
BROKEN = (paramiko.SSHException, EOFError, OSError)
READY = b"@edgekit-ready "
_BEAT_SECONDS = 10.0
SILENCE_SECONDS = 120  # without a beat for this long, the guard takes the link for dead
GRACE_TENTHS = 50  # of a second, between SIGTERM and SIGKILL
_KILL_SECONDS = 10.0

# It tells its process id, and holds the command back until the guard is there.
# The outer shell stays, to pass on a signal as 128 + N; paramiko drops the server's own word of it.
LAUNCH = f"""
exec 3>&2 2> /dev/null
(exec $(command -v setsid) sh -c 'echo "{READY.decode()}$$"; read -r go && exec "$@"' edgekit "$@" 2>&3 3>&-)
exit
"""
# SIGKILL comes last, because a killed TIDL process holds the accelerator's resources until a power cycle.
# BusyBox's `kill` takes no `--` before a group.
GUARD = f"""
exec 2> /dev/null
trap '' HUP PIPE
target=-$1; kill -0 "$target" || target=$1
limit=; timeout 9 true && limit="timeout $2"
lasts() {{
    tenths=$1
    while kill -0 "$target"; do
        [ $((tenths -= 1)) -ge 0 ] || return 0
        sleep 0.1 || sleep 1
    done
    return 1
}}
echo "{READY.decode()}$$"
while $limit sh -c 'read -r beat'; do :; done
if lasts $(($3 / 5)) && kill -TERM "$target" && lasts "$3"; then kill -KILL "$target"; fi
"""


class SshProcess(Process):
    def __init__(self, host: str, transport: paramiko.Transport, channel: paramiko.Channel) -> None:
        self._transport, self._channel = transport, channel
        self._guard: SshProcess | None = None
        stdout, stderr = _Stream(channel.recv), _Stream(channel.recv_stderr)
        super().__init__(host, io.BufferedReader(stdout, PACKET), io.BufferedReader(stderr, PACKET))

    def send(self, data: bytes) -> None:
        done = 0
        with suppress(*BROKEN):  # `sendall` would spin once stdin is closed
            while done < len(data) and (sent := self._channel.send(data[done : done + PACKET])):
                done += sent

    def launch(self, guard: "SshProcess") -> None:
        """Let a command that LAUNCH holds back begin."""
        self._guard = guard
        threading.Thread(target=self._beat, args=(guard,), daemon=True).start()
        self.send(b"\n")

    def kill(self) -> None:
        if self._guard is None:
            self._transport.close()  # closing only the channel would wait for a board that is silent
            return
        giving_up = threading.Timer(_KILL_SECONDS, self._transport.close)
        giving_up.daemon = True
        giving_up.start()
        self.close_stdin()
        self._guard.close_stdin()
        self._guard._channel.status_event.wait()
        self._channel.status_event.wait(1)  # for the last of its log
        self.close()
        giving_up.cancel()

    def close(self) -> None:
        with suppress(*BROKEN):
            self._channel.close()

    def close_stdin(self) -> None:
        with suppress(*BROKEN):
            self._channel.shutdown_write()

    def _status(self) -> int:
        status = self._channel.recv_exit_status()
        if status < 0 and not self._transport.is_active():
            raise ConnectionLost.to(self._host)
        if self._guard is not None:  # if it ended later, Dropbear could close the next channel with it
            self._guard.close_stdin()
            self._guard._channel.status_event.wait(_KILL_SECONDS)
        return 255 if status < 0 else status

    def _beat(self, guard: "SshProcess") -> None:
        while not self._channel.status_event.wait(_BEAT_SECONDS):
            guard.send(b"\n")
        guard.close_stdin()  # children that outlive the command would hold its pipes open


class _Stream(io.RawIOBase):
    def __init__(self, receive: Callable[[int], bytes]) -> None:
        self._receive = receive

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = b""
        with suppress(*BROKEN):
            data = self._receive(len(buffer))
        buffer[: len(data)] = data
        return len(data)
