"""Files that ship with edgekit but are not imported: the runner and the demo."""

from pathlib import Path


def asset(relative: str) -> Path:
    """A wheel carries them inside the package; a checkout keeps them at its top level."""
    package = Path(__file__).parent
    packaged = package / "_assets" / relative
    return packaged if packaged.exists() else package.parent / relative
