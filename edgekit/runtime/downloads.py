"""Where TI publishes each release's tools, and the Docker image that is made of them."""

from edgekit.assets import asset
from edgekit.hosts import docker
from edgekit.progress import announce, progress
from edgekit.targets import Sdk

_TI = "https://software-dl.ti.com/jacinto7/esd/tidl-tools"
_GITHUB = "https://github.com/TexasInstruments/edgeai-tidl-tools/releases/download"
# From 09_01_00_05 on, the folder is named after the tag.
_FOLDERS = {
    **dict.fromkeys(("08_06_00_02", "08_06_00_03"), "08_06_00_00"),
    "08_06_00_05": "08_06_00_24",
    **dict.fromkeys(("09_00_00_00", "09_00_00_06"), "09_00_00_01"),
    **dict.fromkeys(("09_01_00_01", "09_01_00_02"), "09_01_00_00"),
}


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
    announce(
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
