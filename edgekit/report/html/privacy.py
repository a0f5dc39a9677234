"""A page is sent to others, so it does not show where files lie on this machine."""

import os
import re
from collections.abc import Collection
from pathlib import Path

_ROOT = re.compile(r"(?<![\w.:/\\~…-])(?:[A-Za-z]:[/\\]|/|\\\\)")
_SEPARATOR = re.compile(r"[/\\](?=[^\s'\"])")


def without_folders(text: str, tensors: Collection[str] = ()) -> str:
    """Paths become relative to the current folder, or else `…/NAME`.

    Exporters name tensors like paths, so only folders that exist go, and none of `tensors` changes.
    """
    position = 0
    while root := _ROOT.search(text, position):
        start, position = root.span()
        ends = (found.start() for found in _SEPARATOR.finditer(text, position))
        folders = [text[start:end] for end in ends if os.path.isdir(text[start:end])]
        if folders and not any(
            len(name) > len(folders[-1]) and text.startswith(name, start) for name in tensors
        ):
            short = _shortened(Path(folders[-1]))
            text = text[:start] + short + text[start + len(folders[-1]) + 1 :]
            position = start + len(short)
    return text


def _shortened(folder: Path) -> str:
    here = Path.cwd()
    # From above the home folder, a relative path would still name the user.
    if not folder.is_relative_to(here) or here in Path(os.path.expanduser("~")).parents:
        return "…/"
    return "".join(f"{part}/" for part in folder.relative_to(here).parts)
