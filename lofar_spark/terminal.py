"""Tables of results on standard output. Users' text in them stays text."""

from collections.abc import Iterable, Sequence

from rich.cells import cell_len

from lofar_spark.progress import printable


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
