"""Where TI's tools are: on this machine, in Docker or on a server, and where TI publishes them."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

from edgekit.errors import EnvironmentFault, InputError
from edgekit.hosts import Host, docker
from edgekit.hosts.local import LocalHost
from edgekit.progress import log, progress
from edgekit.remote import RunnerProcess, start_runner
from edgekit.resources import asset
from edgekit.targets import Sdk

TOOLS_VARIABLE = "TIDL_TOOLS_PATH"
ELSEWHERE = "--toolchain docker or --toolchain ssh://HOST"
_URL = re.compile(r"(?P<scheme>[a-z]{2,})://(?P<rest>.*)", re.DOTALL)
# The shell stays as Python's parent, so that a signal comes back as a status from every kind of host.
_WITH_TOOLS = f"""
export {TOOLS_VARIABLE}="$1" LD_LIBRARY_PATH="$1${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}"
shift; "$@"; exit $?
"""
_TI = "https://software-dl.ti.com/jacinto7/esd/tidl-tools"
_GITHUB = "https://github.com/TexasInstruments/edgeai-tidl-tools/releases/download"
# From 09_01_00_05 on, the folder is named after the tag.
_FOLDERS = {
    **dict.fromkeys(("08_06_00_02", "08_06_00_03"), "08_06_00_00"),
    "08_06_00_05": "08_06_00_24",
    **dict.fromkeys(("09_00_00_00", "09_00_00_06"), "09_00_00_01"),
    **dict.fromkeys(("09_01_00_01", "09_01_00_02"), "09_01_00_00"),
}


@dataclass(frozen=True)
class Installation:
    """The paths are the host's, and may start with `~/`. An empty `tools` leaves the choice to the host."""

    host: Host
    tools: str
    python: str

    def runner(self) -> AbstractContextManager[RunnerProcess]:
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
    image = named or image_name(sdk)
    if not named and not docker.has_image(image):
        if not build:
            raise EnvironmentFault(
                f"The Docker image {image} is not built yet.",
                "Add --build-image, or let `edgekit compile --toolchain docker` build it.",
            )
        build_image(sdk)
    return image


def tools_urls(sdk: Sdk) -> list[str]:
    """Candidates, the likeliest first."""
    if sdk.release == (8, 2):
        return [f"{_base(sdk)}/tidl_tools.tar.gz"]
    # TI's scripts change the chip's name at 11_02_04_00, for which they use first one and then the other.
    chips = ["AM68PA"] if sdk.release < (11, 0) else ["AM68PA", "J721E"]
    ordered = reversed(chips) if sdk.release >= (11, 2) else chips
    return [f"{_base(sdk)}/TIDL_TOOLS/{chip}/tidl_tools.tar.gz" for chip in ordered]


def wheel_url(sdk: Sdk) -> str:
    build = "+10000005" if sdk.release == (10, 0) else ""
    abi = "cp36-cp36m" if sdk.python == "3.6" else "cp310-cp310"
    folder = (
        "" if sdk.release == (8, 2) else f"OSRT_TOOLS/X86_64_LINUX/UBUNTU_{_ubuntu(sdk).replace('.', '_')}/"
    )
    return f"{_base(sdk)}/{folder}onnxruntime_tidl-{sdk.onnxruntime}.0{build}-{abi}-linux_x86_64.whl"


def image_name(sdk: Sdk) -> str:
    return f"edgekit-tidl:{sdk.tools_tag}"


def build_arguments(sdk: Sdk) -> dict[str, str]:
    numpy, protobuf = ("1.19.5", "3.19.6") if sdk.python == "3.6" else ("1.23.0", "3.20.3")
    return {
        "UBUNTU": _ubuntu(sdk),
        "WHEEL_URL": wheel_url(sdk),
        "NUMPY": numpy,
        "PROTOBUF": protobuf,
        "TOOLS_URLS": " ".join(tools_urls(sdk)),
    }


def build_image(sdk: Sdk) -> None:
    log.warning(
        f"Building the Docker image {image_name(sdk)}, once. It downloads TI's tools, under TI's licence."
    )
    with progress("Building the image", None):
        docker.build_image(image_name(sdk), asset("docker"), build_arguments(sdk))


def _base(sdk: Sdk) -> str:
    if sdk.release == (8, 2):
        return f"{_GITHUB}/08_02_00_01-rc1"  # all its tags share these files
    return f"{_TI}/{_FOLDERS.get(sdk.tools_tag, sdk.tools_tag)}"


def _ubuntu(sdk: Sdk) -> str:
    return "18.04" if sdk.python == "3.6" else "22.04"
