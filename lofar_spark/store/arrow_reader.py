"""The direct reader: a task opens its Parquet files with PyArrow, each of them once."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pyarrow as pa

from lofar_spark.sources.listing import InputChangedError, StoredFile
from lofar_spark.sources.parquet_files import DataFile, FieldPath
from lofar_spark.store.parquet_fields import FieldReader
from lofar_spark.store.pieces import Batch, Failure
from lofar_spark.store.tiles import Block, even_parts

FEW_FILES = 32
"""A worker can keep this many open, and so read one column at a time from them."""

_DECODED_BYTES = 32 << 20
_SMALL_BATCH_ROWS = 16_384
_FILES_TO_MEASURE = 3

Wanted = Iterable[tuple[str, pa.Table]]
"""Files, each with a table of the rows to read from it, whose `position` column ascends."""


@dataclass(frozen=True)
class ArrowReader:
    """`row_bytes` estimates what one row of each column takes once it is decoded."""

    files: Mapping[str, DataFile]
    paths: Mapping[str, FieldPath]
    row_bytes: Mapping[str, float]

    @classmethod
    def of(cls, files: Mapping[str, DataFile], paths: Mapping[str, FieldPath]) -> "ArrowReader":
        widest: Counter[str] = Counter()
        for run in even_parts(dict.fromkeys(files, 1), _FILES_TO_MEASURE):
            widest |= FieldReader.open(files[run[-1]].stored).row_bytes()
        return cls(files, paths, {name: widest[path[0]] or 8 for name, path in paths.items()})

    def batches(self, block: Block, wanted: Wanted) -> Iterator[Batch]:
        """Every column of the block for all the wanted rows, in their order."""
        return _joined(self._row_groups(block, wanted, FieldReader.open))

    def batches_of_one(self, name: str, wanted: Wanted) -> Iterator[Batch]:
        """For a source of `FEW_FILES`, whose footers a worker then parses only once."""
        for batch in self._row_groups((name,), wanted, _kept_open):
            if isinstance(batch.columns[name], Failure):
                _kept_open.cache_clear()
            yield batch

    def _row_groups(
        self, block: Block, wanted: Wanted, open_file: Callable[[StoredFile], FieldReader]
    ) -> Iterator[Batch]:
        last_name, sizes = None, {name: self.row_bytes[name] for name in block}
        for name, rows in wanted:
            file = self.files[name]
            if name != last_name:
                last_name, reader = name, open_file(file.stored)
            positions, starts = rows["position"].to_numpy(), reader.group_starts
            bounds = np.searchsorted(positions, starts)
            for group in np.flatnonzero(np.diff(bounds)).tolist():
                first, last = bounds[group : group + 2].tolist()
                length = int(starts[group + 1] - starts[group])
                chosen = None if last - first == length else positions[first:last] - starts[group]
                count = math.ceil(sum(sizes.values()) * length / _DECODED_BYTES)
                for names in even_parts(sizes, count) if count > 1 else [block]:
                    columns = self._read(file, reader, group, names, chosen, last - first)
                    yield Batch(rows.slice(first, last - first), columns)

    def _read(
        self,
        file: DataFile,
        reader: FieldReader,
        group: int,
        names: Sequence[str],
        chosen: np.ndarray | None,
        length: int,
    ) -> dict[str, "pa.ChunkedArray | Failure"]:
        try:
            paths = [self.paths[name] for name in names]
            stored = reader.read(group, [p for p in paths if p[0] not in file.partition], chosen)
        except InputChangedError:
            raise
        except Exception as error:
            if len(names) == 1:
                return {names[0]: Failure.of(error)}
            alone = (self._read(file, reader, group, [name], chosen, length) for name in names)
            return {name: column for one in alone for name, column in one.items()}
        # A column that the file lacks is the value of its partition folder, or else null.
        return {
            name: stored[path]
            if path in stored
            else pa.chunked_array([pa.repeat(file.partition.get(path[0]), length)])
            for name, path in zip(names, paths, strict=True)
        }


@lru_cache(maxsize=FEW_FILES)
def _kept_open(file: StoredFile) -> FieldReader:
    return FieldReader.open(file, stays_open=True)


def _joined(batches: Iterable[Batch]) -> Iterator[Batch]:
    """Joins the batches of small files, so that Python's cost for each column is paid seldom."""
    held: list[Batch] = []
    held_rows, held_kinds = 0, None
    for batch in batches:
        kinds = [(name, getattr(column, "type", None)) for name, column in batch.columns.items()]
        if held and (kinds != held_kinds or len(batch.rows) >= _SMALL_BATCH_ROWS):
            yield _concatenated(held)
            held, held_rows = [], 0
        held.append(batch)
        held_rows, held_kinds = held_rows + len(batch.rows), kinds
        if held_rows >= _SMALL_BATCH_ROWS or len(held) == FEW_FILES:
            yield _concatenated(held)
            held, held_rows = [], 0
    if held:
        yield _concatenated(held)


def _concatenated(batches: Sequence[Batch]) -> Batch:
    if len(batches) == 1:
        return batches[0]
    columns = {
        name: first
        if isinstance(first, Failure)
        else pa.chunked_array(
            [pa.concat_arrays([chunk for batch in batches for chunk in _chunks(batch, name)])]
        )
        for name, first in batches[0].columns.items()
    }
    return Batch(pa.concat_tables(batch.rows for batch in batches), columns)


def _chunks(batch: Batch, name: str) -> list[pa.Array]:
    column = batch.columns[name]
    assert not isinstance(column, Failure)
    return list(column.chunks)
