"""Finds all that would keep a board from taking and running a bundle."""

import re
from collections.abc import Iterator
from dataclasses import replace

from edgekit.boards.sdk import (
    CHIP,
    PROBE_SECONDS,
    BoardFacts,
    flag_for,
    read_facts,
    runtime_of,
    runtime_remedy,
    sdk_of,
)
from edgekit.errors import EnvironmentFault, SetupCheck
from edgekit.hosts import Host
from edgekit.recipe import BoardSettings
from edgekit.remote import ACCELERATOR, start_runner
from edgekit.targets import Sdk

_LEAST_FREE = 10**8
# The folder need not exist yet, so its nearest ancestor is asked.
_SURVEY = """
folder=$1
while [ ! -e "$folder" ]; do folder=$(dirname -- "$folder"); done
echo
if [ -d "$folder" ] && [ -w "$folder" ]; then df -Pk -- "$folder" | awk 'END { print "@free", $4 }'; fi
if command -v sha256sum > /dev/null; then echo @sha256sum; fi
if command -v flock > /dev/null; then echo @flock; fi
if [ ! -e /dev/mem ] || [ -w /dev/mem ]; then echo @memory; fi
"""


def check_board(host: Host, board: BoardSettings, sdk: Sdk, built: Sdk | None) -> Iterator[SetupCheck]:
    """`sdk` is what `compile` would build for, and `built` what the project's bundle is compiled for."""
    python, runtime = _check_python(host, board)
    facts = replace(read_facts(host), onnxruntime=runtime)
    yield from _check_facts(facts, board, sdk)
    yield from _check_system(host, board)
    yield python
    for subject, tools in (("`compile` would build", sdk), ("the bundle is", built)):
        if runtime and tools:
            is_same = runtime == tools.onnxruntime
            yield SetupCheck(
                f"Its onnxruntime is {runtime}, and {subject} for {tools.onnxruntime}, of SDK {tools.label}.",
                None if is_same else runtime_remedy(facts, board, tools),
            )


def _check_facts(facts: BoardFacts, board: BoardSettings, sdk: Sdk) -> Iterator[SetupCheck]:
    if (facts.chip or board.chip) == CHIP:
        yield SetupCheck("Its chip is a TDA4VM.")
    elif facts.chip:
        yield SetupCheck(f"Its chip is a {facts.chip}, not a TDA4VM ({CHIP}).", "Name a board with a TDA4VM.")
    else:
        yield SetupCheck(
            "It does not tell its chip, as a TDA4VM's device tree would.", "Check the board's `host`."
        )
    release = sdk_of(facts, board)
    if release is None:
        yield SetupCheck("It does not tell its SDK.", "Set `sdk` in the board's table in edgekit.toml.")
    elif release not in sdk.boards:
        yield SetupCheck(
            f"It has SDK {release}, and `compile` would build for {sdk.name}.",
            f'Set sdk = "{flag_for(facts, board) or release}" under [compile], or pass --board to `compile`.',
        )
    elif release in sdk.earlier_boards:
        yield SetupCheck(
            f"It has SDK {release}, which suits {sdk.label} with TI's firmware patch of that tag."
        )
    else:
        yield SetupCheck(f"It has SDK {release}{'' if release == facts.sdk else ', by its table'}.")


def _check_system(host: Host, board: BoardSettings) -> Iterator[SetupCheck]:
    found = host.run(["sh", "-c", _SURVEY, "edgekit", re.sub(r"^~(/+|$)", "", board.dir) or "."]).output
    if free := re.search(r"@free (\d+)", found):
        size = 1024 * int(free[1])
        remedy = "Free some space, or set another `dir` for the board." if size < _LEAST_FREE else None
        yield SetupCheck(f"Its folder {board.dir} has {size / 1e6:,.0f} MB free.", remedy)
    else:
        yield SetupCheck(f"Its folder {board.dir} cannot be written to.", "Set another `dir` for the board.")
    if "@sha256sum" not in found:
        yield SetupCheck("It has no `sha256sum`, with which copies are checked.", "Install coreutils there.")
    if "@flock" not in found:
        yield SetupCheck("It has no `flock`, which keeps deploys apart.", "Install util-linux there.")
    if "@memory" not in found and not board.sudo:
        yield SetupCheck(
            "The login cannot open /dev/mem, which TIDL maps.", "Set `sudo = true` for the board."
        )


def _check_python(host: Host, board: BoardSettings) -> tuple[SetupCheck, str | None]:
    """Also gives the version of TI's onnxruntime, if that is there."""
    remedy = "Set the board's `python` to the one that came with TI's image."
    try:
        with start_runner(host, [board.python]) as runner, runner.process.limit(PROBE_SECONDS):
            probe = runner.ask({"verb": "probe"}).fields
    except EnvironmentFault as error:
        return SetupCheck(error.cause, remedy), None
    runtime = f"Its {board.python} has onnxruntime {probe['versions']['onnxruntime']}"
    if ACCELERATOR in probe["providers"]:
        return SetupCheck(f"{runtime} with {ACCELERATOR}."), runtime_of(probe)
    offered = ", ".join(probe["providers"])
    return SetupCheck(f"{runtime} without {ACCELERATOR}: it offers only {offered}.", remedy), None
