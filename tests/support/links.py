"""A network that fails on cue, on loopback, and a look at what is left running."""

import select
import socket
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from tests.support import servers


@dataclass
class Relay:
    budgets: list[int]  # bytes that each connection in turn carries to the server before it is cut
    connections: int = 0
    carried: int = 0
    silent: bool = False  # like a pulled cable: nothing passes, and neither end is told
    closed: threading.Event = field(default_factory=threading.Event)

    def serve(self, listener, port):
        while not self.closed.is_set():
            if select.select([listener], [], [], 0.02)[0]:
                self.connections += 1
                with listener.accept()[0] as near, socket.create_connection(("127.0.0.1", port)) as far:
                    self._carry(near, far, self.budgets.pop(0) if self.budgets else float("inf"))

    def _carry(self, near, far, budget):
        for end in (near, far):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(OSError):
            while budget > 0 and not self.closed.is_set():
                for source in select.select([] if self.silent else [near, far], [], [], 0.02)[0]:
                    if not (data := source.recv(65536)):
                        return
                    if self.silent:
                        break
                    (far if source is near else near).sendall(data)
                    if source is near:
                        budget, self.carried = budget - len(data), self.carried + len(data)


@contextmanager
def relay(board, home, *budgets):
    """Put a Relay between `tda4vm` and the board."""
    link = Relay(list(budgets))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        servers.point_ssh_at(home, port)
        (home / ".ssh/known_hosts").write_text(f"[127.0.0.1]:{port} {board.host_key}\n")
        thread = threading.Thread(target=link.serve, args=(listener, board.port), daemon=True)
        thread.start()
        try:
            yield link
        finally:
            link.closed.set()
            thread.join()


def alive(pid, patience=0):
    """Whether a process is still running after up to `patience` seconds."""
    deadline = time.monotonic() + patience
    while True:
        try:
            running = Path(f"/proc/{int(pid)}/stat").read_text().rpartition(") ")[2][0] != "Z"
        except OSError:
            return False
        if not running or time.monotonic() >= deadline:
            return running
        time.sleep(0.02)
