"""Errors that end a command with a plain message, and the exit status of each."""

import os
import signal
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from enum import IntEnum


class Exit(IntEnum):
    FAILED = 1
    BAD_INPUT = 2
    PARTIAL = 3
    DRIFT = 4
    INCONCLUSIVE = 5
    INTERRUPTED = 130


class LofarError(Exception):
    """A failure whose message names the place, the cause and the way out."""

    status = Exit.FAILED


class InputError(LofarError, ValueError):
    """The data, the config or the request is at fault."""

    status = Exit.BAD_INPUT


class Problems:
    """Collects bad input, so that one message can report all of it."""

    def __init__(self) -> None:
        self._messages: list[str] = []

    def add(self, message: str) -> None:
        self._messages.append(message)

    @contextmanager
    def collecting(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.add(str(error))

    def raise_any(self) -> None:
        if self._messages:
            raise InputError("\n".join(dict.fromkeys(self._messages)))


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the known name nearest to a typo, or nothing."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    nearest = get_close_matches(name.casefold(), by_folded, n=1)
    return f" Did you mean {by_folded[nearest[0]]!r}?" if nearest else ""


def listed(names: Iterable[str], most: int = 8) -> str:
    """Quoted names for a message, cut short when there are many."""
    quoted = [repr(name) for name in names]
    more = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + more


@contextmanager
def plain_exit() -> Iterator[None]:
    """Ends the process with one message, and no traceback, on an error that we can explain."""
    on_interrupt = signal.signal(signal.SIGINT, _exit_at_once)
    try:
        yield
    except (LofarError, OSError) as error:
        print("error:", str(error).replace("\n", "\n  "), file=sys.stderr)
        sys.exit(error.status if isinstance(error, LofarError) else Exit.FAILED)
    finally:
        signal.signal(signal.SIGINT, on_interrupt)


def _exit_at_once(*_: object) -> None:
    """Files appear whole or not at all, so there is no need to wait for Spark to unwind."""
    show_cursor = "\x1b[?25h\n" if os.isatty(2) else ""
    os.write(2, f"{show_cursor}Interrupted. What was finished is stored, and is kept.\n".encode())
    os._exit(Exit.INTERRUPTED)
