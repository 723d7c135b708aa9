"""Results on standard output. Users' text in them stays text."""

import shutil
import sys
import textwrap
from collections.abc import Iterable, Sequence

from rich.cells import cell_len

from lofar_spark.progress import printable

_MAX_WIDTH = 120


def print_prose(*lines: str, indent: int | None = None) -> None:
    """A terminal gets long lines wrapped under their own `indent`. A log gets them whole."""
    width = min(shutil.get_terminal_size().columns, _MAX_WIDTH)
    for line in map(printable, lines):
        if sys.stdout.isatty():
            line = textwrap.fill(
                line,
                width,
                subsequent_indent=" " * (indent or len(line) - len(line.lstrip())),
                break_on_hyphens=False,
                break_long_words=False,
            )
        print(line, flush=True)


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """A title that starts with `>` aligns its column to the right. No cell is cut or wrapped."""
    lines = [[title.removeprefix(">") for title in header], *rows]
    lines = [[printable(cell).replace("\n", r"\n") for cell in line] for line in lines]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = []
        for title, cell, width in zip(header, line, widths, strict=True):
            padding = " " * (width - cell_len(cell))
            cells.append(padding + cell if title.startswith(">") else cell + padding)
        print("  " + "  ".join(cells).rstrip())
