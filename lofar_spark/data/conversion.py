"""Converts CSV, JSON Lines and ORC to Parquet, once, so that all files are then read one way."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import PurePosixPath

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import json, orc

from lofar_spark.config.rank import InputSettings
from lofar_spark.data.csv_files import dialect_of, misread, open_text, read_texts
from lofar_spark.data.listing import Listing, StoredFile
from lofar_spark.data.typed_text import NOT_A_NUMBER, number_pattern, numbers_in
from lofar_spark.errors import InputError, listed
from lofar_spark.runs.parts import part_key
from lofar_spark.storage import Location

_JSON_BLOCK_BYTES = 32 << 20


def converted(
    listing: Listing, settings: InputSettings, scratch: Location
) -> dict[str, StoredFile]:
    """The Parquet twin of each file, under the same partition folders."""
    folder = scratch / part_key(listing.fingerprint, reading_settings(settings))
    twins = {
        path: str(PurePosixPath(path).parent / f"part-{index:05}.parquet")
        for index, path in enumerate(listing.files)
    }
    if not set(twins.values()) <= set(folder.files(recursive=True)):
        marks = _decimal_marks(listing, settings) if listing.format == "csv" else {}
        for path, file in listing.files.items():
            _write(folder / twins[path], _tables(file, listing.format, settings, marks))
            file.check_unchanged()
    stored = folder.files(recursive=True)
    return {
        path and twin: StoredFile.of(folder / twin, stored[twin]) for path, twin in twins.items()
    }


def reading_settings(settings: InputSettings) -> dict[str, object]:
    """The settings that decide what a file's rows are."""
    names = set(InputSettings.model_fields) - {"input", "format", "table_version"}
    return settings.model_dump(include=names, exclude_defaults=True)


def _write(target: Location, tables: Iterator[pa.Table]) -> None:
    first, sink = next(tables), pa.BufferOutputStream()
    with pq.ParquetWriter(sink, first.schema) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)
    target.write_bytes(sink.getvalue())


def _tables(
    file: StoredFile, kind: str, settings: InputSettings, marks: dict[str, str]
) -> Iterator[pa.Table]:
    if kind == "orc":
        yield from _orc_stripes(file)
    elif kind == "json":
        yield from _decoded(file, settings, _json_lines(file, settings.encoding))
    else:
        for texts in _decoded(file, settings, _csv_blocks(file, settings)):
            yield pa.table(
                {
                    name: numbers_in(column, marks[name]) if name in marks else column
                    for name, column in zip(texts.column_names, texts.columns, strict=True)
                }
            )


def _csv_blocks(file: StoredFile, settings: InputSettings) -> Iterator[pa.Table]:
    yield from read_texts(file, dialect_of(file, settings), settings)


def _decoded(
    file: StoredFile, settings: InputSettings, tables: Iterable[pa.Table]
) -> Iterator[pa.Table]:
    try:
        yield from tables
    except UnicodeError:
        raise InputError(
            f"{file.location} is not {settings.encoding} text.\n"
            "Set encoding: Windows programs often write cp1252 or utf-16."
        ) from None
    except OSError as error:
        raise InputError(f"{file.location} cannot be read: {error}.") from None


@dataclass
class _Spelling:
    """The decimal marks under which all of a column's values are numbers, and those it uses."""

    possible: set[str] = field(default_factory=lambda: {".", ","})
    used: set[str] = field(default_factory=set)

    def see(self, texts: pa.ChunkedArray) -> None:
        for mark in list(self.possible):
            pattern = f"{number_pattern(mark)}|{NOT_A_NUMBER}"
            if not pc.all(pc.match_substring_regex(texts, pattern), min_count=0).as_py():
                self.possible.remove(mark)
            elif pc.any(pc.match_substring(texts, mark)).as_py():
                self.used.add(mark)


def _decimal_marks(listing: Listing, settings: InputSettings) -> dict[str, str]:
    """The mark of each column whose values are all numbers, some of them with a decimal mark."""
    spellings: dict[str, _Spelling] = {}
    for file in listing.files.values():
        for texts in _decoded(file, settings, _csv_blocks(file, settings)):
            for name, column in zip(texts.column_names, texts.columns, strict=True):
                spellings.setdefault(name, _Spelling()).see(column)
    marks = {name: mark for name, seen in spellings.items() for mark in seen.possible & seen.used}
    if settings.decimal_mark:
        return {name: mark for name, mark in marks.items() if mark == settings.decimal_mark}
    # Spreadsheets separate with semicolons precisely where the comma is the decimal mark.
    with_comma = [name for name, mark in marks.items() if mark == ","]
    if with_comma and dialect_of(file, settings).delimiter != ";":
        raise misread(
            file,
            f"in {listed(with_comma)}, a comma may mark decimals (give decimal_mark ',') or "
            "belong to the IDs (give decimal_mark '.')",
        )
    return marks


def _json_lines(file: StoredFile, encoding: str) -> Iterator[pa.Table]:
    def read(types: dict[str, pa.DataType]) -> pa.Table:
        return json.read_json(
            open_text(file, encoding),
            json.ReadOptions(use_threads=False, block_size=_JSON_BLOCK_BYTES),
            json.ParseOptions(explicit_schema=pa.schema(types)),
        )

    try:
        table = read({})
    except pa.ArrowInvalid as error:
        raise InputError(
            f"{file.location} cannot be read as JSON Lines: {error}\n"
            "Each line must be one object, and each key must keep one type. Rows count from 0."
        ) from None
    exact = {name: kind for name in table.column_names if (kind := _exact_type(table[name]))}
    try:
        yield read(exact).select(table.column_names) if exact else table
    except pa.ArrowInvalid:
        wide = [name for name, kind in exact.items() if "uint64" in str(kind)]
        raise InputError(
            f"{file.location} has whole numbers above 2^53 in {listed(wide)}, beside floats or "
            "negative numbers, so they would be rounded.\nWrite those IDs as strings."
        ) from None


def _exact_type(column: pa.ChunkedArray) -> pa.DataType | None:
    """Undoes Arrow's guesses that would harm IDs: dates from strings, floats from integers."""
    if pa.types.is_list(column.type):
        inner = _exact_type(pc.list_flatten(column))
        return inner and pa.list_(inner)
    if pa.types.is_timestamp(column.type):
        return pa.string()
    if pa.types.is_floating(column.type) and (pc.max(column).as_py() or 0) >= 2**53:
        return pa.uint64() if pc.all(pc.equal(column, pc.floor(column))).as_py() else None
    return None


def _orc_stripes(file: StoredFile) -> Iterator[pa.Table]:
    try:
        reader = orc.ORCFile(file.location.open())
        yield reader.schema.empty_table()
        for stripe in range(reader.nstripes):
            yield pa.Table.from_batches([reader.read_stripe(stripe)])
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{file.location} cannot be read as ORC: {error}.") from None
