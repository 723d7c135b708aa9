"""The direct reader: a task opens its Parquet files with PyArrow, each of them once."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np
import pyarrow as pa

from lofar_spark.sources.listing import StoredFile
from lofar_spark.sources.parquet_files import DataFile, FieldPath
from lofar_spark.store.parquet_fields import FieldReader
from lofar_spark.store.pieces import Batch, Failure
from lofar_spark.store.tiles import Block, even_parts

FEW_FILES = 32
"""A worker can keep this many open, and so read one column at a time from them."""

# A disk is read in steps that fit the CPU's cache, and an object store in steps worth a request.
_LOCAL_STEP_BYTES, _REMOTE_STEP_BYTES = 4 << 20, 64 << 20
_SMALL_PART_ROWS, _MAX_JOINED_PARTS = 16_384, 64
_FILES_TO_MEASURE = 3

Wanted = Iterable[tuple[str, pa.Table]]
"""Files, each with a table of the rows to read from it, whose `position` column ascends."""


@dataclass(frozen=True)
class _Part:
    """A `Batch` whose columns are still one table, which Arrow can join without Python's help."""

    rows: pa.Table
    columns: pa.Table
    failures: dict[str, Failure]

    def as_batch(self) -> Batch:
        columns = dict(zip(self.columns.schema.names, self.columns.columns, strict=True))
        return Batch(self.rows, columns | self.failures)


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
        return map(_Part.as_batch, _joined(self._row_groups(block, wanted, FieldReader.open)))

    def batches_of_one(self, name: str, wanted: Wanted) -> Iterator[Batch]:
        """For a source of `FEW_FILES`, whose footers a worker then parses only once."""
        for part in self._row_groups((name,), wanted, _kept_open):
            if part.failures:
                _kept_open.cache_clear()
            yield part.as_batch()

    def values_in_lists(self, block: Block, wanted: Wanted) -> Counter[str]:
        totals: Counter[str] = Counter()
        for file, rows in wanted:
            reader, positions = (
                FieldReader.open(self.files[file].stored),
                rows["position"].to_numpy(),
            )
            totals.update(
                {n: int(reader.values_in_lists(self.paths[n][0], positions)) for n in block}
            )
        return totals

    def _row_groups(
        self, block: Block, wanted: Wanted, open_file: Callable[[StoredFile], FieldReader]
    ) -> Iterator[_Part]:
        last_name, sizes = None, {name: self.row_bytes[name] for name in block}
        for name, rows in wanted:
            file = self.files[name]
            if name != last_name:
                last_name, reader = name, open_file(file.stored)
            step = _LOCAL_STEP_BYTES if file.stored.location.is_local else _REMOTE_STEP_BYTES
            positions, starts = rows["position"].to_numpy(), reader.group_starts
            bounds = np.searchsorted(positions, starts)
            for group in np.flatnonzero(np.diff(bounds)).tolist():
                first, last = bounds[group : group + 2].tolist()
                length = int(starts[group + 1] - starts[group])
                chosen = None if last - first == length else positions[first:last] - starts[group]
                count = math.ceil(sum(sizes.values()) * length / step)
                for names in even_parts(sizes, count) if count > 1 else [block]:
                    read = partial(reader.read, group, rows=chosen)
                    yield from self._read(file, read, names, rows.slice(first, last - first))

    def _read(
        self, file: DataFile, read: Callable[..., pa.Table], names: Block, rows: pa.Table
    ) -> Iterator[_Part]:
        """After an error each column is read alone, so that only the faulty ones fail."""
        paths = {name: self.paths[name] for name in names}
        try:
            table = read({n: path for n, path in paths.items() if path[0] not in file.partition})
        except Exception as error:
            if len(names) == 1:
                yield _Part(rows, pa.table({}), {names[0]: Failure.of(error)})
                return
            for name in names:
                yield from self._read(file, read, (name,), rows)
            return
        # A column that the file lacks is the value of its partition folder, or else null.
        for name in sorted(paths.keys() - set(table.schema.names)):
            values = pa.repeat(file.partition.get(paths[name][0]), len(rows))
            table = table.append_column(name, values) if len(table) else pa.table({name: values})
        yield _Part(rows, table, {})


@lru_cache(maxsize=FEW_FILES)
def _kept_open(file: StoredFile) -> FieldReader:
    return FieldReader.open(file, stays_open=True)


def _joined(parts: Iterable[_Part]) -> Iterator[_Part]:
    """Joins the parts of small files, so that Python's cost for each column is paid seldom."""
    held: list[_Part] = []
    for part in parts:
        is_small = len(part.rows) < _SMALL_PART_ROWS and not part.failures
        if held and not (is_small and part.columns.schema.equals(held[0].columns.schema)):
            yield _concatenated(held)
            held = []
        held.append(part)
        size = sum(len(one.rows) for one in held)
        if not is_small or size >= _SMALL_PART_ROWS or len(held) == _MAX_JOINED_PARTS:
            yield _concatenated(held)
            held = []
    if held:
        yield _concatenated(held)


def _concatenated(parts: Sequence[_Part]) -> _Part:
    if len(parts) == 1:
        return parts[0]
    columns = pa.concat_tables(part.columns for part in parts).combine_chunks()
    return _Part(pa.concat_tables(part.rows for part in parts), columns, {})
