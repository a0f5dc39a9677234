"""Which SDK to compile for, when a board is named."""

from edgekit.errors import EnvironmentFault, InputError
from edgekit.progress import announce
from edgekit.recipe import FILE_NAME, Recipe
from edgekit.runtime.board import connect_board, resolve_board
from edgekit.runtime.board_facts import read_facts
from edgekit.targets import find_sdk


def sdk_of_board(name: str, recipe: Recipe, flag: str | None, *, accept_host_key: bool) -> str:
    """The board's own word comes first, then its table's, and --sdk must agree with it."""
    board, failure = resolve_board(name, recipe), None
    try:
        with connect_board(board, accept_host_key=accept_host_key) as host:
            told = read_facts(host).sdk
    except EnvironmentFault as error:
        if board.sdk is None:
            raise EnvironmentFault(
                error.cause, f"{error.remedy} To compile without it, set `sdk` under [boards.{name}]."
            ) from error
        told, failure = None, error.cause
    named = told or board.sdk or flag
    if named is None:
        raise InputError(
            f"{name} does not tell its SDK.",
            f"Set `sdk` under [boards.{name}] in {FILE_NAME}, or pass --sdk.",
        )
    release = find_sdk(named).release
    if flag and find_sdk(flag).release != release:
        raise InputError(f"--sdk is {flag}, but {name} has SDK {named}.", "Leave out --sdk or --board.")
    # A board does not tell of patched firmware, so a tag of its release says more than it does.
    wishes = [find_sdk(wish) for wish in (board.sdk, recipe.compile.sdk) if wish]
    chosen = flag or next((sdk.label for sdk in wishes if sdk.is_exact and sdk.release == release), named)
    source = f"{name} has SDK {told}" if told else failure or f"{name} does not tell its SDK"
    announce(f"{source.rstrip('.')}. Compiling for SDK {chosen}.")
    return chosen
