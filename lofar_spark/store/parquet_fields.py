"""Reads columns, and the struct fields below them, from the row groups of one Parquet file."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from lofar_spark.metrics import Ints
from lofar_spark.sources.arrow_types import plain_type
from lofar_spark.sources.listing import StoredFile
from lofar_spark.sources.parquet_files import FieldPath, group_starts, open_parquet
from lofar_spark.storage import retry_io

_TEXT_LIST = pa.list_(pa.string())
_VIEW = re.compile(r": (string|binary)_view\b")
_MIN_ROWS_FOR_DICTIONARIES = 32_768
_TEXT_BYTES, _NUMBER_BYTES = 24, 8
_ROWS_OF_KEYS, _BUFFER_BYTES = 2048, 8 << 20


@dataclass(frozen=True)
class FieldReader:
    """`has_views` says that some texts are views, from which Arrow cannot take rows."""

    parquet: pq.ParquetFile
    schema: pa.Schema
    group_starts: Ints
    has_views: bool

    @staticmethod
    @retry_io
    def open(
        file: StoredFile, stays_open: bool = False, is_streamed: bool = False
    ) -> "FieldReader":
        """A file that `is_streamed` is fetched a few megabytes at a time, not by whole columns."""
        if file.mtime_ns is not None:
            file.check_unchanged()
        source = file.location.open()
        # Buffering joins the requests for neighbouring columns, but holds on to their bytes.
        is_buffered = not (file.location.is_local or stays_open)
        reading = {"buffer_size": _BUFFER_BYTES} if is_streamed else {"pre_buffer": is_buffered}
        options = {"pre_buffer": False} | reading
        parquet = open_parquet(source, **options)
        schema = parquet.schema_arrow
        if parquet.metadata.num_rows >= _MIN_ROWS_FOR_DICTIONARIES and (
            leaves := _text_list_leaves(parquet, schema)
        ):
            # Texts in lists stay in Parquet's dictionary, so that each is hashed only once.
            parquet = open_parquet(
                source, metadata=parquet.metadata, read_dictionary=leaves, **options
            )
        has_views = bool(_VIEW.search(schema.to_string(show_field_metadata=False)))
        return FieldReader(parquet, schema, group_starts(parquet), has_views)

    @retry_io
    def read(self, group: int, paths: Mapping[str, FieldPath], rows: Ints | None) -> pa.Table:
        """These rows of the row group, or all of them. Fields that the file lacks are left out."""
        paths = {name: self._as_stored(path) for name, path in paths.items()}
        stored = {name: part for name, path in paths.items() if (part := self._stored_name(path))}
        if not stored:
            return pa.table({})
        table = self.parquet.read_row_group(group, list(stored.values()), use_threads=False)
        return self._fields(table, {name: paths[name] for name in stored}, rows)

    def stream(
        self, group: int, paths: Mapping[str, FieldPath], rows: Ints, step: int
    ) -> Iterator[tuple[int, pa.Table]]:
        """As `read`, in steps of so many rows. Each comes with how many of `rows` it holds."""
        paths = {name: self._as_stored(path) for name, path in paths.items()}
        stored = {name: part for name, path in paths.items() if (part := self._stored_name(path))}
        if not stored:
            yield len(rows), pa.table({})
            return
        for table, chosen in self._steps(group, list(stored.values()), rows, step):
            fields = self._fields(table, {name: paths[name] for name in stored}, chosen)
            yield len(fields), fields

    def map_keys(self, path: FieldPath, positions: Ints) -> Iterator[pa.Array]:
        """The keys of a map in these rows of the file."""
        leaves, path = self.parquet.reader.column_paths, self._as_stored(path)
        # A map's first leaf is its key, whatever the writer has called it.
        if not (leaf := next((p for p in leaves if tuple(p[: len(path)]) == path), None)):
            return
        bounds = np.searchsorted(positions, self.group_starts)
        for group in np.flatnonzero(np.diff(bounds)).tolist():
            rows = positions[bounds[group] : bounds[group + 1]] - self.group_starts[group]
            for table, chosen in self._steps(group, [".".join(leaf)], rows, _ROWS_OF_KEYS):
                for entries in self._fields(table, {path[0]: path}, chosen).column(0).chunks:
                    yield from entries.flatten().flatten()[:1] if entries.type != pa.null() else ()

    def _steps(
        self, group: int, columns: list[str], rows: Ints, step: int
    ) -> Iterator[tuple[pa.Table, Ints | None]]:
        """The steps that hold any of these rows, with their places there, or None for all."""
        start = 0
        for batch in self.parquet.iter_batches(step, [group], columns, use_threads=False):
            first, last = np.searchsorted(rows, [start, start + len(batch)])
            if first < last:
                chosen = None if last - first == len(batch) else rows[first:last] - start
                yield pa.Table.from_batches([batch]), chosen
            start += len(batch)

    def _fields(
        self, table: pa.Table, paths: Mapping[str, FieldPath], rows: Ints | None
    ) -> pa.Table:
        if self.has_views:
            table = table.cast(pa.schema({c.name: plain_type(c.type) for c in table.schema}))
        if rows is not None:
            table = table.take(rows)
        if all(path == (name,) for name, path in paths.items()):
            return table
        return pa.table(
            {
                name: pa.chunked_array(_descend(chunk, below) for chunk in table[column].chunks)
                for name, (column, *below) in paths.items()
            }
        )

    def row_bytes(self) -> Counter[str]:
        """Roughly what a row of each column takes in memory, from the first row group's counts."""
        sizes: Counter[str] = Counter()
        if not self.parquet.num_row_groups:
            return sizes
        group = self.parquet.metadata.row_group(0)
        for leaf, path in enumerate(self.parquet.reader.column_paths):
            chunk = group.column(leaf)
            each = _TEXT_BYTES if chunk.physical_type == "BYTE_ARRAY" else _NUMBER_BYTES
            size = max(chunk.num_values * each, chunk.total_uncompressed_size)
            sizes[path[0]] += size // max(group.num_rows, 1) + 1
        return sizes

    def values_in_lists(self, column: str, positions: Ints) -> float:
        """About how many these rows hold, from the footer. It errs low, by up to one a row."""
        leaves = [n for n, path in enumerate(self.parquet.reader.column_paths) if path[0] == column]
        chosen, total = np.diff(np.searchsorted(positions, self.group_starts)), 0.0
        for number in np.flatnonzero(chosen).tolist() if leaves else ():
            group = self.parquet.metadata.row_group(number)
            values = min(group.column(leaf).num_values for leaf in leaves)
            total += chosen[number] * (values / group.num_rows - 1)
        return total

    def _as_stored(self, path: FieldPath) -> FieldPath:
        """Files may spell a column in different letter case."""
        if self.schema.get_field_index(path[0]) >= 0:
            return path
        return self._spellings.get(path[0].casefold(), path[0]), *path[1:]

    @cached_property
    def _spellings(self) -> dict[str, str]:
        return {name.casefold(): name for name in self.schema.names}

    def _stored_name(self, path: FieldPath) -> str | None:
        """The narrowest part of the file that holds this field, or None if the file lacks it."""
        if (index := self.schema.get_field_index(path[0])) < 0:
            return None
        if len(path) == 1:
            return path[0]
        kind, name, is_in_list = self.schema.field(index).type, path[0], False
        for part in path[1:]:
            if not pa.types.is_struct(kind) and hasattr(kind, "value_type"):
                kind, is_in_list = kind.value_type, True
            if not pa.types.is_struct(kind) or kind.get_field_index(part) < 0:
                return None
            kind = kind.field(part).type
            name += "" if is_in_list else f".{part}"
        return name


def _text_list_leaves(parquet: pq.ParquetFile, schema: pa.Schema) -> list[int]:
    """Arrow cannot read into a dictionary the delta encodings that version 2 writers use."""
    names = {column.name for column in schema if column.type == _TEXT_LIST}
    groups = [parquet.metadata.row_group(group) for group in range(parquet.num_row_groups)]
    return [
        leaf
        for leaf, path in enumerate(parquet.reader.column_paths)
        if path[0] in names
        and not any("DELTA" in way for group in groups for way in group.column(leaf).encodings)
    ]


def _descend(array: pa.Array, path: Sequence[str]) -> pa.Array:
    if not path:
        return array
    if pa.types.is_struct(array.type):
        return _descend(pc.struct_field(array, [path[0]]), path[1:])
    offsets = np.append(0, np.cumsum(pc.list_value_length(array).fill_null(0)))
    return pa.ListArray.from_arrays(offsets, _descend(array.flatten(), path))
