"""Runs the searches behind `joint` and `incremental`, on columns that are read only once."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from pyspark.sql import SparkSession

from lofar_spark.estimator.joint.prediction import Training
from lofar_spark.estimator.joint.results import JOINT_VERSION, JointResult
from lofar_spark.estimator.joint.rounds import Search
from lofar_spark.estimator.joint.tasks import SearchTasks
from lofar_spark.progress import log
from lofar_spark.ranking.coding_task import CodingTask, training_rows
from lofar_spark.runs.folder import RunFolder
from lofar_spark.runs.parts import part_key
from lofar_spark.runs.record import RunRecord
from lofar_spark.runs.sample import SampleRef
from lofar_spark.runs.searches import Searched, searches
from lofar_spark.spark.session import name_stage
from lofar_spark.spark.stages import Stages
from lofar_spark.store.arrays import FolderArrays
from lofar_spark.store.feeders import Feeder, spread

Questions = Mapping[str, Mapping[str, str | None]]
"""For each method, the labels to rank for, each with its base score if it has one."""


@dataclass(frozen=True)
class JointJob:
    spark: SparkSession
    run: RunFolder
    record: RunRecord
    feeder: Feeder
    features: Sequence[str]
    stages: Stages

    def answer(self, questions: Questions) -> dict[str, dict[str, str]]:
        """Stores the searches that are missing. Returns each method's keys, by label."""
        keys = {
            method: {label: self._key(label, base_score) for label, base_score in labels.items()}
            for method, labels in questions.items()
        }
        stored = searches(self.run).stored_keys()
        missing = {
            method: {label: questions[method][label] for label in labels}
            for method in questions
            if (labels := [label for label, key in keys[method].items() if key not in stored])
        }
        if missing:
            with self._shelved(missing) as shelf:
                for method, base_scores in missing.items():
                    self._search(shelf, method, base_scores)
        return keys

    @property
    def _sample(self) -> SampleRef:
        return SampleRef(self.run.sample_file(self.record.sample_id))

    def _key(self, label: str, base_score: str | None) -> str:
        config, given = self.record.config, base_score or sorted(self.record.columns.dense)
        lists = config.list_separator, config.list_cap
        features = sorted(self.features)
        return part_key(JOINT_VERSION, self.record.sample_id, label, given, features, lists)

    @contextmanager
    def _shelved(self, questions: Questions) -> Iterator[FolderArrays]:
        """The codes are about as large as the sampled input, so they do not outlast the job."""
        starts = {base_score for labels in questions.values() for base_score in labels.values()}
        dense = frozenset(self.record.columns.dense if None in starts else ())
        base_scores = frozenset(filter(None, starts))
        shelf = FolderArrays(self.run.private("shelf"))
        task = CodingTask(self._sample, shelf, self.record.config, dense, base_scores)
        try:
            with self.stages.timed("code"):
                units = list(zip([*self.features, *sorted(dense | base_scores)]))
                results = self.feeder.map(_with_cpu_seconds(task), units)
            self.stages.add_executor_cpu("code", sum(seconds for _, seconds in results))
            yield shelf
        finally:
            shelf.folder.delete()

    def _search(self, shelf: FolderArrays, method: str, starts: Mapping[str, str | None]) -> None:
        cpu_seconds: list[float] = []
        with self.stages.timed(method):
            for label, base_score in starts.items():
                key, rounds = self._key(label, base_score), _Rounds(self.spark, label, cpu_seconds)
                result: JointResult = Search(SearchTasks(shelf, key), rounds).run(
                    self._training(label), self.features, self.record.columns.dense, base_score
                )
                searches(self.run).write(key, Searched(result=result))
        self.stages.add_executor_cpu(method, sum(cpu_seconds))

    def _training(self, label: str) -> Training:
        sample = self._sample.load()
        rows, fit_rows = training_rows(sample)
        weights = np.ones(len(rows)) if sample.weights is None else sample.weights[rows]
        groups = None if sample.groups is None else sample.groups[rows]
        return Training.of(sample.labels[label][rows], weights, groups, fit_rows)


@dataclass(frozen=True)
class _Rounds:
    """Makes each round of a search a named Spark job."""

    spark: SparkSession
    label: str
    cpu_seconds: list[float]

    def __call__(self, title: str, work: Callable[[Any], Any], units: Sequence[Any]) -> list[Any]:
        log.info("%s: %s", self.label, title)
        name_stage(self.spark, f"{self.label}: {title}")
        results = spread(self.spark, _with_cpu_seconds(work), units)
        self.cpu_seconds.extend(seconds for _, seconds in results)
        return [result for result, _ in results]


def _with_cpu_seconds(work: Callable[..., Any]) -> Callable[..., tuple[Any, float]]:
    def timed(*arguments: Any) -> tuple[Any, float]:
        started = time.process_time()
        return work(*arguments), time.process_time() - started

    return timed
