"""Which SDK to compile for, when a board is named."""

from edgekit.errors import EnvironmentFault, InputError
from edgekit.progress import announce
from edgekit.recipe import FILE_NAME, Recipe
from edgekit.runtime.board import connect_board, resolve_board
from edgekit.runtime.board_facts import BoardFacts, flag_for, read_facts, sdk_of
from edgekit.targets import SDKS, Sdk, find_sdk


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
    announce(f"{source.rstrip('.')}. Compiling for SDK {chosen}.")
    return chosen
