"""Converts other formats to Parquet, once, so that all files are then read one way."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import PurePosixPath

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import orc

from lofar_spark.config.names import is_among
from lofar_spark.config.rank import InputSettings, RankConfig, SampleSettings
from lofar_spark.errors import InputError, listed
from lofar_spark.runs.parts import part_key
from lofar_spark.sources.listing import Listing, StoredFile
from lofar_spark.sources.text.csv_files import dialect_of, misread, open_text, read_texts
from lofar_spark.sources.text.csv_numbers import first_stray, spellings_in, with_numbers
from lofar_spark.sources.text.json_files import read_json_lines
from lofar_spark.storage import Location

Reader = Callable[[StoredFile], Iterable[pa.Table]]

_BLANK_BYTES = 1 << 16


def converted(
    listing: Listing, settings: InputSettings, scratch: Location
) -> dict[str, StoredFile]:
    """The Parquet twin of each file, under the same partition folders.

    Excluded columns are left empty, unless a setting reads them.
    """
    files = listing.files
    if listing.format == "tfrecord":
        files = {path: file for path, file in files.items() if file.size}
    elif listing.format != "orc":
        # Jobs often leave empty parts beside the full ones.
        files = {path: file for path, file in files.items() if not _is_blank(file, settings)}
    if not files:
        raise InputError(f"{listing.name} is empty.")

    commas_split = settings.list_separator == ","
    excluded = [settings.exclude] if isinstance(settings, RankConfig) and settings.exclude else []
    folder = scratch / part_key(
        listing.identity.fingerprint, reading_settings(settings), commas_split, *excluded
    )
    twins = {
        path: str(PurePosixPath(path).parent / f"part-{index:05}.parquet")
        for index, path in enumerate(files)
    }
    if not set(twins.values()) <= set(folder.files(recursive=True)):
        read = _reader(listing.format, list(files.values()), settings)
        for path, file in files.items():
            with _reading(file, settings):
                parquet = _as_parquet(_without_excluded(table, settings) for table in read(file))
            file.check_unchanged()
            (folder / twins[path]).write_bytes(parquet)
    stored = folder.files(recursive=True)
    return {
        path and twin: StoredFile.of(folder / twin, stored[twin]) for path, twin in twins.items()
    }


def reading_settings(settings: InputSettings) -> dict[str, object]:
    """The settings that decide what a file's rows are."""
    others = {"input", "format", "table_version", "list_separator"}
    return settings.model_dump(
        include=set(InputSettings.model_fields) - others, exclude_defaults=True
    )


def _reader(kind: str, files: Sequence[StoredFile], settings: InputSettings) -> Reader:
    if kind == "orc":
        return _orc_stripes
    if kind == "tfrecord":
        # Imported here, since its library loads PyTorch if that is installed.
        from lofar_spark.sources.tfrecords import examples_in, schema_of

        return partial(examples_in, schema_of(files))
    if kind == "json":
        encoding = settings.encoding
        return lambda file: [read_json_lines(open_text(file, encoding).read(), file.location)]
    spellings = spellings_in(_csv_blocks(files, settings), settings.decimal_mark)
    with_comma = [name for name, own in spellings.items() if own.decimal_mark == ","]
    if with_comma and not settings.decimal_mark:
        _refuse_ambiguous_commas(with_comma, files[0], settings)
    for name, own in sorted(spellings.items()):
        if own.is_spoiled and isinstance(settings, RankConfig) and settings.goes_by_type(name):
            _refuse_stray_cell(name, files, settings)
    return lambda file: (with_numbers(block, spellings) for block in _csv_blocks([file], settings))


def _without_excluded(table: pa.Table, settings: InputSettings) -> pa.Table:
    """A query or a joined list may read any column, and an expression any whose name it holds."""
    if not isinstance(settings, RankConfig) or settings.query or settings.joins_columns:
        return table
    values = (getattr(settings, name) for name in (*SampleSettings.model_fields, "base_score"))
    readers = " ".join(map(str, values))
    for place, name in enumerate(table.column_names):
        is_read = re.search(rf"(?i)(?<!\w){re.escape(name)}(?!\w)", readers)
        if is_among(name, settings.exclude) and not is_read:
            table = table.set_column(place, name, pa.nulls(len(table), table.field(place).type))
    return table


def _as_parquet(tables: Iterator[pa.Table]) -> pa.Buffer:
    first, sink = next(tables), pa.BufferOutputStream()
    with pq.ParquetWriter(sink, first.schema) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)
    return sink.getvalue()


@contextmanager
def _reading(file: StoredFile, settings: InputSettings) -> Iterator[None]:
    try:
        yield
    except UnicodeError:
        raise InputError(
            f"{file.location} is not {settings.encoding} text.\n"
            "Set encoding: Windows programs often write cp1252 or utf-16."
        ) from None
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"{file.location} cannot be read: {error}.") from None


def _is_blank(file: StoredFile, settings: InputSettings) -> bool:
    with _reading(file, settings), open_text(file, settings.encoding) as text:
        return not (text.read(_BLANK_BYTES).strip() or text.read(1))


def _csv_blocks(files: Sequence[StoredFile], settings: InputSettings) -> Iterator[pa.Table]:
    first_names: set[str] = set()
    for file in files:
        with _reading(file, settings):
            for block in read_texts(file, settings):
                first_names = first_names or set(block.column_names)
                if first_names.isdisjoint(block.column_names):
                    raise misread(file, f"it lacks the header that {files[0].location.name} has")
                yield block


def _refuse_ambiguous_commas(names: list[str], file: StoredFile, settings: InputSettings) -> None:
    # Spreadsheets separate with semicolons precisely where the comma is the decimal mark.
    delimiter, _ = dialect_of(file, settings)
    if settings.list_separator == "," or delimiter != ";":
        raise misread(
            file,
            f"in {listed(names)}, a comma may mark decimals (give decimal_mark ',') or "
            "belong to the IDs (give decimal_mark '.')",
        )


def _refuse_stray_cell(name: str, files: Sequence[StoredFile], settings: InputSettings) -> None:
    for file in files:
        row = 1
        for block in _csv_blocks([file], settings):
            if name in block.column_names and (place := first_stray(block[name])) >= 0:
                raise InputError(
                    f"column {name!r} holds amounts, but its cell in data row {row + place:,} of "
                    f"{file.location} is no number.\n"
                    "Mend or empty that cell. If the column holds IDs, list it in rank.trust."
                )
            row += len(block)


def _orc_stripes(file: StoredFile) -> Iterator[pa.Table]:
    reader = orc.ORCFile(file.location.open())
    yield reader.schema.empty_table()
    for stripe in range(reader.nstripes):
        yield pa.Table.from_batches([reader.read_stripe(stripe)])
