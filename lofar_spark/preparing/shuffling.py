"""Shuffles encoded rows into shards, by Spark's external sort.

A row's hash gives its shard and its place there. So columns that are written by different scans
line up, whatever the reader and the partitions, and each shard is a fair draw from the source.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise

import numpy as np
import pyarrow as pa

from lofar_spark.metrics import Outcomes
from lofar_spark.preparing.encoding import ROW_LISTS, WEIGHT_LISTS
from lofar_spark.preparing.row_choice import ORDER, WEIGHT, label_field, trials_field
from lofar_spark.preparing.row_scan import RowScan
from lofar_spark.runs.column_files import write_column
from lofar_spark.runs.folder import RunFolder
from lofar_spark.runs.mixed_rows import Layout, Totals
from lofar_spark.runs.sample import UNLABELLED
from lofar_spark.spark.spread import collect, map_partitions, task_count
from lofar_spark.store.pieces import Batch
from lofar_spark.store.tiles import Block

_SPARK_TYPES = {
    ROW_LISTS: "array<int>",
    WEIGHT_LISTS: "array<float>",
    pa.float32(): "float",
    pa.float64(): "double",
    pa.int8(): "tinyint",
}
# A task holds one file of each of its columns, and about two working copies of them.
_FILES_BYTES = 64 << 20
_ROWS_TO_SPARK = 16_384
_MAX_PARTITIONS = 10_000
_DIGESTS = 2**63

Encode = Callable[[Iterable[Batch]], Iterable[tuple[pa.Table, Sequence[pa.Array]]]]
"""Yields each batch's `rows`, and its values for each output column."""


@dataclass(frozen=True)
class Output:
    """A column to write: its `field` while it is shuffled, and the `key` of its folder."""

    field: str
    key: str
    kind: pa.DataType


@dataclass(frozen=True)
class Written:
    """`labels` has totals, by the label's index, only if the labels were among the columns."""

    layout: Layout
    rows: int
    labels: Mapping[int, Totals]


def write_shuffled(
    scan: RowScan,
    block: Block,
    encode: Encode,
    outputs: Sequence[Output],
    shards: int,
    total_bytes: float,
) -> Written:
    """Reads the `block`, and writes the `outputs`, which take about `total_bytes`."""
    run, tasks = scan.background.run, task_count(scan.background.store.spark)
    files = max(math.ceil(total_bytes / _FILES_BYTES), tasks)
    layout = Layout(shards=shards, shards_per_file=max(shards // files, 1))
    fields, labels = [output.field for output in outputs], len(scan.choice.labels)

    def addressed(batches: Iterable[Batch]) -> Iterator[pa.RecordBatch]:
        for rows, columns in encode(batches):
            order = rows[ORDER].to_numpy()
            file = order % shards // layout.shards_per_file
            table = pa.table([file, order, *columns], ["file", ORDER, *fields])
            yield from table.to_batches(_ROWS_TO_SPARK)

    def store(partition: Iterable[pa.RecordBatch]) -> Iterator[tuple[int, int, int, list[Totals]]]:
        for number, pieces in groupby(_cut_by_file(partition), key=lambda piece: piece[0]):
            table = pa.Table.from_batches([batch for _, batch in pieces]).combine_chunks()
            _write_file(run, layout, number, outputs, table)
            totals = [_totals(table, index) for index in range(labels)] if WEIGHT in fields else []
            yield number, len(table), int(table[ORDER].to_numpy().sum()), totals

    types = (f"{output.field} {_SPARK_TYPES[output.kind]}" for output in outputs)
    rows = scan.frame(block, addressed, f"file long, `{ORDER}` long, {', '.join(types)}")
    partitions = min(max(layout.files, tasks), _MAX_PARTITIONS)
    by_file = rows.repartition(partitions, "file").sortWithinPartitions("file")
    found = sorted(collect(map_partitions(by_file, store)), key=lambda result: result[0])
    scan.check_unchanged()

    for number in set(range(layout.files)).difference(result[0] for result in found):
        for output in outputs:
            empty = [pa.array([], output.kind)] * len(layout.shards_in(number))
            write_column(layout.file(run, output.key, number), output.kind, empty)
    by_label = zip(*(result[3] for result in found), strict=True)
    return Written(
        layout=layout.model_copy(update={"digest": sum(result[2] for result in found) % _DIGESTS}),
        rows=sum(result[1] for result in found),
        labels={index: sum(totals, Totals()) for index, totals in enumerate(by_label)},
    )


def _cut_by_file(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[int, pa.RecordBatch]]:
    for batch in filter(len, batches):
        files = batch["file"].to_numpy()
        for start, stop in pairwise([0, *(np.flatnonzero(np.diff(files)) + 1), len(files)]):
            yield int(files[start]), batch.slice(start, stop - start)


def _write_file(
    run: RunFolder, layout: Layout, number: int, outputs: Sequence[Output], table: pa.Table
) -> None:
    order = table[ORDER].to_numpy()
    shards = order % layout.shards
    in_order = np.lexsort((order, shards))
    by_shard = np.split(in_order, np.searchsorted(shards[in_order], layout.shards_in(number)[1:]))
    for output in outputs:
        values = table[output.field].chunk(0).cast(output.kind)
        write_column(layout.file(run, output.key, number), output.kind, map(values.take, by_shard))


def _totals(table: pa.Table, label: int) -> Totals:
    """Weights are summed in sorted order, so that the sum does not depend on how rows arrived."""
    labels, weights = table[label_field(label)].to_numpy(), table[WEIGHT].to_numpy()
    if trials_field(label) in table.column_names:
        weights = weights * table[trials_field(label)].to_numpy()
    rows = np.flatnonzero(labels != UNLABELLED)
    rows = rows[np.lexsort((labels[rows], weights[rows]))]
    return Totals.of(Outcomes.of(labels[rows], weights[rows]))
