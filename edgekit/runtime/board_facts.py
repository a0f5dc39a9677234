"""What a board says about itself: its chip and its SDK."""

import re
from dataclasses import dataclass

from edgekit.errors import CheckFailed
from edgekit.hosts.base import Host
from edgekit.recipe import BoardSettings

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


def check_match(facts: BoardFacts, board: BoardSettings, sdk: str | None) -> list[str]:
    """Refuse a board that cannot run artifacts of this SDK. Returns what could not be checked."""
    if facts.chip not in (None, CHIP):
        raise CheckFailed(
            f"{board.host} has a {facts.chip} chip, and the artifacts are for the TDA4VM ({CHIP}).",
            "Check that --board names the right board.",
        )
    doubts = [] if facts.chip else [f"{board.host} does not tell its chip, so that was not checked."]
    declared, wanted = release_of(board.sdk or ""), release_of(sdk or "")
    found = facts.sdk or declared
    if declared not in (None, found):
        doubts.append(
            f"{board.host} runs SDK {found}, so its `sdk = {board.sdk}` in edgekit.toml is ignored."
        )
    if found is None:
        doubts.append(
            f"{board.host} does not tell its SDK, so edgekit cannot tell whether it is {wanted or 'right'}. "
            "Set `sdk` in the board's table in edgekit.toml."
        )
    elif wanted is None:
        doubts.append(
            f"The artifacts' SDK is unknown, so edgekit cannot tell whether it is the board's, {found}."
        )
    elif found != wanted:
        source = "" if facts.sdk else ", by edgekit.toml"
        raise CheckFailed(
            f"The artifacts are for SDK {wanted}, and {board.host} runs SDK {found}{source}.",
            f"Compile with --sdk {found} and TI's tools of that release, or flash SDK {wanted}.",
        )
    return doubts


def release_of(version: str) -> str | None:
    """The release of a tag such as 09_02_06_00, or of a number such as 9.2."""
    numbers = re.match(r"(\d+)[._](\d+)", version)
    return f"{int(numbers[1])}.{int(numbers[2])}" if numbers else None


def _assigned(variable: str, value: str, script: str) -> str | None:
    found = re.search(rf"""^[ \t]*(?:export[ \t]+)?{variable}=["']?({value})""", script, re.MULTILINE)
    return found[1] if found else None
