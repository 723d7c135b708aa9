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


@dataclass(frozen=True)
class NumberColumns:
    """`marks` gives the decimal mark of each column of numbers in which some have one.

    `integers` are spelled in the one plain way, so converting them merges no two IDs, and SQL
    then compares them as numbers. `blank` have no name and no value: a line ended in a delimiter.
    `spoiled` would be amounts but for a few cells, such as a spreadsheet's `#DIV/0!`.
    """

    marks: Mapping[str, str]
    integers: frozenset[str]
    blank: frozenset[str]
    spoiled: frozenset[str]

    @classmethod
    def of(cls, blocks: Iterable[pa.Table], decimal_mark: str | None) -> "NumberColumns":
        seen: dict[str, _Spellings] = {}
        for block in blocks:
            for name, texts in zip(block.column_names, block.columns, strict=True):
                seen.setdefault(name, _Spellings(set(decimal_mark or ".,"))).see(texts)
        return cls(
            marks={name: mark for name, s in seen.items() for mark in s.possible & s.used},
            integers=frozenset(name for name, s in seen.items() if s.are_integers),
            blank=frozenset(n for n, s in seen.items() if not s.values and UNNAMED.fullmatch(n)),
            spoiled=frozenset(name for name, s in seen.items() if s.is_spoiled),
        )

    def convert(self, block: pa.Table) -> pa.Table:
        columns = dict(zip(block.column_names, block.columns, strict=True))
        for name, texts in columns.items():
            if name in self.marks:
                columns[name] = numbers_in(texts, self.marks[name])
            elif name in self.integers:
                columns[name] = texts.cast(pa.int64())
        return pa.table({name: c for name, c in columns.items() if name not in self.blank})


@dataclass
class _Spellings:
    """The decimal marks under which all of a column's values are numbers, and those it uses."""

    possible: set[str]
    used: set[str] = field(default_factory=set)
    are_integers: bool = True
    values: int = 0
    strays: int = 0
    fractions: int = 0

    @property
    def is_spoiled(self) -> bool:
        return (
            0 < self.strays <= max(_STRAY_SHARE * self.values, 1)
            and 2 * self.fractions > self.values
        )

    def see(self, texts: pa.ChunkedArray) -> None:
        self.values += len(texts) - texts.null_count
        self.are_integers = self.are_integers and _all_match(texts, PLAIN_INTEGER)
        if not self.are_integers:
            self.strays += pc.sum(is_stray(texts), min_count=0).as_py()
            self.fractions += pc.sum(
                pc.match_substring_regex(texts, _FRACTION), min_count=0
            ).as_py()
        for mark in [] if self.are_integers else list(self.possible):
            if not _all_match(texts, f"{number_pattern(mark)}|{NOT_A_NUMBER}"):
                self.possible.remove(mark)
            elif pc.any(pc.match_substring(texts, mark)).as_py():
                self.used.add(mark)


def is_stray(texts: pa.ChunkedArray) -> pa.ChunkedArray:
    """Whether each text is no number under either decimal mark, and no word for a missing one."""
    return pc.invert(pc.match_substring_regex(texts, f"{number_pattern('.,')}|{NOT_A_NUMBER}"))


def _all_match(texts: pa.ChunkedArray, pattern: str) -> bool:
    return bool(pc.all(pc.match_substring_regex(texts, pattern), min_count=0).as_py())
