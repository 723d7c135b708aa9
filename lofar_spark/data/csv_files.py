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
    """The header is the first row with two filled cells. A title above it has only one."""
    with open_text(file, settings.encoding) as text:
        lines = text.read(_SNIFFED_BYTES).splitlines()[settings.skip_rows :][:_SNIFFED_LINES]
    delimiter = settings.delimiter or _sniffed_delimiter(file, lines)
    if settings.skip_rows is not None or not settings.has_header:
        return Dialect(delimiter, settings.skip_rows or 0)
    filled = ([c for c in line.split(delimiter.encode()) if c.strip(b' "')] for line in lines)
    return Dialect(delimiter, next((i for i, cells in enumerate(filled) if len(cells) > 1), 0))


def _sniffed_delimiter(file: StoredFile, lines: list[bytes]) -> str:
    # Without padding, one ragged row makes DuckDB see a single column, and hides its place.
    query = """
        SELECT Delimiter FROM sniff_csv(
            ?, all_varchar = true, null_padding = true, comment = '', quote = '"', escape = '"')
    """
    with NamedTemporaryFile(suffix=".csv") as head, duckdb.connect() as database:
        head.write(b"\n".join(lines) + b"\n")
        head.flush()
        try:
            return str(database.execute(query, [head.name]).fetchall()[0][0])
        except duckdb.Error:
            # Its message quotes the file's rows.
            raise misread(file, "its layout is not that of a delimited table") from None


def read_texts(file: StoredFile, dialect: Dialect, settings: InputSettings) -> Iterator[pa.Table]:
    """Blocks of rows, with spaces trimmed, empty fields as null and empty rows left out."""
    has_header = settings.has_header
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
                delimiter=dialect.delimiter,
                newlines_in_values=True,
                invalid_row_handler=on_ragged_row,
            ),
            csv.ConvertOptions(column_types=types),
        )

    try:
        names = reader({}).schema.names
        check_width(len(names), file.location)
        last_value = ""
        for block in reader(dict.fromkeys(names, pa.string())):
            last_value = block.columns[-1][-1].as_py() if len(block) else last_value
            yield block
        # Arrow lets an open quote in the last column take in all the lines that follow.
        if last_value.endswith(("\n", "\r")):
            raise misread(file, "it has a quote that is never closed")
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
