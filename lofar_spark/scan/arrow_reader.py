"""The direct reader: a task opens its Parquet files with PyArrow, each of them once."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby, product

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from lofar_spark.columns.recipes import Recipe, stored_paths
from lofar_spark.metrics import Ints
from lofar_spark.runs.arrays import Arrays
from lofar_spark.runs.record import Record
from lofar_spark.scan.batches import ROW, Batch, Block, Choose, Failure, Work, joined, taken
from lofar_spark.scan.parquet_fields import FieldReader, spelled
from lofar_spark.scan.tiles import BATCH_BYTES, even_parts
from lofar_spark.sources.listing import StoredFile
from lofar_spark.sources.parquet_files import DataFile, FieldPath
from lofar_spark.spark.spread import task_count

FEW_FILES = 32
"""A worker can keep this many open, and so read one column at a time from them."""

# A disk is read in steps that fit the CPU's cache, and an object store in steps worth a request.
_LOCAL_STEP_BYTES, _REMOTE_STEP_BYTES = 4 << 20, 64 << 20
_MAP_BYTES, _MANY_KEYS = 128 << 20, 32
"""A step of a map gives each of hundreds of keys enough rows to be worth a call from Python."""
_SMALL_PART_ROWS, _MAX_JOINED_PARTS = 16_384, 128
_ROWS_IN_A_RUN, _ROWS_AT_ONCE = 16_000_000, 8_000_000


class Span(Record):
    """Some of a file's rows, from the position `start` on."""

    file: str
    start: int
    rows: int


@dataclass(frozen=True)
class _Part:
    """Stored columns that are still one table, or a `Failure`. Arrow can join tables quickly."""

    names: Block
    keys: Arrays
    table: pa.Table


@dataclass(frozen=True)
class ArrowReader:
    """`keys` gives the keys of a span's rows, whose `ROW` is their position in its file.

    With `by_column`, it is quicker to read a whole column where it is needed than to send it.
    """

    files: Mapping[str, DataFile]
    spans: Sequence[Span]
    keys: Callable[[Span], Arrays]
    choose: Choose
    recipes: Mapping[str, Recipe]
    by_column: bool = False
    width: int = 10_000

    def runs(self, tasks: int) -> int:
        """Each run pays for its analyzers' start, and each block for opening every file again."""
        rows = sum(span.rows for span in self.spans)
        is_local = all(file.stored.location.is_local for file in self.files.values())
        by_files = len(self.files) // FEW_FILES if is_local else len(self.files)
        wanted = max(rows // _ROWS_IN_A_RUN, min(tasks, by_files), 1)
        return min(wanted, max(len(self.spans), 1))

    def batch_rows(self, blocks: Iterable[Block]) -> int:
        return 10_000

    def scan(
        self, spark: SparkSession, works: Sequence[Work], runs: int | None, schema: str
    ) -> DataFrame:
        tasks = task_count(spark)
        runs = max(runs or self.runs(tasks), 1 if runs and len(works) > 1 else tasks // len(works))
        spans = even_parts({span: span.rows for span in self.spans}, runs) or [()]
        tiles = list(product(works, spans))

        def run(partition: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for number in (n for batch in partition for n in batch.column(0).to_pylist()):
                work, own = tiles[number]
                yield from work.run(self.batches(work.together, own))

        return spark.range(0, len(tiles), 1, len(tiles)).mapInArrow(run, schema)

    def batches(self, together: Sequence[Block], spans: Iterable[Span]) -> Iterator[Batch]:
        """Every column for all the chosen rows. Each of `together` comes in one batch."""
        if not any(together):
            chosen = ((span.file, self.choose(self.keys(span))) for span in spans)
            yield from (Batch(keys, {}, file) for file, keys in chosen if len(keys[ROW]))
            return
        for part in _joined(self._parts([names for names in together if names], spans)):
            if isinstance(table := part.table, Failure):
                _kept_open.cache_clear()
                yield Batch(part.keys, dict.fromkeys(part.names, table))
                continue
            stored = dict(zip(table.schema.names, table.columns, strict=True))
            recipes = {name: self.recipes[name] for name in part.names}
            yield Batch.made(part.keys, recipes, lambda path, own=stored: own[spelled(path)])  # type: ignore[misc]

    def _parts(self, together: Sequence[Block], spans: Iterable[Span]) -> Iterator[_Part]:
        paths = {names: stored_paths(map(self.recipes.__getitem__, names)) for names in together}
        for (name, _), own in groupby(spans, lambda span: (span.file, span.start // _ROWS_AT_ONCE)):
            keys, file = joined([self.choose(self.keys(span)) for span in own]), self.files[name]
            if not len(keys[ROW]):
                continue
            if (keys[ROW][1:] < keys[ROW][:-1]).any():
                keys = taken(keys, keys[ROW].argsort())
            reader = _kept_open(file.stored) if self.by_column else FieldReader.open(file.stored)
            bounds = np.searchsorted(keys[ROW], reader.group_starts)
            for group in np.flatnonzero(np.diff(bounds)).tolist():
                rows = taken(keys, slice(*bounds[group : group + 2]))
                yield from _RowGroup(file, reader, group, rows).parts(paths)


@dataclass(frozen=True)
class _RowGroup:
    file: DataFile
    reader: FieldReader
    number: int
    keys: Arrays

    def parts(self, paths: Mapping[Block, Sequence[FieldPath]]) -> Iterator[_Part]:
        """Small columns are read together, and a large one some rows at a time."""
        step = _LOCAL_STEP_BYTES if self.file.stored.location.is_local else _REMOTE_STEP_BYTES
        if self.reader.parquet.metadata.row_group(self.number).total_byte_size < step:
            yield from self._read(paths, 1)
            return
        decoded = self.reader.decoded_bytes(self.number, [p for own in paths.values() for p in own])
        sizes = {names: sum(decoded[path] for path in own) for names, own in paths.items()}
        for part in even_parts(sizes, math.ceil(sum(sizes.values()) / step)):
            limit = _MAP_BYTES if max(map(len, part)) > _MANY_KEYS else max(step, BATCH_BYTES)
            if sum(sizes[names] for names in part) <= limit:
                yield from self._read({names: paths[names] for names in part}, 1)
                continue
            for names in part:
                yield from self._read({names: paths[names]}, math.ceil(sizes[names] / limit))

    def _read(self, paths: Mapping[Block, Sequence[FieldPath]], steps: int) -> Iterator[_Part]:
        """After an error each column is read alone, so that only the faulty ones fail."""
        names = tuple(name for own in paths for name in own)
        wanted, done = [path for own in paths.values() for path in own], 0
        rows: Ints = self.keys[ROW] - self.reader.group_starts[self.number]
        try:
            for table in self.reader.read(self.number, wanted, rows, steps, self.file.partition):
                yield _Part(names, taken(self.keys, slice(done, done + len(table))), table)
                done += len(table)
        except Exception as error:
            if len(paths) == 1:
                yield _Part(names, self.keys, Failure.of(error))
            for own in paths if len(paths) > 1 else ():
                yield from self._read({own: paths[own]}, 1)


@lru_cache(maxsize=FEW_FILES)
def _kept_open(file: StoredFile) -> FieldReader:
    return FieldReader.open(file, stays_open=True)


def _joined(parts: Iterable[_Part]) -> Iterator[_Part]:
    """Joins parts that have few rows, so that Python's cost for each column is paid seldom."""
    held: dict[Block, list[_Part]] = {}
    size = 0
    for part in parts:
        if isinstance(part.table, Failure):
            yield part
            continue
        own = held.setdefault(part.names, [])
        if own and not part.table.schema.equals(own[0].table.schema):
            yield _concatenated(own)
        own.append(part)
        size += part.table.get_total_buffer_size()
        if sum(len(x.keys[ROW]) for x in own) >= _SMALL_PART_ROWS or len(own) == _MAX_JOINED_PARTS:
            size -= sum(x.table.get_total_buffer_size() for x in own)
            yield _concatenated(own)
        if size >= 2 * BATCH_BYTES:
            yield from map(_concatenated, filter(None, held.values()))
            size = 0
    yield from map(_concatenated, filter(None, held.values()))


def _concatenated(parts: list[_Part]) -> _Part:
    """It empties the list."""
    whole = parts[0]
    if len(parts) > 1:
        table = pa.concat_tables(part.table for part in parts).combine_chunks()
        whole = _Part(whole.names, joined([part.keys for part in parts]), table)
    parts.clear()
    return whole
