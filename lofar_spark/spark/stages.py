"""Announces, names and times the stages of a job."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

from pyspark.sql import SparkSession

from lofar_spark.progress import log
from lofar_spark.runs.searches import INCREMENTAL, JOINT
from lofar_spark.spark.session import name_stage
from lofar_spark.timing import Stopwatch, Timing

_TITLES = {
    "start": "Starting Spark",
    "check": "Checking the input",
    "sample": "Drawing the sample",
    "score": "Scoring features",
    "code": "Coding features for the joint search",
    JOINT: "Searching for the joint ranking",
    INCREMENTAL: "Searching for what adds to the base score",
    "history": "Updating the history table",
}
_SEARCH_STAGES = frozenset({"code", JOINT, INCREMENTAL})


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

    def after(self, earlier: Mapping[str, Timing], has_scored: bool) -> dict[str, Timing]:
        """What the results took. Scores may be made a few at a time, but a search is made anew."""
        timings = dict(earlier)
        for name, now in self._timings.items():
            if name in _SEARCH_STAGES:
                timings[name] = now
            elif has_scored or not earlier:
                timings[name] = earlier.get(name, Timing()) + now
        return timings


def time_of(method: str, timings: Mapping[str, Timing]) -> Timing:
    """The stages that this method's ranking needs."""
    own = {"code", method} if method in _SEARCH_STAGES else set()
    return sum((t for name, t in timings.items() if name not in _SEARCH_STAGES - own), Timing())
