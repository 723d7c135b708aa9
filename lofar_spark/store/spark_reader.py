"""The reader for what only Spark can read: a tile is a partition of a block's scan."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain

import pyarrow as pa
from pyspark.sql import Column, DataFrame

from lofar_spark.columns.fields import Fields
from lofar_spark.columns.recipes import Recipe, made_columns, read_together, stored_paths
from lofar_spark.errors import InputError
from lofar_spark.sources.parquet_files import FieldPath
from lofar_spark.store.pieces import Batch, Failure
from lofar_spark.store.tiles import Block, even_parts

# Spark walks a scan row by row, and over many columns each step misses the CPU's cache. So files
# are scanned a few columns at a time. Any other source may be costly to compute, and is read once.
SCAN_WIDTH = 24
_MAX_SCANS = 64
_BATCH_BYTES = 32 << 20


@dataclass(frozen=True)
class SparkReader:
    """Reads columns of `frame`, beside the `row_columns` that say which rows they are."""

    frame: DataFrame
    fields: Fields
    row_columns: Mapping[str, Column]
    is_in_files: bool

    def blocks(self, names: Block) -> list[Block]:
        """The keys of one map count as one column, and stay together."""
        groups = read_together({name: self.fields[name].recipe for name in names})
        count = min(-(-len(groups) // SCAN_WIDTH), _MAX_SCANS) if self.is_in_files else 1
        return [tuple(chain(*part)) for part in even_parts(dict.fromkeys(groups, 1), count)]

    def scan(
        self, block: Block
    ) -> tuple[DataFrame, Callable[[Iterable[pa.RecordBatch]], Iterator[Batch]]]:
        """The query, and the function that makes batches of one of its partitions on a worker."""
        keys, recipes = list(self.row_columns), {name: self.fields[name].recipe for name in block}
        paths = stored_paths(recipes.values())
        query = self.frame.select(
            *(column.alias(name) for name, column in self.row_columns.items()),
            *(self.fields.stored[path].column.alias(str(i)) for i, path in enumerate(paths)),
        )

        def batches(partition: Iterable[pa.RecordBatch]) -> Iterator[Batch]:
            for table in buffered(partition):
                stored = dict(zip(paths, table.columns[len(keys) :], strict=True))
                yield Batch(table.select(keys), _made(recipes, stored))

        return query, batches


def _made(
    recipes: Mapping[str, Recipe], stored: Mapping[FieldPath, pa.ChunkedArray]
) -> dict[str, "pa.ChunkedArray | Failure"]:
    columns: dict[str, pa.ChunkedArray | Failure] = {}
    for names in read_together(recipes):
        try:
            columns |= made_columns({name: recipes[name] for name in names}, stored.__getitem__)
        except InputError as error:
            columns |= dict.fromkeys(names, Failure.of(error))
    return columns


def buffered(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Joins Spark's small batches, so that Python's cost for each is paid seldom."""
    held, size = [], 0
    for batch in filter(len, batches):
        held.append(batch)
        size += batch.get_total_buffer_size()
        if size >= _BATCH_BYTES:
            yield pa.Table.from_batches(held)
            held, size = [], 0
    if held:
        yield pa.Table.from_batches(held)
