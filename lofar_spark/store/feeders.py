"""Feeders hand a function a feature's Arrow column, in the sample's order, on an executor."""

import pickle
from collections.abc import Callable, Mapping, Sequence, Sized
from dataclasses import dataclass
from functools import partial
from typing import Protocol, TypeVar

import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from lofar_spark.columns.fields import Fields
from lofar_spark.runs.sample import SampleRef
from lofar_spark.sampling.keys import RowKeys
from lofar_spark.sampling.row_groups import narrowed
from lofar_spark.sources.parquet_files import DataFile, read_column
from lofar_spark.sources.source import union
from lofar_spark.store.blocks import BLOCK_COLUMNS, pack_blocks, unpack_column

R = TypeVar("R")
U = TypeVar("U")

Unit = tuple[str, ...]
"""The columns that one call of a task needs."""
Read = Callable[[str], pa.ChunkedArray]
Task = Callable[[Unit, Read], R]

_USUAL_SHUFFLE_PARTITIONS = 200
# Spark walks a scan row by row, and over many columns each step misses the CPU's cache. So files
# are scanned a few columns at a time. Any other source may be costly to compute, and is read once.
SCAN_WIDTH = 24
MAX_SCANS = 64


class Feeder(Protocol):
    def map(self, task: Task[R], units: Sequence[Unit]) -> list[R]:
        """Runs the task on each unit, in parallel. Its small results come back in order."""


@dataclass(frozen=True)
class DirectFeeder:
    """A group holds only a unit's number, and the worker reads the Parquet files itself."""

    spark: SparkSession
    files: Mapping[str, DataFile]
    fields: Fields
    sample: SampleRef

    def map(self, task: Task[R], units: Sequence[Unit]) -> list[R]:
        files, sample = self.files, self.sample
        paths = {name: self.fields[name].path for unit in units for name in unit}

        def run(unit: Unit) -> R:
            return task(unit, lambda name: read_column(files, sample.load(), paths[name]))

        return spread(self.spark, run, units)


@dataclass(frozen=True)
class SparkFeeder:
    """Spark scans the rows, and each partition sends a binary block for each column."""

    keys: RowKeys
    fields: Fields
    sample: SampleRef

    def map(self, task: Task[R], units: Sequence[Unit]) -> list[R]:
        if not units:
            return []
        sample = self.sample
        slots = [(number, name) for number, unit in enumerate(units) for name in unit]
        slot_of = {slot: index for index, slot in enumerate(slots)}

        def run(blocks: pd.DataFrame) -> R:
            number = blocks["unit"].iloc[0]

            def read(name: str) -> pa.ChunkedArray:
                return unpack_column(blocks[blocks["slot"] == slot_of[number, name]], sample.load())

            return task(units[number], read)

        facts = sample.load().facts
        source = narrowed(self.keys.source, facts.row_groups)
        sampled = source.frame.where(self.keys.within(facts.cutoffs))
        width = max(SCAN_WIDTH, -(-len(slots) // MAX_SCANS)) if source.is_located else len(slots)
        scans = [
            self._blocks(sampled, dict(enumerate(slots[first : first + width], first)))
            for first in range(0, len(slots), width)
        ]
        # Without a set number, Spark would merge the small partitions and score in series.
        blocks = union(scans).repartition(_task_count(sampled.sparkSession, units), "unit")
        return _apply_by_unit(blocks, run)

    def _blocks(self, sampled: DataFrame, slots: Mapping[int, tuple[int, str]]) -> DataFrame:
        rows = sampled.select(
            self.keys.fingerprint().alias("fingerprint"),
            F.spark_partition_id().alias("partition"),
            *(self.fields[name].column.alias(str(slot)) for slot, (_, name) in slots.items()),
        )
        unit_of_slot = {slot: unit for slot, (unit, _) in slots.items()}
        return rows.mapInArrow(partial(pack_blocks, self.sample, unit_of_slot), BLOCK_COLUMNS)


def spread(spark: SparkSession, work: Callable[[U], R], units: Sequence[U]) -> list[R]:
    """Runs work that fetches its own data on each unit, in parallel. Results come back in order."""
    if not units:
        return []
    # A range is already partitioned by its values, so grouping by them shuffles nothing.
    numbers = spark.range(0, len(units), 1, _task_count(spark, units)).toDF("unit")
    return _apply_by_unit(numbers, lambda group: work(units[group["unit"].iloc[0]]))


def _task_count(spark: SparkSession, units: Sized) -> int:
    setting = str(spark.conf.get("spark.sql.shuffle.partitions"))
    partitions = int(setting) if setting.isdecimal() else _USUAL_SHUFFLE_PARTITIONS
    return max(min(len(units), partitions), 1)


def _apply_by_unit(frame: DataFrame, run: Callable[[pd.DataFrame], R]) -> list[R]:
    def pickled(group: pd.DataFrame) -> pd.DataFrame:
        return pd.DataFrame({"unit": group["unit"].iloc[:1], "result": pickle.dumps(run(group))})

    results = frame.groupBy("unit").applyInPandas(pickled, "unit long, result binary").collect()
    return [pickle.loads(row["result"]) for row in sorted(results, key=lambda row: row["unit"])]
