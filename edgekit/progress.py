"""What edgekit says while it works: a log, and bars when stderr is a terminal.

Warnings are for what the user should know before long work, INFO for stages, and DEBUG for each step.
"""

import logging
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")
Advance = Callable[[float], None]
_SILENT_SECONDS = 30.0
_is_quiet = ContextVar("is_quiet", default=False)
_is_in_stage = ContextVar("is_in_stage", default=False)

log = logging.getLogger("edgekit")
log.addFilter(lambda record: record.levelno == logging.DEBUG or not _is_quiet.get())


@contextmanager
def quietly() -> Iterator[None]:
    """For the steps of a longer job that shows its own progress."""
    token = _is_quiet.set(True)
    try:
        yield
    finally:
        _is_quiet.reset(token)


@contextmanager
def stage(label: str) -> Iterator[None]:
    """One line in the log stands for all the progress within it."""
    with _lines(label, None):
        token = _is_in_stage.set(True)
        try:
            yield
        finally:
            _is_in_stage.reset(token)


def progress(label: str, total: float | None) -> AbstractContextManager[Advance]:
    """Yields a function that advances the work towards `total`."""
    return (_bar if sys.stderr.isatty() and not _is_quiet.get() else _lines)(label, total)


def tracked(items: Iterable[T], label: str, total: int) -> Iterator[T]:
    with progress(label, total) as advance:
        for item in items:
            yield item
            advance(1)


@contextmanager
def _bar(label: str, total: float | None) -> Iterator[Advance]:
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(escape(label), total=total)
        yield lambda amount: bar.advance(task, amount)


@contextmanager
def _lines(label: str, total: float | None) -> Iterator[Advance]:
    """A line at the start, and another whenever a CI log would else go silent."""
    done, ended = 0.0, threading.Event()

    def advance(amount: float) -> None:
        nonlocal done
        done += amount

    def remind() -> None:
        while not ended.wait(_SILENT_SECONDS):
            log.info("%s: %s", label, f"{done / total:.0%}" if total else "still running")

    is_shown, start = not (_is_quiet.get() or _is_in_stage.get()), time.monotonic()
    log.log(logging.INFO if is_shown else logging.DEBUG, "%s...", label)
    if is_shown:
        threading.Thread(target=remind, daemon=True).start()
    try:
        yield advance
    finally:
        ended.set()
    log.debug("%s took %.1f s.", label, time.monotonic() - start)
