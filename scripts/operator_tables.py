"""Writes the tables of docs/operators.md from the ones that edgekit plans with."""

from pathlib import Path

from edgekit.rewrite.rules import RULES
from edgekit.targets import SDKS
from edgekit.tidl.offload.operators import FIRST, LAST, OPERATORS, Limit, Release

PAGE = Path(__file__).parents[1] / "docs" / "operators.md"
MARK = "<!-- scripts/operator_tables.py writes the rest of this page. -->"


def releases(since: Release, until: Release = LAST) -> str:
    first, *later = (sdk.name for sdk in SDKS if since <= sdk.release <= until)
    if until == LAST:
        return "all" if since == FIRST else f"from {first}"
    last = later[-1] if later else first
    return f"up to {last}" if since == FIRST else f"{first} to {last}"


def described(limit: Limit) -> str:
    when = releases(limit.since, limit.until)
    return limit.allowed if when == "all" else f"**{when}:** {limit.allowed}"


def table(title: str, heads: tuple[str, ...], rows: list[tuple[str, ...]]) -> str:
    lines = (f"| {' | '.join(row)} |\n" for row in (heads, ("---",) * len(heads), *rows))
    return f"\n## {title}\n\n{''.join(lines)}"


def page() -> str:
    operators = [
        (", ".join(op.names), releases(op.since), "<br>".join(map(described, op.limits))) for op in OPERATORS
    ]
    exact, inexact = (
        [(f"`{rule.name}`", rule.summary) for rule in RULES if rule.is_exact == kind]
        for kind in (True, False)
    )
    return (
        f"{PAGE.read_text('utf-8').partition(MARK)[0]}{MARK}\n"
        + table("Operators", ("Operator", "SDKs", "TIDL needs"), list(operators))
        + table("Rewrites", ("`--skip-rewrite`", "What it does"), list(exact))
        + table("Approximations", ("`--approximate`", "What it does"), list(inexact))
    )


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
