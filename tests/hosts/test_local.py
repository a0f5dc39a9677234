import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from edgekit.errors import EnvironmentFault
from edgekit.hosts import TimedOut
from edgekit.hosts.local import LocalHost

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
FAMILY = ["sh", "-c", "sleep 60 & echo $$ $!; wait"]


def ended(pids):
    def alive(pid):
        try:
            return ") Z " not in Path(f"/proc/{int(pid)}/stat").read_text()
        except OSError:
            return False

    assert pids
    for _ in range(500):
        if not any(map(alive, pids)):
            return True
        time.sleep(0.02)
    return False


def test_a_timeout_ends_the_command_and_its_child():
    with LocalHost().start(FAMILY) as process:
        pids = process.stdout.readline().split()
        with pytest.raises(TimedOut), process.limit(0.1):
            process.wait()
        assert ended(pids)


def test_a_child_does_not_outlive_a_finished_command():
    done = LocalHost().run(["sh", "-c", "sleep 60 & echo $!"], timeout=30)
    assert done.status == 0
    assert ended(done.output.split())


@pytest.mark.parametrize("blow", ["SIGINT", "SIGKILL"])
def test_both_end_with_edgekit(blow):
    script = f"""
import signal
from edgekit.hosts.local import LocalHost
signal.signal(signal.SIGINT, signal.default_int_handler)
with LocalHost().start({FAMILY}) as process:
    print(process.stdout.readline().decode(), flush=True)
    process.wait()
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent:
        pids = parent.stdout.readline().split()
        parent.send_signal(getattr(signal, blow))
        assert ended(pids)


def test_a_missing_program_is_named(tmp_path):
    with pytest.raises(EnvironmentFault, match=r"Cannot run .*absent"):
        LocalHost().run([str(tmp_path / "absent")])
