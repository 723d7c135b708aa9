"""Counts each table's IDs in all training rows. Spark sums them, so only frequent IDs are held."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import functions as F

from lofar_spark.preparing.encoding import Vocabulary, occurrences
from lofar_spark.preparing.encoding_task import EncodingTask, column_in
from lofar_spark.preparing.row_scan import RowScan
from lofar_spark.spark.spread import collect, map_groups
from lofar_spark.store.columns import Unit
from lofar_spark.store.pieces import Batch


def write_vocabularies(scan: RowScan, task: EncodingTask, units: Sequence[Unit]) -> None:
    """One scan of the source stores a vocabulary for each of these tables."""

    def count(batches: Iterable[Batch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            rows = np.arange(len(batch.rows), dtype=np.int32)
            for number, unit in enumerate(units):
                for name in unit:
                    ids, counts = occurrences([task.lists(name, column_in(batch))], rows)
                    numbers = np.full(len(ids), number, np.int32)
                    yield pa.record_batch({"unit": numbers, "id": ids, "n": counts})

    def store(group: pd.DataFrame) -> int:
        number, in_order = int(group["unit"].iloc[0]), group.sort_values("id")
        vocabulary = Vocabulary(in_order["id"].to_numpy(), in_order["n"].to_numpy())
        vocabulary.write(task.vocabulary_file(units[number]))
        return number

    names = tuple(name for unit in units for name in unit)
    counts = scan.frame(names, count, "unit int, id long, n long")
    totals = counts.groupBy("unit", "id").agg(F.sum("n").alias("n"))
    stored = collect(map_groups(totals.where(F.col("n") >= task.min_count), "unit", store))
    scan.check_unchanged()
    nothing = np.empty(0, np.int64)
    for number in set(range(len(units))).difference(stored):
        Vocabulary(nothing, nothing).write(task.vocabulary_file(units[number]))
