"""Runs Python functions on executors, and brings their small results back."""

import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

R = TypeVar("R")
U = TypeVar("U")

_USUAL_SHUFFLE_PARTITIONS = 200


def task_count(spark: SparkSession) -> int:
    """How many tasks keep the executors busy. Users set it as they do for any shuffle."""
    count = str(spark.conf.get("spark.sql.shuffle.partitions"))
    return max(int(count), 1) if count.isdecimal() else _USUAL_SHUFFLE_PARTITIONS


def spread(spark: SparkSession, work: Callable[[U], R], units: Sequence[U]) -> list[R]:
    """Runs work that fetches its own data on each unit, in parallel. Results come back in order."""
    if not units:
        return []

    def run(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[int, R]]:
        for batch in batches:
            for number in batch.column(0).to_pylist():
                yield number, work(units[number])

    numbers = spark.range(0, len(units), 1, min(len(units), task_count(spark)))
    results = dict(collect(map_partitions(numbers, run)))
    return [results[number] for number in range(len(units))]


def map_partitions(
    frame: DataFrame, work: Callable[[Iterable[pa.RecordBatch]], Iterable[object]]
) -> DataFrame:
    """Gives `work` each partition's rows. What it yields can be had with `collect`."""

    def pickled(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for result in work(batches):
            yield pa.record_batch({"result": [pickle.dumps(result)]})

    return frame.mapInArrow(pickled, "result binary")


def map_groups(frame: DataFrame, key: str, work: Callable[[pd.DataFrame], object]) -> DataFrame:
    """Shuffles the rows by `key`, and gives `work` each group."""

    def pickled(group: pd.DataFrame) -> pd.DataFrame:
        return pd.DataFrame({"result": [pickle.dumps(work(group))]})

    # Without a set number, Spark would merge the small partitions and work in series.
    shuffled = frame.repartition(task_count(frame.sparkSession), key)
    return shuffled.groupBy(key).applyInPandas(pickled, "result binary")


def collect(results: DataFrame) -> list[Any]:
    return [pickle.loads(row["result"]) for row in results.collect()]
