"""Where `--toolchain` says that TI's tools are: on this machine, in Docker, or on a server."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

from edgekit.errors import EnvironmentFault, InputError
from edgekit.hosts import docker
from edgekit.hosts.base import Host
from edgekit.hosts.local import LocalHost
from edgekit.runtime import downloads
from edgekit.runtime.runner import Runner, start_runner
from edgekit.targets import Sdk

TOOLS_VARIABLE = "TIDL_TOOLS_PATH"
ELSEWHERE = "--toolchain docker or --toolchain ssh://HOST"
_URL = re.compile(r"(?P<scheme>[a-z]{2,})://(?P<rest>.*)", re.DOTALL)
# The shell stays as Python's parent, so that a signal comes back as a status from every kind of host.
_WITH_TOOLS = f"""
export {TOOLS_VARIABLE}="$1" LD_LIBRARY_PATH="$1${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}"
shift; "$@"; exit $?
"""


@dataclass(frozen=True)
class Installation:
    """The paths are the host's, and may start with `~/`. An empty `tools` leaves the choice to the host."""

    host: Host
    tools: str
    python: str

    def runner(self) -> AbstractContextManager[Runner]:
        return start_runner(self.host, ["sh", "-c", _WITH_TOOLS, "edgekit", self.tools, self.python])


@contextmanager
def reach(
    spec: str, python: str | None, sdk: Sdk, *, accept_host_key: bool, build: bool
) -> Iterator[Installation | None]:
    """Connect to the place that `spec` names. `build` allows making the Docker image if it is missing."""
    url = _URL.fullmatch(spec)
    if spec == "none" or (spec == "auto" and not os.environ.get(TOOLS_VARIABLE)):
        yield None
    elif spec == "docker" or (url and url["scheme"] == "docker"):
        with docker.run_container(_image(url["rest"] if url else None, sdk, build)) as container:
            yield Installation(container, "", python or "python3")
    elif url and url["scheme"] == "ssh":
        from edgekit.hosts.ssh import connect
        from edgekit.hosts.ssh_config import find_endpoint

        name, slash, folder = url["rest"].partition("/")
        tools = folder if folder[:1] in ("", "~") else slash + folder
        with connect(name, find_endpoint(name), accept_host_key=accept_host_key) as server:
            yield Installation(server, tools, python or "python3")
    elif url or not spec:
        raise InputError(
            f"--toolchain is {spec!r}.", "Make it auto, none, a folder, docker, docker://IMAGE or ssh://HOST."
        )
    elif sys.platform != "linux":
        raise EnvironmentFault("TI's tools run only on x86-64 Linux, and not here.", f"Use {ELSEWHERE}.")
    else:
        folder = os.path.expanduser(os.environ[TOOLS_VARIABLE] if spec == "auto" else spec)
        yield Installation(LocalHost(), os.path.abspath(folder), python or sys.executable)


def _image(named: str | None, sdk: Sdk, build: bool) -> str:
    if named is not None and not re.fullmatch(r"\w[\w./:@-]*", named, re.ASCII):
        raise InputError(f"{named!r} is not the name of a Docker image.", "Write it as docker://NAME:TAG.")
    docker.require_engine()
    image = named or downloads.image_name(sdk)
    if not named and not docker.has_image(image):
        if not build:
            raise EnvironmentFault(
                f"The Docker image {image} is not built yet.",
                "Add --build-image, or let `edgekit compile --toolchain docker` build it.",
            )
        downloads.build_image(sdk)
    return image
