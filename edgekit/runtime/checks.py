"""What was found of a machine's set-up, so that every problem can be told at once."""

from collections.abc import Iterable
from dataclasses import dataclass

from edgekit.errors import EdgekitError, EnvironmentFault


@dataclass(frozen=True)
class Check:
    message: str
    remedy: str | None = None  # None if all is well

    @classmethod
    def of(cls, error: EdgekitError) -> "Check":
        return cls(error.cause, error.remedy)


def require(checks: Iterable[Check], subject: str) -> None:
    problems = [check for check in checks if check.remedy]
    if len(problems) == 1:
        raise EnvironmentFault(problems[0].message, str(problems[0].remedy))
    if problems:
        causes = "".join(f"\n  {number}. {check.message}" for number, check in enumerate(problems, 1))
        fixes = "".join(f"\n  {number}. {check.remedy}" for number, check in enumerate(problems, 1))
        raise EnvironmentFault(f"{subject} has {len(problems)} problems:{causes}", f"Mend each:{fixes}")
