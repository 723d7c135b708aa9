"""Announces, names and times the stages of a job."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

from pyspark.sql import SparkSession

from lofar_spark.progress import log
from lofar_spark.ranking.session import name_stage
from lofar_spark.timing import Stopwatch, Timing

_TITLES = {
    "start": "Starting Spark",
    "check": "Checking the input",
    "sample": "Drawing the sample",
    "score": "Scoring features",
    "history": "Updating the history table",
}


class Stages:
    def __init__(self) -> None:
        self.spark: SparkSession | None = None
        self._timings: dict[str, Timing] = {}

    @contextmanager
    def timed(self, stage: str) -> Iterator[None]:
        log.info(_TITLES[stage])
        if self.spark:
            name_stage(self.spark, _TITLES[stage])
        stopwatch = Stopwatch()
        yield
        self._timings[stage] = stopwatch.read()

    def add_executor_cpu(self, stage: str, seconds: float) -> None:
        """Local workers are our own children, and already counted. A cluster's are not."""
        timing = self._timings[stage]
        if timing.cpu_seconds < seconds:
            self._timings[stage] = replace(timing, cpu_seconds=timing.cpu_seconds + seconds)

    def on_top_of(self, earlier: Mapping[str, Timing]) -> dict[str, Timing]:
        return {name: earlier.get(name, Timing()) + now for name, now in self._timings.items()}
