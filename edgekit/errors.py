"""Every failure that edgekit reports: a cause, a next step and an exit code."""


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
