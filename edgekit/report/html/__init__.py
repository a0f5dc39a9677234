"""Results as one HTML file that needs neither a network nor JavaScript, and shows no local paths."""

import math
import os
import re
from collections.abc import Collection, Mapping
from datetime import UTC, datetime
from pathlib import Path

import jinja2

from edgekit.report.html import charts

_ROOT = re.compile(r"(?<![\w.:/\\~…-])(?:[A-Za-z]:[/\\]|/|\\\\)")
_SEPARATOR = re.compile(r"[/\\](?=[^\s'\"])")


def number(value: float) -> str:
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else f"{'-' * (value < 0)}∞"
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e9 else f"{value:.4g}"


def percent(share: float, digits: int = 1) -> str:
    """Only all is 100%, and only none is 0%."""
    step = 10.0**-digits
    if 0 < 100 * share < step:
        return f"<{step:.{digits}f}%"
    shown = min(100 * share, 100 - step) if share < 1 else 100 * share
    return f"{shown:.{digits}f}%" if math.isfinite(share) else "n/a"


def decibels(value: float) -> str:
    if value == math.inf:
        return "exact"
    return f"{value:.1f} dB" if math.isfinite(value) else "no signal"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def opening(text: str) -> str:
    """With a capital, unless its case means something, as in mAP."""
    return text if text[1:2].isupper() else text[:1].upper() + text[1:]


def from_afar(place: str) -> str:
    """The page is read on another machine."""
    return place.replace("this machine", "the host")


def render(template: str, values: Mapping[str, object]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    styles = (number, percent, decibels, counted, opening, from_afar)
    environment.filters |= {style.__name__: style for style in styles}
    environment.globals |= {"charts": charts, "written": f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC"}
    return environment.get_template(template).render(values)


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
