"""Reads delimited text. Every value is read as text, so that no ID is mistaken for a number."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from tempfile import NamedTemporaryFile

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from lofar_spark.config.rank import InputSettings
from lofar_spark.data.listing import StoredFile
from lofar_spark.data.source import check_width
from lofar_spark.errors import InputError, listed

READING_HINT = (
    "If the text file was misread, set delimiter, skip_rows, header, column_names, encoding or "
    "decimal_mark."
)
_SNIFFED_BYTES = 1 << 20
_SNIFFED_LINES = 200
_BLOCK_BYTES = 32 << 20


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    skip_rows: int


def open_text(file: StoredFile, encoding: str) -> pa.NativeFile:
    """The file's text as UTF-8, without a byte order mark."""
    stream = pa.input_stream(file.location.open(), compression=file.compression)
    source = "utf-8-sig" if encoding == "utf-8" else encoding
    return pa.transcoding_input_stream(stream, source, "utf-8")


def dialect_of(file: StoredFile, settings: InputSettings) -> Dialect:
    """DuckDB proposes, and the settings override."""
    with open_text(file, settings.encoding) as text:
        lines = text.read(_SNIFFED_BYTES).splitlines()[:_SNIFFED_LINES]
    given = {"delim": settings.delimiter, "skip": settings.skip_rows}
    if settings.column_names and not settings.header:
        # With no header to check it against, a skipped row could be data.
        given["skip"] = settings.skip_rows or 0
    options = {name: value for name, value in given.items() if value is not None}
    with NamedTemporaryFile(suffix=".csv") as head, duckdb.connect() as database:
        head.write(b"\n".join(lines) + b"\n")
        head.flush()
        query = (
            "SELECT Delimiter, SkipRows FROM sniff_csv($path, all_varchar = true, comment = '', "
            "quote = '\"', escape = '\"', ignore_errors = true"
            + "".join(f", {name} = ${name}" for name in options)
            + ")"
        )
        try:
            return Dialect(*database.execute(query, {"path": head.name, **options}).fetchall()[0])
        except duckdb.Error:
            # Its message quotes the file's rows.
            raise misread(file, "its layout is not that of a delimited table") from None


def read_texts(file: StoredFile, dialect: Dialect, settings: InputSettings) -> Iterator[pa.Table]:
    """Blocks of rows, with spaces trimmed, empty fields as null and empty rows left out."""
    has_header = not settings.column_names if settings.header is None else settings.header
    names: list[str] = []
    for block in _blocks(file, dialect, settings.encoding):
        columns = [pc.utf8_trim_whitespace(column) for column in block.columns]
        columns = [pc.if_else(pc.equal(column, ""), None, column) for column in columns]
        table = pa.table(columns, block.schema.names).filter(pc.coalesce(*columns).is_valid())
        if not names and len(table):
            header = [column[0].as_py() for column in table.columns] if has_header else None
            names = _names(file, header, table.num_columns, settings)
            table = table.slice(1 if has_header else 0)
        if names:
            yield table.rename_columns(names)
    if not names:
        raise InputError(f"{file.location} has no rows.")


def misread(file: StoredFile, cause: str) -> InputError:
    return InputError(f"{file.location} cannot be read: {cause}.\n{READING_HINT}")


def _blocks(file: StoredFile, dialect: Dialect, encoding: str) -> Iterator[pa.RecordBatch]:
    ragged: list[csv.InvalidRow] = []

    def on_ragged_row(row: csv.InvalidRow) -> str:
        if not row.text.strip(f" \t{dialect.delimiter}"):
            return "skip"
        ragged.append(row)
        return "error"

    def reader(types: dict[str, pa.DataType]) -> csv.CSVStreamingReader:
        return csv.open_csv(
            open_text(file, encoding),
            csv.ReadOptions(
                use_threads=False,
                block_size=_BLOCK_BYTES,
                skip_rows=dialect.skip_rows,
                autogenerate_column_names=True,
            ),
            csv.ParseOptions(
                dialect.delimiter, newlines_in_values=True, invalid_row_handler=on_ragged_row
            ),
            csv.ConvertOptions(column_types=types),
        )

    try:
        names = reader({}).schema.names
        check_width(len(names), file.location)
        yield from reader(dict.fromkeys(names, pa.string()))
    except pa.ArrowInvalid:
        # Arrow's message quotes the row, IDs and all.
        if not ragged:
            raise misread(file, "it is empty, or has a quote that is never closed") from None
        row = ragged[0]
        fields = f"{row.actual_columns} fields where the first has {row.expected_columns}"
        raise misread(file, f"row {row.number} has {fields}") from None


def _names(
    file: StoredFile, header: list[str | None] | None, width: int, settings: InputSettings
) -> list[str]:
    if width == 1:
        raise misread(file, "it seems to have only one column")
    given = list(settings.column_names) or header or [None] * width
    if len(given) != width:
        raise misread(file, f"it has {width} columns, but column_names has {len(given)}")
    names = [name or f"_c{index}" for index, name in enumerate(given)]
    counts = Counter(name.casefold() for name in names)
    if repeated := [str(i + 1) for i, name in enumerate(names) if counts[name.casefold()] > 1]:
        raise misread(file, f"its header gives columns {listed(repeated)} a name that another has")
    return names
