"""Finds the columns of delimited text that hold numbers. It takes all values to know."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from lofar_spark.sources.text.csv_files import UNNAMED
from lofar_spark.sources.text.typed_text import (
    NOT_A_NUMBER,
    PLAIN_INTEGER,
    number_pattern,
    numbers_in,
)

_FRACTION = r"^[+-]?\d*[.,]\d*[1-9]\d*$"
# With more words among them, the numbers may as well be versions, such as 10.2 beside 10.2.1.
_STRAY_SHARE = 0.01


@dataclass
class Spellings:
    """How a column's values are spelled.

    They are all numbers under the `possible` decimal marks, and some have the `used` ones. If they
    `are_integers`, each is spelled in the one plain way, so converting them merges no two IDs.
    """

    possible: set[str]
    used: set[str] = field(default_factory=set)
    are_integers: bool = True
    values: int = 0
    strays: int = 0
    fractions: int = 0

    @property
    def decimal_mark(self) -> str | None:
        return min(self.possible & self.used, default=None)

    @property
    def is_spoiled(self) -> bool:
        """Whether it would hold amounts but for a few cells, such as a spreadsheet's `#DIV/0!`."""
        has_few_strays = 0 < self.strays <= max(_STRAY_SHARE * self.values, 1)
        return has_few_strays and 2 * self.fractions > self.values

    def add(self, texts: pa.ChunkedArray) -> None:
        self.values += (filled := len(texts) - texts.null_count)
        self.are_integers = self.are_integers and _count(texts, PLAIN_INTEGER) == filled
        if self.are_integers:
            return
        self.strays += filled - _count(texts, _number_or_missing(".,"))
        self.fractions += _count(texts, _FRACTION)
        self.possible = {m for m in self.possible if _count(texts, _number_or_missing(m)) == filled}
        self.used |= {m for m in self.possible if pc.any(pc.match_substring(texts, m)).as_py()}

    def converted(self, texts: pa.ChunkedArray) -> pa.ChunkedArray:
        if self.decimal_mark:
            return numbers_in(texts, self.decimal_mark)
        return texts.cast(pa.int64()) if self.are_integers else texts


def spellings_in(blocks: Iterable[pa.Table], decimal_mark: str | None) -> dict[str, Spellings]:
    """Leaves out a column with no name and no value, which a delimiter at a line's end makes."""
    seen: dict[str, Spellings] = {}
    for block in blocks:
        for name in block.column_names:
            seen.setdefault(name, Spellings(set(decimal_mark or ".,"))).add(block[name])
    return {name: own for name, own in seen.items() if own.values or not UNNAMED.fullmatch(name)}


def with_numbers(block: pa.Table, spellings: Mapping[str, Spellings]) -> pa.Table:
    names = filter(spellings.__contains__, block.column_names)
    return pa.table({name: spellings[name].converted(block[name]) for name in names})


def first_stray(texts: pa.ChunkedArray) -> int:
    """The place of the first text that is no number and no word for a missing one, or -1."""
    return int(pc.index(pc.match_substring_regex(texts, _number_or_missing(".,")), False).as_py())


def _number_or_missing(decimal_marks: str) -> str:
    return f"{number_pattern(decimal_marks)}|{NOT_A_NUMBER}"


def _count(texts: pa.ChunkedArray, pattern: str) -> int:
    return int(pc.sum(pc.match_substring_regex(texts, pattern), min_count=0).as_py())
