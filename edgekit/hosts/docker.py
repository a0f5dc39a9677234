"""A container, driven through the `docker` program. Whatever runs in it ends with it."""

import posixpath
import secrets
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from edgekit.errors import EnvironmentFault
from edgekit.hosts import Completed, Host, Process
from edgekit.hosts.local import LocalHost
from edgekit.progress import Advance

PLATFORM = "linux/amd64"
_SHARED_MEMORY = "4g"  # TI's runtime keeps its buffers in /dev/shm, and Docker's default is 64 MB
_LONG_SECONDS = 3600  # for what may download an image
_READY = "container ready"
# The container lives until its stdin closes, so it ends even if edgekit gets SIGKILL.
_KEEP_ALIVE = f"echo {_READY}; read -r line"


def require_engine() -> None:
    if shutil.which("docker") is None:
        raise EnvironmentFault(
            "There is no `docker` program on PATH.",
            "Install Docker, or compile on a server with --toolchain ssh://HOST.",
        )
    done = _docker("version", "--format", "{{.Server.Version}}")
    if done.status:
        raise EnvironmentFault(
            f"Docker's engine does not answer: {_reason(done)}",
            "Start Docker, and check that `docker version` works without sudo.",
        )


def has_image(image: str) -> bool:
    return _docker("image", "inspect", image).status == 0


def build_image(image: str, context: Path, arguments: Mapping[str, str]) -> None:
    flags = [f"--build-arg={key}={value}" for key, value in arguments.items()]
    done = _docker(
        "build", "--platform", PLATFORM, "--tag", image, *flags, str(context), timeout=_LONG_SECONDS
    )
    if done.status:
        raise EnvironmentFault(
            f"Docker could not build {image}:\n  {_reason(done, lines=15)}",
            "Check the network, and that TI still offers these files. "
            "To use an image of your own, pass --toolchain docker://IMAGE.",
        )


@contextmanager
def run_container(image: str) -> Iterator["DockerHost"]:
    name = f"edgekit-{secrets.token_hex(6)}"
    command = [
        *("docker", "run", "--rm", "--interactive", "--init", "--name", name, "--platform", PLATFORM),
        *("--shm-size", _SHARED_MEMORY, "--network", "none", "--entrypoint", "sh", image, "-c", _KEEP_ALIVE),
    ]
    with LocalHost().start(command) as client:
        try:
            with client.limit(_LONG_SECONDS):
                if not any(_READY.encode() in line for line in client.stdout):
                    ended = Completed(client.wait(), "", client.log)
                    raise EnvironmentFault(
                        f"Docker could not start {image}: {_reason(ended)}",
                        f"Check the image's name, and that Docker can run {PLATFORM} containers.",
                    )
            yield DockerHost(image, name)
        finally:
            with suppress(EnvironmentFault):
                _docker("rm", "--force", name)


class DockerHost(Host):
    def __init__(self, image: str, container: str) -> None:
        self.name, self._container = f"Docker image {image}", container

    def put(self, source: Path, destination: str, advance: Advance | None = None) -> None:
        self.run(["mkdir", "-p", "--", posixpath.dirname(destination) or "."])
        self._copy(str(source.resolve()), f"{self._container}:{destination}")
        if advance:
            advance(source.stat().st_size)

    def get(self, source: str, destination: Path) -> None:
        destination.parent.mkdir(parents=True, exist_ok=True)
        self._copy(f"{self._container}:{source}", str(destination.resolve()))

    def start(
        self, command: Sequence[str], env: Mapping[str, str] | None = None
    ) -> AbstractContextManager[Process]:
        variables = [f"--env={key}={value}" for key, value in (env or {}).items()]
        return LocalHost().start(["docker", "exec", "--interactive", *variables, self._container, *command])

    def _copy(self, source: str, destination: str) -> None:
        """Local paths are absolute, since Docker reads `name:` at the start of any other as a container."""
        done = _docker("cp", "--follow-link", source, destination, timeout=_LONG_SECONDS)
        if done.status:
            raise EnvironmentFault(
                f"Cannot copy {source} to {destination}: {_reason(done)}", "Check Docker's free disk space."
            )


def _docker(*arguments: str, timeout: float = 120) -> Completed:
    return LocalHost().run(["docker", *arguments], timeout=timeout)


def _reason(done: Completed, lines: int = 3) -> str:
    return "\n  ".join((done.output + done.log).strip().splitlines()[-lines:]) or f"status {done.status}"
