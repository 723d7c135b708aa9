"""The reader for what only Spark can read: a run of rows is a partition of its scan."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import Column, DataFrame, SparkSession

from lofar_spark.columns.recipes import Recipe, stored_paths
from lofar_spark.scan.batches import ROW, Batch, Block, Choose, Work
from lofar_spark.scan.tiles import BATCH_BYTES
from lofar_spark.sources.parquet_files import FieldPath
from lofar_spark.sources.source import FILE, union

SCAN_WIDTH = 24
"""Spark walks a scan row by row, and over many columns each step misses the CPU's cache."""
_MAX_BATCH_ROWS, _VALUE_BYTES = 200_000, 8


@dataclass(frozen=True)
class SparkReader:
    """Reads the columns that `stored` gives for each path, beside the `keys` of their rows.

    `lengths` are the mean lengths of lists. If a key is `FILE`, each batch is of one file.
    """

    frame: DataFrame
    keys: Mapping[str, Column]
    choose: Choose
    recipes: Mapping[str, Recipe]
    stored: Callable[[FieldPath], Column]
    lengths: Mapping[FieldPath, float] = field(default_factory=dict)

    @property
    def width(self) -> int | None:
        return SCAN_WIDTH if FILE in self.frame.columns else None

    def runs(self, tasks: int) -> int:
        return tasks

    def batch_rows(self, blocks: Iterable[Block]) -> int:
        paths = stored_paths(self.recipes[name] for block in blocks for name in block)
        lengths = sorted((self.lengths.get(path, 0) + 1 for path in paths), reverse=True)
        size = _VALUE_BYTES * (len(self.keys) + sum(lengths[: self.width]))
        return int(min(BATCH_BYTES / size + 1, _MAX_BATCH_ROWS))

    def scan(
        self, spark: SparkSession, works: Sequence[Work], runs: int | None, schema: str
    ) -> DataFrame:
        return union([self._scan(work, runs, schema) for work in works])

    def _scan(self, work: Work, runs: int | None, schema: str) -> DataFrame:
        recipes = {name: self.recipes[name] for names in work.together for name in names}
        # Tasks cannot be sent the reader itself, since it holds a DataFrame.
        keys, choose, paths = list(self.keys), self.choose, stored_paths(recipes.values())

        def batches(partition: Iterable[pa.RecordBatch]) -> Iterator[Batch]:
            for file, table in chain.from_iterable(map(_by_file, filter(len, partition))):
                arrays = {name: table[name].to_numpy() for name in keys if name != FILE}
                chosen = choose(arrays | {ROW: np.arange(len(table))})
                if len(rows := chosen[ROW]):
                    columns = table.columns[len(keys) :]
                    columns = [own if len(rows) == len(own) else own.take(rows) for own in columns]
                    stored = dict(zip(paths, columns, strict=True))
                    yield replace(Batch.made(chosen, recipes, stored.__getitem__), file=file)

        named = {**self.keys, **{str(place): self.stored(own) for place, own in enumerate(paths)}}
        query = self.frame.select([column.alias(name) for name, column in named.items()])
        query = query.coalesce(runs) if runs else query
        return query.mapInArrow(lambda partition: work.run(batches(partition)), schema)


def _by_file(batch: pa.RecordBatch) -> Iterator[tuple[str | None, pa.Table]]:
    table = pa.Table.from_batches([batch])
    if FILE not in table.column_names:
        yield None, table
        return
    files = pc.run_end_encode(batch[FILE])
    bounds = pairwise([0, *files.run_ends.to_pylist()])
    for file, (start, stop) in zip(files.values.to_pylist(), bounds, strict=True):
        yield file, table.slice(start, stop - start)
