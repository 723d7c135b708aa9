"""Announces, names and times the stages of a job."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from pyspark.sql import SparkSession

from lofar_spark.progress import log, watched
from lofar_spark.runs.searches import INCREMENTAL, JOINT
from lofar_spark.spark.session import name_stage
from lofar_spark.timing import Stopwatch, Timing, format_duration

_TITLES = {
    "start": "Starting Spark",
    "check": "Checking the input",
    "sample": "Drawing the sample",
    "survey": "Looking into maps and vectors",
    "store": "Storing the sampled columns",
    "audit": "Looking for repeated rows",
    "count": "Finding the rows to learn from",
    "score": "Scoring features",
    JOINT: "Searching for the joint ranking",
    INCREMENTAL: "Searching for what adds to the base score",
    "history": "Updating the history table",
}
_SEARCH_OVER_SCORING = (3, 15)
"""A search took 4 to 13 times as long as scoring on four logs. Histories cost the most."""
_SHARED_STAGES = ("start", "check", "sample", "survey", "store", "audit", "count", "score")


class Stages:
    """`earlier` is what the folder's results had taken before this job."""

    def __init__(self, earlier: Mapping[str, Timing]) -> None:
        self.spark: SparkSession | None = None
        self._earlier, self._timings = earlier, dict[str, Timing]()
        self._scoring = 0.0

    @contextmanager
    def timed(self, stage: str) -> Iterator[list[float]]:
        """Yields a list for the CPU seconds that tasks report."""
        title = _TITLES.get(stage, f"Ranking by {stage}")
        if stage in (JOINT, INCREMENTAL) and self._scoring:
            least, most = (format_duration(self._scoring * x) for x in _SEARCH_OVER_SCORING)
            log.info("%s, which should take %s to %s", title, least, most)
        else:
            log.info(title)
        if self.spark:
            name_stage(self.spark, title)
        stopwatch, of_tasks = Stopwatch(), list[float]()
        yield of_tasks
        timing = stopwatch.read()
        # Local workers are our own children, and already counted. A cluster's are not.
        if timing.cpu_seconds < sum(of_tasks):
            timing = replace(timing, cpu_seconds=timing.cpu_seconds + sum(of_tasks))
        self._timings[stage] = timing
        if stage == "score":
            # Its scan of the source is no part of a search.
            self._scoring = timing.wall_seconds * sum(of_tasks) / max(timing.cpu_seconds, 1e-9)

    def totals(self, has_scored: bool) -> dict[str, Timing]:
        """What the results took. Scores may be made a few at a time, but a search is made anew."""
        timings = dict(self._earlier)
        for name, now in self._timings.items():
            if name not in _SHARED_STAGES:
                timings[name] = now
            elif has_scored or not self._earlier:
                timings[name] = self._earlier.get(name, Timing()) + now
        return timings


@contextmanager
def shown_progress(spark: SparkSession, title: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yields a function to call as each job starts, with its share of the `total`.

    Within a job it goes by the tasks that are done, which Spark Connect does not tell.
    """
    sizes, shares = [0], dict[int, float]()

    def started(size: int) -> None:
        shares.clear()
        sizes.append(size)

    def done() -> int:
        with suppress(Exception):
            tracker = spark.sparkContext.statusTracker()
            active = filter(None, map(tracker.getStageInfo, tracker.getActiveStageIds()))
            now = {stage.stageId: stage.numCompletedTasks / stage.numTasks for stage in active}
            shares.update(dict.fromkeys(shares, 1.0) | now)
        # A job has at least two stages: its scan, and the work on each group.
        return sum(sizes[:-1]) + int(sum(shares.values()) / max(len(shares), 2) * sizes[-1])

    with watched(title, total, done):
        yield started


def time_of(method: str, timings: Mapping[str, Timing]) -> Timing:
    """The stages that this method's ranking needs."""
    return sum((timings.get(stage, Timing()) for stage in (*_SHARED_STAGES, method)), Timing())


def with_cpu_seconds(work: Callable[..., Any]) -> Callable[..., tuple[Any, float]]:
    def timed(*arguments: Any) -> tuple[Any, float]:
        started = time.process_time()
        return work(*arguments), time.process_time() - started

    return timed
