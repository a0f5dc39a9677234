"""Progress bars for long work, drawn on stderr when it is a terminal."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")

_is_quiet = ContextVar("is_quiet", default=False)


@contextmanager
def quietly() -> Iterator[None]:
    """For the steps of a longer job that has its own bar."""
    token = _is_quiet.set(True)
    try:
        yield
    finally:
        _is_quiet.reset(token)


def announce(text: str) -> None:
    """Say what the user should know before long work, and not only after it."""
    if not _is_quiet.get():
        print(text, file=sys.stderr, flush=True)


@contextmanager
def progress(label: str, total: float | None) -> Iterator[Callable[[float], None]]:
    """Yield a function that advances the bar. Without a total, the bar pulses."""
    if _is_quiet.get() or not sys.stderr.isatty():
        yield lambda amount: None
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(escape(label), total=total)
        yield lambda amount: bar.advance(task, amount)


def tracked(items: Iterable[T], label: str, total: int) -> Iterator[T]:
    with progress(label, total) as advance:
        for item in items:
            yield item
            advance(1)
