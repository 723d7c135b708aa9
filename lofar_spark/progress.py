"""Progress and warnings on standard error: bars on a terminal, plain log lines elsewhere."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Event, Thread

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from lofar_spark.timing import format_duration

log = logging.getLogger("lofar")

Advance = Callable[[int, str], None]
"""Takes the number of steps done so far, and a few words on the latest."""

_SECONDS_BETWEEN_LINES = 5.0
_SECONDS_BETWEEN_LOOKS = 1.0
_stderr = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def printable(text: str) -> str:
    """Users' text with its control characters spelled out, so that no terminal obeys them."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


class _StderrHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        text = printable(record.getMessage()).replace("\n", "\n  ")
        is_warning = record.levelno >= logging.WARNING
        stamp = "" if _stderr.is_terminal else time.strftime("%Y-%m-%d %H:%M:%S ")
        _stderr.print(
            stamp + ("warning: " if is_warning else "") + text,
            style="yellow" if is_warning else None,
        )


def show_progress() -> None:
    """Called by the commands. A program that imports us sets up the `lofar` logger itself."""
    log.handlers = [_StderrHandler()]
    log.setLevel(logging.INFO)
    log.propagate = False


@contextmanager
def steps(title: str, total: int, may_end_early: bool = False) -> Iterator[Advance]:
    """Shows how far a piece of work has come, and how long the rest takes at that pace."""
    started = time.monotonic()

    def with_time_left(done: int, note: str) -> str:
        if not 0 < done < total:
            return note
        left = format_duration((time.monotonic() - started) * (total - done) / done)
        return f"({'at most' if may_end_early else 'about'} {left} left) {note}"

    if not (_stderr.is_terminal and log.isEnabledFor(logging.INFO)):
        lines = _LogLines(title, total)
        yield lambda done, note: lines(done, with_time_left(done, note))
        return
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TextColumn("{task.fields[note]}", markup=False),
    )
    with Progress(*columns, console=_stderr, transient=True, refresh_per_second=4) as bars:
        task = bars.add_task(printable(title), total=total, note="")
        yield lambda done, note: bars.update(
            task, completed=done, note=printable(with_time_left(done, note))
        )


@contextmanager
def watched(title: str, total: int, done: Callable[[], int]) -> Iterator[None]:
    """Shows how far work has come that cannot report that itself, by asking now and then."""
    is_over = Event()

    def watch(advance: Advance) -> None:
        most = 0
        while not is_over.wait(_SECONDS_BETWEEN_LOOKS):
            advance(most := min(max(most, done()), total - 1), "")

    with steps(title, total) as advance:
        watcher = Thread(target=watch, args=(advance,), daemon=True)
        watcher.start()
        try:
            yield
        finally:
            is_over.set()
            watcher.join()
        advance(total, "")


class _LogLines:
    def __init__(self, title: str, total: int) -> None:
        self._title, self._total = title, total
        self._done, self._logged_at = 0, time.monotonic()

    def __call__(self, done: int, note: str) -> None:
        is_due = time.monotonic() - self._logged_at >= _SECONDS_BETWEEN_LINES
        if done != self._done and (is_due or done == self._total):
            log.info("%s: %d/%d %s", self._title, done, self._total, note)
            self._done, self._logged_at = done, time.monotonic()
