"""A real Dropbear and OpenSSH on loopback, and a Python with the board's onnxruntime.

They are unpacked once into a folder under /tmp, and change nothing else on the machine.
"""

import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from edgekit.recipe import BoardSettings

# Taken before the tests replace HOME, under which package managers keep their settings.
ENVIRONMENT = dict(os.environ)
PACKAGES = ("dropbear-bin", "libtomcrypt1", "libtommath1", "libnss-wrapper", "openssh-server", "libwrap0")
RUNTIME = ("onnxruntime==1.15.1", "numpy<2", "onnx==1.14.1")  # the double of TI's runtime needs onnx
NOBODY = 65534
# `root` has no password, as on TI's images. `debian` has this one, or a key in authorized_keys.
PASSWORD = "temppwd"
PASSWORD_HASH = "$5$edgekit$YaOzwLy2lO3u7/M54TQreSc9WEDV/oNgQXN7akloju."
# It raises no privilege. Like the real one, it reads a password from stdin only with -S.
SUDO = """#!/bin/sh
echo "$*" >> {calls}
while [ "$1" != -- ]; do [ "$1" != -S ] || stdin=yes; shift; done; shift
if [ -n {password} ]; then
    [ "$stdin" ] || {{ echo "sudo: a password is required" >&2; exit 1; }}
    until [ "$typed" = {password} ]; do
        read -r typed || {{ echo "sudo: 1 incorrect password attempt" >&2; exit 1; }}
    done
fi
SUDO_USER=$USER exec "$@"
"""


@dataclass(frozen=True)
class Board:
    """The server, as one test sees it. Whatever the board must read or run belongs under `folder`."""

    port: int
    host_key: str  # "TYPE BASE64"
    home: Path
    python: Path
    folder: Path

    @property
    def bundles(self):
        return self.folder / "edgekit"

    def pose_as(self, chip="j721e", sdk="11_02_00"):
        """Write what TI's images say of themselves, where the `board` fixture has edgekit look."""
        (self.folder / "compatible").write_text(f"ti,{chip}-sk\0ti,{chip}\0")
        (self.folder / "init_script.sh").write_text(f"#!/bin/bash\nexport EDGEAI_SDK_VERSION={sdk}\n")

    def install_sudo(self, password=None):
        """A mock, which only the OpenSSH board finds."""
        calls, program = shlex.quote(str(self.folder / "sudo calls")), self.home / "bin/sudo"
        program.parent.mkdir(exist_ok=True)
        program.write_text(SUDO.format(calls=calls, password=shlex.quote(password or "")))
        program.chmod(0o755)

    def settings(self, **changes):
        return BoardSettings(
            **{"host": "tda4vm", "python": str(self.python), "dir": str(self.bundles)} | changes
        )

    def table(self, **changes):
        """The board's table for an edgekit.toml."""
        settings = vars(self.settings(**changes))
        lines = [
            f"{key} = '''{value}'''\n" for key, value in settings.items() if isinstance(value, str | Path)
        ]
        return "[boards.tda4vm]\n" + "".join(lines)


def point_ssh_at(home, port):
    """Every host name, `tda4vm` included, then leads to this port on loopback."""
    (home / ".ssh").mkdir(exist_ok=True)
    (home / ".ssh/config").write_text(f"Host *\n  HostName 127.0.0.1\n  Port {port}\n")


def hand_over(path):
    """Make a file or folder the login's own. Under root, the server runs as nobody."""
    if os.getuid() == 0:
        _run("chown", "-R", f"{NOBODY}:{NOBODY}", path)


def board_python():
    return _cached(re.sub(r"\W+", "-", " ".join(RUNTIME)), _install_runtime) / "env/bin/python"


@contextmanager
def dropbear():
    """Yield the port, the host key and the logins' home of a running server."""
    with _server_files() as (root, folder, prefix):
        made = _run(*prefix, root / "usr/bin/dropbearkey", "-t", "ed25519", "-f", folder / "key")
        host_key = next(" ".join(line.split()[:2]) for line in made.splitlines() if line.startswith("ssh-"))
        port = _free_port()
        options = ["-F", "-E", "-B", "-j", "-k", "-r", folder / "key", "-P", folder / "pid"]
        with _serving([*prefix, root / "usr/sbin/dropbear", *options, "-p", f"127.0.0.1:{port}"], folder):
            yield port, host_key, folder / "home"


@contextmanager
def openssh(*settings, key_type="ed25519"):
    """The same for OpenSSH, and last the key that it lets in. Programs in the home's bin/ come first."""
    with _server_files() as (root, folder, prefix):
        for name, kind in (("key", key_type), ("id", "ed25519")):
            _run(*prefix, "ssh-keygen", "-q", "-t", kind, "-b", "2048", "-N", "", "-f", folder / name)
        port = _free_port()
        settings += (
            *(f"ListenAddress 127.0.0.1:{port}", "PermitOpen 127.0.0.1:*", f"PidFile {folder}/pid"),
            *(f"AuthorizedKeysFile {folder}/id.pub", "StrictModes no", "PasswordAuthentication no"),
            f"SetEnv PATH={folder}/home/bin:/usr/bin:/bin",
        )
        (folder / "config").write_text("\n".join(settings) + "\n")
        (folder / "config").chmod(0o644)
        options = ["-D", "-e", "-f", folder / "config", "-h", folder / "key"]
        with _serving([*prefix, root / "usr/sbin/sshd", *options], folder):
            yield port, " ".join((folder / "key.pub").read_text().split()[:2]), folder / "home", folder / "id"


@contextmanager
def _server_files():
    """Yield the unpacked programs, a folder with logins and a home, and how to run a program there."""
    root = _cached("ssh-servers", _unpack_servers) / "root"
    wrapper = next(root.glob("usr/lib/*/libnss_wrapper.so"))
    uid, gid = (os.getuid(), os.getgid()) if os.getuid() else (NOBODY, NOBODY)
    with tempfile.TemporaryDirectory(prefix="edgekit-board-", dir="/tmp") as name:
        folder = Path(name)
        home = folder / "home"
        home.mkdir(mode=0o755)
        logins = {"root": "", "debian": PASSWORD_HASH}
        (folder / "passwd").write_text(
            "".join(f"{u}:{p}:{uid}:{gid}::{home}:/bin/sh\n" for u, p in logins.items())
        )
        (folder / "group").write_text(f"root:x:{gid}:\n")
        hand_over(folder)
        drop = [] if os.getuid() else [f"--reuid={uid}", f"--regid={gid}", "--clear-groups"]
        prefix = [
            *("setpriv", *drop, "--pdeathsig=TERM", "env"),
            *(f"LD_LIBRARY_PATH={wrapper.parent}", f"LD_PRELOAD={wrapper}"),
            *(f"NSS_WRAPPER_PASSWD={folder}/passwd", f"NSS_WRAPPER_GROUP={folder}/group"),
        ]
        yield root, folder, prefix


def _free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def _serving(command, folder):
    with (folder / "log").open("wb") as log, subprocess.Popen(command, stderr=log, cwd=folder) as server:
        try:
            while not (folder / "pid").exists():  # written once it listens
                assert server.poll() is None, (folder / "log").read_text()
                time.sleep(0.02)
            yield
        finally:
            server.terminate()


def _cached(name, build):
    if not shutil.which("apt-get"):
        _unavailable("it needs Debian or Ubuntu")
    import fcntl

    cache = Path(f"/tmp/edgekit-tests-{os.getuid()}")
    cache.mkdir(exist_ok=True)
    assert cache.lstat().st_uid == os.getuid(), f"{cache} belongs to another user"
    cache.chmod(0o755)
    folder = cache / name
    with (cache / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "ready").exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            try:
                build(folder)
            except (subprocess.CalledProcessError, FileNotFoundError) as error:
                _unavailable(f"{error}\n{getattr(error, 'stderr', '')}")
            _run("chmod", "-R", "a+rX", folder)
            (folder / "ready").touch()
    return folder


def _unpack_servers(folder):
    try:
        _run("apt-get", "download", *PACKAGES, cwd=folder)
    except subprocess.CalledProcessError:  # stale or missing lists: fetch a private copy
        (folder / "lists/partial").mkdir(parents=True)
        apt = ["apt-get", "-o", f"Dir::State::lists={folder}/lists", "-o", f"Dir::Cache={folder}"]
        _run(*apt, "update")
        _run(*apt, "download", *PACKAGES, cwd=folder)
    for package in folder.glob("*.deb"):
        _run("dpkg", "-x", package, folder / "root")


def _install_runtime(folder):
    """The login cannot reach a Python under root's home, and the wheel stops at Python 3.11."""
    env, system = folder / "env", Path("/usr/bin/python3")
    if system.resolve().name in {f"python3.{minor}" for minor in range(8, 12)}:
        _run(system, "-m", "venv", "--without-pip", env)
    elif shutil.which("micromamba"):
        _run("micromamba", "create", "-y", "-p", env, "-c", "conda-forge", "python=3.10")
    else:
        _run(
            "env",
            f"UV_PYTHON_INSTALL_DIR={folder}/python",
            "uv",
            "venv",
            "--managed-python",
            "-p",
            "3.11",
            env,
        )
    if shutil.which("uv"):
        _run("uv", "pip", "install", "--link-mode=copy", "--python", env / "bin/python", *RUNTIME)
    else:
        _run(sys.executable, "-m", "pip", "--python", env / "bin/python", "install", "--no-compile", *RUNTIME)
    _run(env / "bin/python", "-c", "import onnxruntime")


def _unavailable(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"Cannot set up the test board: {reason}")


def _run(*command, cwd=None):
    return subprocess.run(
        command, cwd=cwd, env=ENVIRONMENT, check=True, capture_output=True, text=True
    ).stdout
