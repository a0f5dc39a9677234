"""What a board says about itself: its chip and its SDK."""

import re
from dataclasses import dataclass

from edgekit.hosts.base import Host

CHIP = "j721e"  # the TDA4VM, as Linux names it
_DEVICE_TREE = "/proc/device-tree/compatible"
# TI's start-up script, in its newer and older place. Running it would restart the display and cameras.
_INIT_SCRIPTS = ("/opt/edgeai-gst-apps/init_script.sh", "/opt/edge_ai_apps/init_script.sh")
_READ = """
echo; printf compatible=; tr '\\0' ' ' < "$1"; echo
shift; cat "$@"
"""


@dataclass(frozen=True)
class BoardFacts:
    """Each is None where the board does not tell."""

    chip: str | None = None  # as in "j721e"
    sdk: str | None = None  # as in "11.2"
    sdk_tag: str | None = None  # as in "11_02_00"


def read_facts(host: Host) -> BoardFacts:
    text = host.run(["sh", "-c", _READ, "facts", _DEVICE_TREE, *_INIT_SCRIPTS]).output
    # The device tree lists the board first and the chip last.
    chip = re.search(r"^compatible=.*,(\S+) *$", text, re.MULTILINE)
    tag = _assigned("EDGEAI_SDK_VERSION", r"\d+_\d+[\w-]*", text)
    version = tag or _assigned("EDGEAI_VERSION", r"\d+\.\d+", text)
    return BoardFacts(chip[1] if chip else None, release_of(version) if version else None, tag)


def release_of(version: str) -> str | None:
    """The release of a tag such as 09_02_06_00, or of a number such as 9.2."""
    numbers = re.match(r"(\d+)[._](\d+)", version)
    return f"{int(numbers[1])}.{int(numbers[2])}" if numbers else None


def _assigned(variable: str, value: str, script: str) -> str | None:
    found = re.search(rf"""^[ \t]*(?:export[ \t]+)?{variable}=["']?({value})""", script, re.MULTILINE)
    return found[1] if found else None
