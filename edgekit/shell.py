"""Words of a command that the user is told to type on this machine."""

import os
import shlex
import subprocess
from pathlib import Path


def quoted(word: str | Path) -> str:
    """As the shell reads it back. A path is also kept from looking like a flag."""
    text = os.path.join(".", word) if isinstance(word, Path) and str(word).startswith("-") else str(word)
    return subprocess.list2cmdline([text]) if os.name == "nt" else shlex.quote(text)
