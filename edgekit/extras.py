"""Packages that only some commands need."""

import importlib
from types import ModuleType

from edgekit.errors import EnvironmentFault


def require_extra(extra: str, purpose: str, module: str) -> ModuleType:
    """Import `module`, or say how to install the extra that holds it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise EnvironmentFault(
            f"{purpose} needs edgekit's `{extra}` extra: {error}.",
            f'Run `pip install ".[{extra}]"` in the checkout of edgekit.',
        ) from error
