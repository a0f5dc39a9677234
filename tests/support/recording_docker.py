"""A `docker` program that records its calls and runs a "container's" commands on this machine.

As with a real engine, a command outlives its `exec` client and ends with its container.
"""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path


class Docker:
    """Puts the program first on PATH. Its images hold `double`; the verb named by `failing` fails."""

    def __init__(self, folder, monkeypatch, double, failing=None):
        self.folder = folder
        folder.mkdir()
        inside = {"TIDL_TOOLS_PATH": str(double.tools), "PATH": f"{double.python.parent}:{os.defpath}"}
        (folder / "settings.json").write_text(json.dumps({"env": inside, "failing": failing}))
        program = folder / "docker"
        program.write_text(
            f'#!/bin/sh\nexec {shlex.join([sys.executable, "-IS", __file__, str(folder)])} "$@"\n'
        )
        program.chmod(0o755)
        monkeypatch.setenv("PATH", f"{folder}:{os.defpath}")
        assert shutil.which("docker") == str(program)

    def calls(self, verb):
        calls = map(json.loads, (self.folder / "calls").read_text().splitlines())
        return [call for call in calls if call[0] == verb]

    def containers(self):
        return list(self.folder.glob("*.container"))


def _relay(source, sink):
    with suppress(OSError):
        while data := os.read(source, 1 << 16):
            sink.write(data)
            sink.flush()


def _execute(container, command, env):
    if not container.exists():
        sys.exit("Error response from daemon: No such container")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    child = subprocess.Popen(command, env=env, cwd="/", start_new_session=True, **pipes)
    with container.open("a") as groups:
        groups.write(f"{child.pid}\n")
    errors = threading.Thread(target=_relay, args=(child.stderr.fileno(), sys.stderr.buffer))
    errors.start()
    _relay(child.stdout.fileno(), sys.stdout.buffer)
    errors.join()
    return child.wait() if child.wait() >= 0 else 128 - child.wait()


def _remove(container):
    with suppress(FileNotFoundError):
        groups = container.read_text().split()
        container.unlink()
        for group in groups:
            with suppress(ProcessLookupError):
                os.killpg(int(group), signal.SIGKILL)


def _main(folder, verb, *words):
    settings = json.loads((folder / "settings.json").read_text())
    with (folder / "calls").open("a") as calls:
        calls.write(json.dumps([verb, *words]) + "\n")
    plain = [word for word in words if not word.startswith("--")]
    if verb == settings["failing"]:
        sys.exit(f"{verb} went wrong")
    elif verb == "image":
        sys.exit(not (folder / plain[1]).exists())
    elif verb == "build":
        (folder / words[words.index("--tag") + 1]).write_bytes(Path(words[-1], "Dockerfile").read_bytes())
    elif verb == "run":
        container = folder / f"{words[words.index('--name') + 1]}.container"
        container.touch()
        program, _, *arguments = words[words.index("--entrypoint") + 1 :]
        subprocess.run([program, *arguments])
        _remove(container)
    elif verb == "exec":
        command = words[words.index(plain[0]) + 1 :]
        sys.exit(_execute(folder / f"{plain[0]}.container", command, settings["env"]))
    elif verb == "cp":
        assert sorted(path.startswith("/") for path in plain) == [False, True], "one side is the container's"
        shutil.copyfile(*(path if path.startswith("/") else path.partition(":")[2] for path in plain))
    elif verb == "rm":
        _remove(folder / f"{plain[0]}.container")
    else:
        assert verb == "version", verb


if __name__ == "__main__":
    _main(Path(sys.argv[1]), *sys.argv[2:])
