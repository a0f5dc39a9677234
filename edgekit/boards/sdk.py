"""A board's chip, SDK and onnxruntime, and the tools that suit them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from edgekit.boards import connect_board, resolve_board
from edgekit.errors import CheckFailed, EnvironmentFault, InputError
from edgekit.hosts import Host
from edgekit.progress import log
from edgekit.recipe import FILE_NAME, BoardSettings, Recipe
from edgekit.remote import ACCELERATOR, start_runner
from edgekit.targets import SDKS, Sdk, find_sdk, known_sdk, release_of, sdk_with_runtime

CHIP = "j721e"  # the TDA4VM, as Linux names it
PROBE_SECONDS = 120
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
    onnxruntime: str | None = None  # as in "1.15"; only TI's build counts


def read_facts(host: Host, python: str | None = None) -> BoardFacts:
    """With `python`, also asks that for its onnxruntime, which takes a few seconds."""
    text = host.run(["sh", "-c", _READ, "facts", _DEVICE_TREE, *_INIT_SCRIPTS]).output
    # The device tree lists the board first and the chip last.
    chip = re.search(r"^compatible=.*,(\S+) *$", text, re.MULTILINE)
    tag = _assigned("EDGEAI_SDK_VERSION", r"\d+_\d+[\w-]*", text)
    version = tag or _assigned("EDGEAI_VERSION", r"\d+\.\d+", text)
    runtime = _read_runtime(host, python) if python else None
    return BoardFacts(chip[1] if chip else None, release_of(version) if version else None, tag, runtime)


def _read_runtime(host: Host, python: str) -> str | None:
    try:
        with start_runner(host, [python]) as runner, runner.process.limit(PROBE_SECONDS):
            probe = runner.ask({"verb": "probe"}).fields
    except EnvironmentFault:
        return None  # copying needs no Python, and a run says what is wrong with it
    return runtime_of(probe)


def runtime_of(probe: Mapping[str, Any]) -> str | None:
    """`BoardFacts.onnxruntime`, from the runner's reply."""
    version: str = probe["versions"]["onnxruntime"]
    return ".".join(version.split(".")[:2]) if ACCELERATOR in probe["providers"] else None


def require_known(facts: BoardFacts, board: BoardSettings) -> None:
    """Artifacts on another chip or SDK can load and give junk."""
    for what, found, key in (
        ("chip", facts.chip or board.chip, f'chip = "{CHIP}"'),
        ("SDK", sdk_of(facts, board), 'sdk = "RELEASE"'),
    ):
        if found is None:
            raise CheckFailed(
                f"{board.host} does not tell its {what}, so the artifacts may not run there.",
                f"Check that it is the right board, and set {key} in its table in edgekit.toml.",
            )


def check_match(facts: BoardFacts, board: BoardSettings, sdk: str | None) -> list[str]:
    """Refuse a board that cannot run artifacts of this SDK. Returns what could not be checked."""
    if facts.chip not in (None, CHIP):
        raise CheckFailed(
            f"{board.host} has a {facts.chip} chip, and the artifacts are for the TDA4VM ({CHIP}).",
            "Check that --board names the right board.",
        )
    doubts = (
        [] if facts.chip or board.chip else [f"{board.host} does not tell its chip, so that was not checked."]
    )
    found, wanted = sdk_of(facts, board), release_of(sdk or "")
    tools = known_sdk(sdk or "")
    if board.sdk and found != release_of(board.sdk):
        doubts.append(
            f"{board.host} runs SDK {found}, so its `sdk = {board.sdk}` in edgekit.toml is ignored."
        )
    if found is None:
        doubts.append(
            f"{board.host} does not tell its SDK, so edgekit cannot tell whether it is {wanted or 'right'}. "
            "Set `sdk` in the board's table in edgekit.toml."
        )
    elif sdk is None:
        doubts.append(
            f"The artifacts' SDK is unknown, so edgekit cannot tell whether it is the board's, {found}."
        )
    elif found not in (tools.boards if tools else (wanted,)):
        source = "" if found == facts.sdk else ", by edgekit.toml"
        choice = flag_for(facts, board) or found
        raise CheckFailed(
            f"The artifacts are for SDK {wanted}, and {board.host} runs SDK {found}{source}.",
            f"Compile with --sdk {choice} and TI's tools of that release, or flash SDK {wanted}.",
        )
    if tools:
        if facts.onnxruntime not in (None, tools.onnxruntime):
            raise CheckFailed(
                f"The artifacts are for onnxruntime {tools.onnxruntime}, of SDK {tools.label}, "
                f"and {board.host} has {facts.onnxruntime}.",
                runtime_remedy(facts, board, tools),
            )
        if found in tools.earlier_boards:
            doubts.append(
                f"{board.host} runs SDK {found}, so it needs TI's firmware patch {tools.tools_tag}, which "
                f'edgekit cannot see. If it has that, set sdk = "{tools.tools_tag}" in its table.'
            )
    return doubts


def sdk_of(facts: BoardFacts, board: BoardSettings) -> str | None:
    """The board's own word, unless its table names a patch or an update that goes with that word."""
    if facts.sdk is None:
        return release_of(board.sdk or "")
    table = known_sdk(board.sdk or "")
    if table and facts.sdk in table.boards and facts.onnxruntime in (None, table.onnxruntime):
        return table.name
    return facts.sdk


def flag_for(facts: BoardFacts, board: BoardSettings) -> str | None:
    """The --sdk that suits the board, if one is known."""
    found = sdk_of(facts, board)
    named = board.sdk if board.sdk and found == release_of(board.sdk) else found
    tools = known_sdk(named or "")
    if facts.onnxruntime is None or (tools and tools.onnxruntime == facts.onnxruntime):
        return named
    other = sdk_with_runtime(facts.sdk or found or "", facts.onnxruntime)
    return other.label if other else None


def runtime_remedy(facts: BoardFacts, board: BoardSettings, tools: Sdk) -> str:
    """For a board whose onnxruntime is not that of `tools`."""
    choice = flag_for(facts, board) or "and the tag of the tools that the board's runtime came with"
    return f"Compile with --sdk {choice}, or give the board the runtime and firmware of {tools.tools_tag}."


def _assigned(variable: str, value: str, script: str) -> str | None:
    found = re.search(rf"""^[ \t]*(?:export[ \t]+)?{variable}=["']?({value})""", script, re.MULTILINE)
    return found[1] if found else None


def sdk_of_board(name: str, recipe: Recipe, flag: str | None, *, accept_host_key: bool) -> str:
    """The board's own word comes first, then its table's, and --sdk must agree with it."""
    board, failure = resolve_board(name, recipe), None
    try:
        with connect_board(board, accept_host_key=accept_host_key) as host:
            facts = read_facts(host, board.python)
    except EnvironmentFault as error:
        if board.sdk is None:
            raise EnvironmentFault(
                error.cause, f"{error.remedy} To compile without it, set `sdk` under [boards.{name}]."
            ) from error
        facts, failure = BoardFacts(), error.cause
    release = sdk_of(facts, board)
    if release is None and flag is None:
        raise InputError(
            f"{name} does not tell its SDK.",
            f"Set `sdk` under [boards.{name}] in {FILE_NAME}, or pass --sdk.",
        )
    has = f"{name} has SDK {facts.sdk or release or 'unknown'}"
    has += f", with onnxruntime {facts.onnxruntime}" if facts.onnxruntime else ""

    def suits(sdk: Sdk) -> bool:
        return release in (None, *sdk.boards) and facts.onnxruntime in (None, sdk.onnxruntime)

    if flag and not suits(find_sdk(flag)):
        raise InputError(f"--sdk is {flag}, but {has}.", "Leave out --sdk or --board.")
    # A board does not tell of patched firmware, so a tag or an update that suits it says more than it does.
    wishes = [find_sdk(wish) for wish in (board.sdk, recipe.compile.sdk) if wish]
    closer = (sdk.label for sdk in wishes if (sdk.is_exact or sdk not in SDKS) and suits(sdk))
    chosen = flag or next(closer, None) or flag_for(facts, board)
    if chosen is None:
        raise InputError(
            f"{has}, and edgekit knows no tools for that pair.",
            "Leave out --board, and pass as --sdk the tag of the tools that its runtime came with.",
        )
    source = has if facts.sdk else failure or f"{name} does not tell its SDK"
    log.warning(f"{source.rstrip('.')}. Compiling for SDK {chosen}.")
    return chosen
