"""Words of a command that the user is told to type on this machine."""

import os
import shlex
import subprocess
from pathlib import Path


def path_word(path: Path) -> str:
    """Kept from looking like a flag."""
    return os.path.join(".", path) if str(path).startswith("-") else str(path)


def quoted(word: str | Path) -> str:
    """As the shell reads it back."""
    text = path_word(word) if isinstance(word, Path) else word
    return subprocess.list2cmdline([text]) if os.name == "nt" else shlex.quote(text)
