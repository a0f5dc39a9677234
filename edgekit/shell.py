"""Text for the user's terminal: words of a command to type, and names that must stay text."""

import os
import re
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


def printable(text: str) -> str:
    """With control characters spelt out. A line breaks only into an indented one, unlike any of ours."""
    controls = r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]|(?!\A)\n(?! )"
    return re.sub(controls, lambda found: found[0].encode("unicode_escape").decode(), text)
