"""The reader for what only Spark can read: a run of rows is a partition of its scan."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise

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
        scans = []
        for work in works:
            recipes = {name: self.recipes[name] for name in work.block}
            stored = map(self.stored, stored_paths(recipes.values()))
            columns = {**self.keys, **{str(place): own for place, own in enumerate(stored)}}
            query = self.frame.select([column.alias(name) for name, column in columns.items()])
            run = partial(_run, work, list(self.keys), self.choose, recipes)
            scans.append((query.coalesce(runs) if runs else query).mapInArrow(run, schema))
        return union(scans)


def _run(
    work: Work,
    keys: list[str],
    choose: Choose,
    recipes: Mapping[str, Recipe],
    partition: Iterable[pa.RecordBatch],
) -> Iterator[pa.RecordBatch]:
    paths = stored_paths(recipes.values())

    def batches() -> Iterator[Batch]:
        for file, table in (own for batch in filter(len, partition) for own in _by_file(batch)):
            arrays = {name: table[name].to_numpy() for name in keys if name != FILE}
            chosen = choose(arrays | {ROW: np.arange(len(table))})
            if len(rows := chosen[ROW]):
                columns = table.columns[len(keys) :]
                columns = [own if len(rows) == len(own) else own.take(rows) for own in columns]
                stored = dict(zip(paths, columns, strict=True))
                yield Batch(chosen, Batch.made(chosen, recipes, stored.__getitem__).columns, file)

    return work.run(batches())


def _by_file(batch: pa.RecordBatch) -> Iterator[tuple[str | None, pa.Table]]:
    table = pa.Table.from_batches([batch])
    if FILE not in table.column_names:
        yield None, table
        return
    files = pc.run_end_encode(batch[FILE])
    bounds = pairwise([0, *files.run_ends.to_pylist()])
    for file, (start, stop) in zip(files.values.to_pylist(), bounds, strict=True):
        yield file, table.slice(start, stop - start)
