"""Reads one column's sampled rows straight from Parquet files, a row group at a time."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from lofar_spark.metrics import Ints
from lofar_spark.runs.sample import Sample
from lofar_spark.sources.arrow_types import common_type
from lofar_spark.sources.listing import StoredFile
from lofar_spark.storage import retry_io

FieldPath = tuple[str, ...]

_OPEN_FILES = 512
_TEXT_LIST = pa.list_(pa.string())


@dataclass(frozen=True)
class DataFile:
    """`partition` holds the columns whose value the file's place gives."""

    stored: StoredFile
    partition: Mapping[str, object] = field(default_factory=dict)


def open_parquet(file: StoredFile, **options: object) -> pq.ParquetFile:
    # Spark reads the old INT96 timestamps as microseconds, unlike true nanosecond ones.
    # With `pre_buffer`, each open file would hold on to the last bytes that were read from it.
    return pq.ParquetFile(
        file.location.open(), coerce_int96_timestamp_unit="us", pre_buffer=False, **options
    )


def group_starts(parquet: pq.ParquetFile) -> Ints:
    """The position of each row group's first row, and then the number of rows."""
    sizes = [parquet.metadata.row_group(i).num_rows for i in range(parquet.num_row_groups)]
    return np.cumsum([0, *sizes])


@retry_io
def read_column(files: Mapping[str, DataFile], sample: Sample, path: FieldPath) -> pa.ChunkedArray:
    positions, to_sample_order = _reading_order(sample)
    try:
        chunks = [
            chunk
            for name, wanted in zip(sample.facts.files, positions, strict=True)
            for chunk in _read_file(files[name], wanted, path)
        ]
    except OSError:
        _opened.cache_clear()
        raise
    if len(kinds := {chunk.type for chunk in chunks}) > 1:
        kind = common_type(kinds)
        chunks = [chunk.cast(kind) for chunk in chunks]
    column = pa.chunked_array(chunks)
    return column if to_sample_order is None else column.take(to_sample_order)


@lru_cache(maxsize=1)
def _reading_order(sample: Sample) -> tuple[list[Ints], Ints | None]:
    """Each file's sampled positions, ascending, and how to get from there to the sample's order."""
    assert sample.files is not None
    assert sample.positions is not None
    places = sample.files.astype(np.int64) << 40 | sample.positions
    to_sample_order = None
    if (places[1:] < places[:-1]).any():
        to_sample_order = np.argsort(np.argsort(places))
        places = np.sort(places)
    file_starts = np.searchsorted(places, np.arange(1, len(sample.facts.files)) << 40)
    return np.split(places & (2**40 - 1), file_starts), to_sample_order


@dataclass(frozen=True)
class _OpenFile:
    parquet: pq.ParquetFile
    types: dict[str, pa.DataType]
    group_starts: Ints


@lru_cache(maxsize=_OPEN_FILES)
def _opened(file: StoredFile) -> _OpenFile:
    """Cached: a footer grows with the columns, so parsing it for each would be quadratic."""
    if file.mtime_ns is not None:
        file.check_unchanged()
    parquet = open_parquet(file)
    types = {column.name: column.type for column in parquet.schema_arrow}
    # Texts in lists stay in Parquet's dictionary, so that each is hashed once and never copied.
    owners = (leaf.path.rsplit(".", 2)[0] for leaf in parquet.schema)
    if text_lists := [leaf for leaf, name in enumerate(owners) if types.get(name) == _TEXT_LIST]:
        parquet = open_parquet(file, metadata=parquet.metadata, read_dictionary=text_lists)
    return _OpenFile(parquet, types, group_starts(parquet))


def _read_file(file: DataFile, positions: Ints, path: FieldPath) -> Iterator[pa.Array]:
    if path[0] in file.partition:
        yield pa.repeat(file.partition[path[0]], len(positions))
        return
    opened = _opened(file.stored)
    stored_name = _stored_name(opened.types.get(path[0]), path)
    if stored_name is None:
        yield pa.nulls(len(positions))
        return
    bounds = np.searchsorted(positions, opened.group_starts)
    for group in np.flatnonzero(np.diff(bounds)).tolist():
        table = opened.parquet.read_row_group(group, [stored_name], use_threads=False)
        column = pa.chunked_array(_descend(chunk, path[1:]) for chunk in table[path[0]].chunks)
        if pa.types.is_string_view(column.type) or pa.types.is_binary_view(column.type):
            column = column.cast(common_type([column.type]))
        wanted = positions[bounds[group] : bounds[group + 1]]
        if len(wanted) < len(column):
            column = column.take(wanted - opened.group_starts[group])
        yield from column.chunks


def _stored_name(kind: pa.DataType | None, path: FieldPath) -> str | None:
    """The narrowest part of the file that holds this field, or None if the file lacks it."""
    if kind is None:
        return None
    name, is_in_list = path[0], False
    for part in path[1:]:
        if not pa.types.is_struct(kind) and hasattr(kind, "value_type"):
            kind, is_in_list = kind.value_type, True
        if not pa.types.is_struct(kind) or kind.get_field_index(part) < 0:
            return None
        kind = kind.field(part).type
        name += "" if is_in_list else f".{part}"
    return name


def _descend(array: pa.Array, path: FieldPath) -> pa.Array:
    if not path:
        return array
    if pa.types.is_struct(array.type):
        return _descend(pc.struct_field(array, [path[0]]), path[1:])
    offsets = np.append(0, np.cumsum(pc.list_value_length(array).fill_null(0)))
    return pa.ListArray.from_arrays(offsets, _descend(array.flatten(), path))
