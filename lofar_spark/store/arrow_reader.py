"""The direct reader: a task opens its Parquet files with PyArrow, each of them once."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np
import pyarrow as pa

from lofar_spark.columns.recipes import Recipe, made_columns, read_together, stored_paths
from lofar_spark.sources.listing import StoredFile
from lofar_spark.sources.parquet_files import DataFile, FieldPath
from lofar_spark.store.parquet_fields import FieldReader
from lofar_spark.store.pieces import Batch, Failure
from lofar_spark.store.tiles import Block, even_parts

FEW_FILES = 32
"""A worker can keep this many open, and so read one column at a time from them."""

# A disk is read in steps that fit the CPU's cache, and an object store in steps worth a request.
_LOCAL_STEP_BYTES, _REMOTE_STEP_BYTES = 4 << 20, 64 << 20
_SMALL_PART_ROWS, _FEW_ROWS, _MAX_JOINED_PARTS = 16_384, 2048, 64
_FILES_TO_MEASURE = 3
_MAP_BYTES = 128 << 20
"""A step of a map gives each of hundreds of keys enough rows to be worth a call from Python."""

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
    recipes: Mapping[str, Recipe]
    row_bytes: Mapping[str, float]
    stored_bytes: Mapping[str, float]

    @classmethod
    def of(cls, files: Mapping[str, DataFile], recipes: Mapping[str, Recipe]) -> "ArrowReader":
        widest: Counter[str] = Counter()
        for run in even_parts(dict.fromkeys(files, 1), _FILES_TO_MEASURE):
            widest |= FieldReader.open(files[run[-1]].stored).row_bytes()
        row_bytes = {
            name: max(sum(widest[path[0]] or 8 for path in recipes[name].paths) / len(names), 4)
            for names in read_together(recipes)
            for name in names
        }
        stored = {path[0]: widest[path[0]] or 8 for path in stored_paths(recipes.values())}
        return cls(files, recipes, row_bytes, stored)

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
            paths = {name: self.recipes[name].paths[0] for name in block}
            totals.update({n: int(reader.values_in_lists(paths[n][0], positions)) for n in block})
        return totals

    def _row_groups(
        self, block: Block, wanted: Wanted, open_file: Callable[[StoredFile], FieldReader]
    ) -> Iterator[_Part]:
        last_name, sizes = None, {name: self.row_bytes[name] for name in block}
        has_keys = any(self.recipes[name].key is not None for name in block)
        open_file = partial(FieldReader.open, is_streamed=True) if has_keys else open_file
        for name, rows in wanted:
            file = self.files[name]
            if name != last_name:
                last_name, reader = name, open_file(file.stored)
            step = _LOCAL_STEP_BYTES if file.stored.location.is_local else _REMOTE_STEP_BYTES
            positions, starts = rows["position"].to_numpy(), reader.group_starts
            bounds = np.searchsorted(positions, starts)
            for group in np.flatnonzero(np.diff(bounds)).tolist():
                first, last = bounds[group : group + 2].tolist()
                length, own = (
                    int(starts[group + 1] - starts[group]),
                    rows.slice(first, last - first),
                )
                if has_keys:
                    yield from self._stream(file, reader, group, block, own)
                    continue
                chosen = None if last - first == length else positions[first:last] - starts[group]
                count = math.ceil(sum(sizes.values()) * length / step)
                for names in even_parts(sizes, count) if count > 1 else [block]:
                    yield from self._read(
                        file, partial(reader.read, group, rows=chosen), names, own
                    )

    def _read(
        self, file: DataFile, read: Callable[..., pa.Table], names: Block, rows: pa.Table
    ) -> Iterator[_Part]:
        """After an error each column is read alone, so that only the faulty ones fail."""
        try:
            yield self._part(file, names, read(self._in_file(file, names)), rows)
        except Exception as error:
            if len(names) == 1:
                yield _Part(rows, pa.table({}), {names[0]: Failure.of(error)})
                return
            for name in names:
                yield from self._read(file, read, (name,), rows)

    def _stream(
        self, file: DataFile, reader: FieldReader, group: int, block: Block, rows: pa.Table
    ) -> Iterator[_Part]:
        """A map of features is too large to decode whole, so it comes some rows at a time."""
        paths, done = self._in_file(file, block), 0
        size = 4 * len(block) + sum(self.stored_bytes[path[0]] for path in paths.values())
        chosen = rows["position"].to_numpy() - reader.group_starts[group]
        steps = reader.stream(group, paths, chosen, math.ceil(_LOCAL_STEP_BYTES / size))
        try:
            for count, table in _gathered(steps, _MAP_BYTES / size):
                yield self._part(file, block, table, rows.slice(done, count))
                done += count
        except Exception as error:
            yield _Part(rows.slice(done), pa.table({}), dict.fromkeys(block, Failure.of(error)))

    def _in_file(self, file: DataFile, names: Block) -> dict[str, FieldPath]:
        paths = stored_paths(self.recipes[name] for name in names)
        return {_spelled(path): path for path in paths if path[0] not in file.partition}

    def _part(self, file: DataFile, names: Block, table: pa.Table, rows: pa.Table) -> _Part:
        present = dict.fromkeys(table.schema.names)
        if all(self.recipes[name].paths == ((name,),) and name in present for name in names):
            return _Part(rows, table, {})

        def stored(path: FieldPath) -> pa.ChunkedArray:
            """A column that the file lacks is the value of its partition folder, or else null."""
            if _spelled(path) in present:
                return table[_spelled(path)]
            return pa.chunked_array([pa.repeat(file.partition.get(path[0]), len(rows))])

        return _Part(rows, pa.table(made_columns({n: self.recipes[n] for n in names}, stored)), {})


def _gathered(steps: Iterable[tuple[int, pa.Table]], rows: float) -> Iterator[tuple[int, pa.Table]]:
    """Joins steps until they have this many rows."""
    held, total = [], 0
    for count, table in steps:
        held.append(table)
        if (total := total + count) >= rows:
            yield total, pa.concat_tables(held)
            held, total = [], 0
    if held:
        yield total, pa.concat_tables(held)


def _spelled(path: FieldPath) -> str:
    return "\0".join(path)


@lru_cache(maxsize=FEW_FILES)
def _kept_open(file: StoredFile) -> FieldReader:
    return FieldReader.open(file, stays_open=True)


def _joined(parts: Iterable[_Part]) -> Iterator[_Part]:
    """Joins the parts of small files, so that Python's cost for each column is paid seldom."""
    held: list[_Part] = []
    for part in parts:
        is_small = len(part.rows) < _SMALL_PART_ROWS and not part.failures
        is_small = is_small and (len(part.rows) < _FEW_ROWS or _size(part) < _LOCAL_STEP_BYTES)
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


def _size(part: _Part) -> int:
    return int(part.columns.get_total_buffer_size())


def _concatenated(parts: Sequence[_Part]) -> _Part:
    if len(parts) == 1:
        return parts[0]
    columns = pa.concat_tables(part.columns for part in parts).combine_chunks()
    return _Part(pa.concat_tables(part.rows for part in parts), columns, {})
