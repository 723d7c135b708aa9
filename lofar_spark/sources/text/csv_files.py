"""Reads delimited text. Every value is read as text, so that no ID is mistaken for a number."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import accumulate
from tempfile import NamedTemporaryFile

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from lofar_spark.config.rank import InputSettings
from lofar_spark.errors import InputError, listed
from lofar_spark.sources.listing import StoredFile
from lofar_spark.sources.source import check_width

READING_HINT = (
    "If the text file was misread, set delimiter, skip_rows, header, column_names, quote, escape, "
    "encoding or decimal_mark."
)
UNNAMED = re.compile(r"_c\d+")
_SNIFFED_BYTES = 1 << 20
_SNIFFED_LINES = 200
_BLOCK_BYTES = 32 << 20


def open_text(file: StoredFile, encoding: str) -> pa.NativeFile:
    """The file's text as UTF-8, without a byte order mark."""
    stream = pa.input_stream(file.location.open(), compression=file.compression)
    source = "utf-8-sig" if encoding == "utf-8" else encoding
    return pa.transcoding_input_stream(stream, source, "utf-8")


def dialect_of(file: StoredFile, settings: InputSettings) -> tuple[str, int]:
    """The delimiter, and the rows to skip. The header has two filled cells, and a title one."""
    with open_text(file, settings.encoding) as text:
        head = text.read(_SNIFFED_BYTES)
    lines = head.splitlines()[settings.skip_rows :]
    lines = lines[: min(_SNIFFED_LINES, max(len(lines) - (len(head) == _SNIFFED_BYTES), 1))]
    delimiter = settings.delimiter or _sniffed_delimiter(file, lines, settings)
    if settings.skip_rows is not None or not settings.has_header:
        return delimiter, settings.skip_rows or 0
    filled = ([c for c in line.split(delimiter.encode()) if c.strip(b' "')] for line in lines)
    return delimiter, next((i for i, cells in enumerate(filled) if len(cells) > 1), 0)


def _sniffed_delimiter(file: StoredFile, lines: list[bytes], settings: InputSettings) -> str:
    # Without padding, one ragged row makes DuckDB see a single column, and hides its place.
    query = """
        SELECT Delimiter FROM sniff_csv(
            ?, all_varchar = true, null_padding = true, comment = '', quote = ?, escape = ?)
    """
    quote = settings.quote.replace("none", "")
    # So does a sample that ends inside a quoted value.
    quotes = list(accumulate(line.count(quote.encode()) if quote else 0 for line in lines))
    whole = max((i + 1 for i, count in enumerate(quotes) if count % 2 == 0), default=1)
    with NamedTemporaryFile(suffix=".csv") as head, duckdb.connect() as database:
        head.write(b"\n".join(lines[:whole]) + b"\n")
        head.flush()
        try:
            found = database.execute(query, [head.name, quote, settings.escape or quote])
            return str(found.fetchall()[0][0])
        except duckdb.Error:
            # Its message quotes the file's rows.
            raise misread(file, "its layout is not that of a delimited table") from None


def read_texts(file: StoredFile, settings: InputSettings) -> Iterator[pa.Table]:
    """Blocks of rows, with spaces trimmed, empty fields as null and empty rows left out."""
    names: list[str] = []
    for block in _blocks(file, settings):
        columns = [pc.utf8_trim_whitespace(column) for column in block.columns]
        columns = [pc.if_else(pc.equal(column, ""), None, column) for column in columns]
        table = pa.table(columns, block.schema.names).filter(pc.coalesce(*columns).is_valid())
        if not names and len(table):
            header = [own[0].as_py() for own in table.columns] if settings.has_header else None
            names = _names(file, header, table.num_columns, settings)
            table = table.slice(1 if header else 0)
        if names:
            yield table.rename_columns(names)
    if not names:
        raise InputError(f"{file.location} has no rows.")


def misread(file: StoredFile, cause: str) -> InputError:
    return InputError(f"{file.location} cannot be read: {cause}.\n{READING_HINT}")


def _blocks(file: StoredFile, settings: InputSettings) -> Iterator[pa.RecordBatch]:
    delimiter, skip_rows = dialect_of(file, settings)
    ragged: list[csv.InvalidRow] = []

    def on_ragged_row(row: csv.InvalidRow) -> str:
        if not row.text.strip(f" \t{delimiter}"):
            return "skip"
        ragged.append(row)
        return "error"

    def reader(types: dict[str, pa.DataType]) -> csv.CSVStreamingReader:
        return csv.open_csv(
            open_text(file, settings.encoding),
            csv.ReadOptions(
                use_threads=False,
                block_size=_BLOCK_BYTES,
                skip_rows=skip_rows,
                autogenerate_column_names=True,
            ),
            csv.ParseOptions(
                delimiter=delimiter,
                quote_char=settings.quote != "none" and settings.quote,
                escape_char=settings.escape or False,
                newlines_in_values=True,
                invalid_row_handler=on_ragged_row,
            ),
            csv.ConvertOptions(column_types=types),
        )

    try:
        names = reader({}).schema.names
        check_width(len(names), file.location)
        if len(names) == 1 and not ragged:
            raise misread(file, "it seems to have only one column")
        rows = skip_rows
        for block in reader(dict.fromkeys(names, pa.string())):
            if (row := _row_that_swallows_others(block, delimiter)) is not None:
                raise misread(
                    file,
                    f"row {rows + row + 1} opens a quote that takes in the rows below it. If "
                    "quotes are plain text in this file, give quote 'none'",
                )
            rows += len(block)
            yield block
    except pa.ArrowInvalid:
        # Arrow's message quotes the row, IDs and all.
        if not ragged:
            raise misread(file, "it is empty, or has a quote that is never closed") from None
        bad = ragged[0]
        fields = f"{bad.actual_columns} fields where the first has {bad.expected_columns}"
        raise misread(file, f"row {bad.number} has {fields}") from None


def _row_that_swallows_others(block: pa.RecordBatch, delimiter: str) -> int | None:
    """Where a value holds a line break and a whole row's delimiters, as a stray quote makes it."""
    for column in block.columns:
        if pc.any(has_break := pc.match_substring_regex(column, r"[\r\n]")).as_py():
            is_wide = pc.greater_equal(pc.count_substring(column, delimiter), block.num_columns - 1)
            if (row := pc.index(pc.and_(has_break, is_wide), True).as_py()) >= 0:
                return int(row)
    return None


def _names(
    file: StoredFile, header: list[str | None] | None, width: int, settings: InputSettings
) -> list[str]:
    given = list(settings.column_names) or header or [None] * width
    if len(given) != width:
        raise misread(file, f"it has {width} columns, but column_names has {len(given)}")
    names = [name or f"_c{index}" for index, name in enumerate(given)]
    counts = Counter(name.casefold() for name in names)
    if repeated := [str(i + 1) for i, name in enumerate(names) if counts[name.casefold()] > 1]:
        raise misread(file, f"its header gives columns {listed(repeated)} a name that another has")
    return names
