"""Reads columns, and the struct fields below them, from the row groups of one Parquet file."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from lofar_spark.columns.recipes import MAP_KEYS
from lofar_spark.metrics import Ints
from lofar_spark.sources.arrow_types import plain_type
from lofar_spark.sources.listing import StoredFile
from lofar_spark.sources.parquet_files import FieldPath, group_starts, open_parquet
from lofar_spark.storage import retry_io

_TEXT_LIST = pa.list_(pa.string())
_VIEW = re.compile(r": (string|binary)_view\b")
_MIN_ROWS_FOR_DICTIONARIES = 32_768
_TEXT_BYTES, _NUMBER_BYTES = 24, 8
_BUFFER_BYTES = 8 << 20


def spelled(path: FieldPath) -> str:
    """The name of a field in the tables that are read."""
    return "\0".join(path)


@dataclass(frozen=True)
class FieldReader:
    """`has_views` says that some texts are views, from which Arrow cannot take rows."""

    source: pa.NativeFile
    parquet: pq.ParquetFile
    options: Mapping[str, Any]
    schema: pa.Schema
    group_starts: Ints
    has_views: bool

    @staticmethod
    @retry_io
    def open(file: StoredFile, stays_open: bool = False) -> "FieldReader":
        if file.mtime_ns is not None:
            file.check_unchanged()
        source = file.location.open()
        # Buffering joins the requests for neighbouring columns, but holds on to their bytes.
        is_buffered = not (file.location.is_local or stays_open)
        parquet = open_parquet(source, pre_buffer=is_buffered)
        schema, options = parquet.schema_arrow, {"metadata": parquet.metadata}
        if parquet.metadata.num_rows >= _MIN_ROWS_FOR_DICTIONARIES and (
            leaves := _text_list_leaves(parquet, schema)
        ):
            # Texts in lists stay in Parquet's dictionary, so that each is hashed only once.
            options["read_dictionary"] = leaves
            parquet = open_parquet(source, pre_buffer=is_buffered, **options)
        has_views = bool(_VIEW.search(schema.to_string(show_field_metadata=False)))
        return FieldReader(source, parquet, options, schema, group_starts(parquet), has_views)

    def read(
        self,
        group: int,
        paths: Sequence[FieldPath],
        rows: Ints,
        steps: int,
        partition: Mapping[str, object],
    ) -> Iterator[pa.Table]:
        """These rows of the row group, in so many `steps`.

        A field that the file lacks has the value of its `partition` folder, or else null.
        """
        own = {spelled(path): self._as_stored(path) for path in paths if path[0] not in partition}
        stored = {name: part for name, path in own.items() if (part := self._stored_name(path))}
        lacking = {spelled(p): partition.get(p[0]) for p in paths if spelled(p) not in stored}
        start, present = 0, {name: own[name] for name in stored}
        for length, table in self._steps(group, list(stored.values()), steps):
            first, last = np.searchsorted(rows, [start, start + length]).tolist()
            if first < last:
                chosen = None if last - first == length else rows[first:last] - start
                table = self._fields(table, present, chosen) if stored else pa.table({})
                if lacking:
                    columns = dict(zip(table.column_names, table.columns, strict=True))
                    constants = {n: pa.repeat(value, last - first) for n, value in lacking.items()}
                    table = pa.table(columns | constants)
                yield table
            if last == len(rows):
                return
            start += length

    def _steps(self, group: int, columns: list[str], steps: int) -> Iterator[tuple[int, pa.Table]]:
        """In several steps, a column is fetched a few megabytes at a time. Each step is retried."""
        length = int(self.group_starts[group + 1] - self.group_starts[group])
        if steps == 1 or not columns:
            yield length, retry_io(self.parquet.read_row_group)(group, columns, use_threads=False)
            return
        # With `pre_buffer`, which is Arrow's default, the whole column would be fetched at once.
        buffering = {"buffer_size": _BUFFER_BYTES, "pre_buffer": False}
        parquet = open_parquet(self.source, **buffering, **self.options)
        done, batches = 0, None

        @retry_io
        def following() -> pa.RecordBatch | None:
            nonlocal batches
            anew = parquet.iter_batches(-(-length // steps), [group], columns, use_threads=False)
            current, batches = batches or islice(anew, done, None), None
            batch, batches = next(current, None), current
            return batch

        for done, batch in enumerate(iter(following, None), 1):  # noqa: B007
            yield len(batch), pa.Table.from_batches([batch])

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

    def decoded_bytes(self, group: int, paths: Iterable[FieldPath]) -> Counter[FieldPath]:
        """Roughly what each field of this row group takes in memory, by the footer's counts."""
        sizes: Counter[FieldPath] = Counter()
        for path in paths:
            for chunk in self.chunks(group, path[0]):
                each = _TEXT_BYTES if chunk.physical_type == "BYTE_ARRAY" else _NUMBER_BYTES
                sizes[path] += max(chunk.num_values * each, chunk.total_uncompressed_size)
        return sizes

    def chunks(self, group: int, column: str) -> list[pq.ColumnChunkMetaData]:
        leaves = self._leaves.get(column.casefold(), ())
        return list(map(self.parquet.metadata.row_group(group).column, leaves))

    @cached_property
    def _leaves(self) -> dict[str, list[int]]:
        leaves: dict[str, list[int]] = {}
        for leaf, path in enumerate(self.parquet.reader.column_paths):
            leaves.setdefault(path[0].casefold(), []).append(leaf)
        return leaves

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
        if path[-1] == MAP_KEYS:
            # A map's first leaf is its key, whatever the writer has called it.
            leaves = self.parquet.reader.column_paths
            is_below = (leaf for leaf in leaves if tuple(leaf[: len(path) - 1]) == path[:-1])
            return ".".join(next(is_below, ())) or None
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
    if not path or pa.types.is_null(array.type):
        return array
    if pa.types.is_struct(array.type):
        return _descend(pc.struct_field(array, [0 if path[0] == MAP_KEYS else path[0]]), path[1:])
    offsets = np.append(0, np.cumsum(pc.list_value_length(array).fill_null(0)))
    return pa.ListArray.from_arrays(offsets, _descend(array.flatten(), path))
