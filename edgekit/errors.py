"""Every failure that edgekit reports: a cause, a next step and an exit code."""

from collections.abc import Iterable
from dataclasses import dataclass


class EdgekitError(Exception):
    exit_code = 1

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(cause, remedy)
        self.cause, self.remedy = cause, remedy

    def __str__(self) -> str:
        return f"{self.cause}\n{self.remedy}"


class CheckFailed(EdgekitError):
    """The work ran, and its result is not to be trusted."""

    exit_code = 1


class InputError(EdgekitError):
    """A model, frame, flag or setting cannot be used."""

    exit_code = 2


class EnvironmentFault(EdgekitError):
    """The tools, the network or the board are at fault."""

    exit_code = 3


@dataclass(frozen=True)
class SetupCheck:
    message: str
    remedy: str | None = None  # None if all is well

    @classmethod
    def of(cls, error: EdgekitError) -> "SetupCheck":
        return cls(error.cause, error.remedy)


def require_setup(checks: Iterable[SetupCheck], subject: str) -> None:
    problems = [check for check in checks if check.remedy]
    if len(problems) == 1:
        raise EnvironmentFault(problems[0].message, str(problems[0].remedy))
    if problems:
        causes = "".join(f"\n  {number}. {check.message}" for number, check in enumerate(problems, 1))
        fixes = "".join(f"\n  {number}. {check.remedy}" for number, check in enumerate(problems, 1))
        raise EnvironmentFault(f"{subject} has {len(problems)} problems:{causes}", f"Mend each:{fixes}")
