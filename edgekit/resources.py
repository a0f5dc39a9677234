"""What comes with an installation of edgekit: its data files, and its optional packages."""

import importlib
from pathlib import Path
from types import ModuleType

from edgekit.errors import EnvironmentFault


def asset(relative: str) -> Path:
    """A wheel carries them inside the package; a checkout keeps them at its top level."""
    package = Path(__file__).parent
    packaged = package / "_assets" / relative
    return packaged if packaged.exists() else package.parent / relative


def require_extra(extra: str, purpose: str, module: str) -> ModuleType:
    """Import `module`, or say how to install the extra that holds it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise EnvironmentFault(
            f"{purpose} needs edgekit's `{extra}` extra: {error}.",
            f'Run `pip install ".[{extra}]"` in the checkout of edgekit.',
        ) from error
