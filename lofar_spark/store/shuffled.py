"""The sampled columns for a DataFrame whose executors share no folder with the driver."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from lofar_spark.errors import InputError
from lofar_spark.sources.listing import CHANGED, InputChangedError
from lofar_spark.sources.source import union
from lofar_spark.spark.spread import collect, map_groups
from lofar_spark.store.columns import ColumnStore, R, Task, Unit
from lofar_spark.store.pieces import Batch, Failure
from lofar_spark.store.spark_reader import SparkReader


class ShuffledColumns(ColumnStore):
    """Nothing is kept. Each `map` scans the source, and Spark shuffles the pieces to the tasks."""

    def fill(self, names: Iterable[str]) -> None:
        pass

    def map(self, task: Task[R], units: Sequence[Unit]) -> list[R]:
        if not units:
            return []
        extraction = self.extraction
        unit_of = {name: number for number, unit in enumerate(units) for name in unit}

        def run(pieces: pd.DataFrame) -> tuple[int, R]:
            def read(name: str) -> pa.ChunkedArray:
                own = pieces[pieces["column"] == name].sort_values("sequence")
                return extraction.column_of(name, own["piece"])

            number = int(pieces["unit"].iloc[0])
            return number, task(units[number], read)

        reader = self._spark_reader()
        scans = [self._pieces(reader, block, unit_of) for block in reader.blocks(tuple(unit_of))]
        results = dict(collect(map_groups(union(scans), "unit", run)))
        if len(results) != len(units):
            raise InputChangedError(CHANGED)
        return [results[number] for number in range(len(units))]

    def _pieces(self, reader: SparkReader, block: Unit, unit_of: dict[str, int]) -> DataFrame:
        extraction = self.extraction
        row_columns = {**reader.row_columns, "partition": F.spark_partition_id()}
        query, batches_of = replace(reader, row_columns=row_columns).scan(block)

        def cut(partition: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for index, batch in enumerate(batches_of(partition)):
                placed = Batch(extraction.identified(batch.rows), batch.columns)
                (columns,) = extraction.reduce(block, [placed])
                sequence = batch.rows["partition"][0].as_py() << 32 | index
                for name, pieces in zip(block, columns, strict=True):
                    if isinstance(pieces, Failure):
                        raise InputError(f"feature {name!r} cannot be read: {pieces.message}")
                    row = {"unit": unit_of[name], "column": name, "sequence": sequence}
                    yield pa.RecordBatch.from_pylist([row | {"piece": pieces[0].to_pybytes()}])

        return query.mapInArrow(cut, "unit long, column string, sequence long, piece binary")
