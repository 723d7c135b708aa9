"""`joint` and `incremental`: searches for what each feature adds to those ranked above it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar
from uuid import uuid4

import numpy as np
import pyarrow as pa
from pyspark.sql import SparkSession

from lofar_spark.errors import InputError
from lofar_spark.estimator.joint.results import JOINT_VERSION, JointResult
from lofar_spark.progress import log
from lofar_spark.ranking.context import Context
from lofar_spark.ranking.methods.base import Method, Ranked
from lofar_spark.ranking.scoring import Scores
from lofar_spark.runs.fingerprints import Fingerprint, Input
from lofar_spark.runs.folder import RunFolder
from lofar_spark.runs.searches import (
    INCREMENTAL,
    JOINT,
    SEARCH_NOTE,
    Searched,
    read_searches,
    searches,
)
from lofar_spark.spark.session import name_stage
from lofar_spark.spark.spread import spread
from lofar_spark.spark.stages import with_cpu_seconds
from lofar_spark.store.arrays import FolderArrays

Starts = Mapping[str, str | None]
"""The labels to search for, each with the base score to start from, or None for the dense side."""


class Joint(Method):
    """Ranks by what a feature adds to the dense inputs and the features above it."""

    inputs: ClassVar[tuple[Input, ...]] = Input.SAMPLE, Input.FEATURES, Input.LISTS, Input.DENSE
    version = JOINT_VERSION
    columns: ClassVar = {
        "ne_se": pa.float64(),
        "alone": pa.float64(),
        "covered_by": pa.string(),
        "paired_with": pa.list_(pa.string()),
    }
    is_search = True
    stage: ClassVar[str] = JOINT

    def starts(self, context: Context) -> Starts:
        return dict.fromkeys(context.record.label_names)

    def rank(self, context: Context, scores: Scores, fingerprint: Fingerprint) -> Ranked:
        starts, features = self.starts(context), sorted(scores.results)
        keys = {label: fingerprint.key(label, features) for label in starts}
        stored = searches(context.run).read(keys.values())
        if missing := {
            label: start for label, start in starts.items() if keys[label] not in stored
        }:
            with context.stages.timed(self.stage) as cpu_seconds, _scratch(context) as arrays:
                _code_columns(context, arrays, features, missing, cpu_seconds)
                for label, start in missing.items():
                    rounds = _Rounds(context.store.spark, label, cpu_seconds)
                    result = _search(context, arrays, rounds, features, start)
                    searches(context.run).write(keys[label], Searched(result=result))
        return as_ranked(context.run, keys)


class Incremental(Joint):
    """Ranks by what a feature adds to the user's own model and the features above it."""

    inputs = Input.SAMPLE, Input.FEATURES, Input.LISTS, Input.BASE_SCORE
    stage = INCREMENTAL

    def starts(self, context: Context) -> Starts:
        return context.plan.base_scores


def as_ranked(run: RunFolder, keys: Mapping[str, str]) -> Ranked:
    """The stored searches of these labels, as the rows and notes of a ranking."""
    results = read_searches(run, keys)
    notes = {
        label: {
            SEARCH_NOTE: keys[label],
            "rounds": result.rounds,
            "screened_features": result.screened.features,
            "screened_rows": result.screened.rows,
        }
        for label, result in results.items()
    }
    return Ranked({label: [*map(vars, r.entries)] for label, r in results.items()}, notes)


@contextmanager
def _scratch(context: Context) -> Iterator[FolderArrays]:
    """A folder for this search alone, since an object store lets jobs overlap."""
    shared = context.run.private("scratch")
    if shared.is_local:
        # The run is locked, so whatever is here was left by a job that was killed.
        shared.delete()
    try:
        yield FolderArrays(own := shared / uuid4().hex)
    finally:
        (shared if shared.is_local else own).delete()


def _code_columns(
    context: Context,
    arrays: FolderArrays,
    features: Sequence[str],
    starts: Starts,
    cpu_seconds: list[float],
) -> None:
    # These modules load the compiler, which a driver that does not search has no use for.
    from lofar_spark.ranking.coding_task import CodingTask

    base_scores = frozenset(filter(None, starts.values()))
    dense = frozenset(context.record.columns.dense if None in starts.values() else ())
    counts, failures = context.counts(features)
    if failures := failures | {n: f for n, f in context.store.failures.items() if n in dense}:
        name, failure = next(iter(failures.items()))
        raise InputError(f"column {name!r} cannot be read: {failure.message}")
    task = CodingTask(
        context.store.sample, arrays, context.record.config, dense, base_scores, counts
    )
    units = list(zip([*features, *sorted(dense | base_scores)]))
    cpu_seconds.extend(seconds for _, seconds in context.store.map(with_cpu_seconds(task), units))


def _search(
    context: Context,
    arrays: FolderArrays,
    rounds: "_Rounds",
    features: Sequence[str],
    base_score: str | None,
) -> JointResult:
    from lofar_spark.estimator.joint.prediction import Training
    from lofar_spark.estimator.joint.rounds import Search
    from lofar_spark.estimator.joint.tasks import SearchTasks
    from lofar_spark.ranking.coding_task import training_rows

    sample, label = context.store.sample.load(), rounds.label
    rows, fit_rows = training_rows(sample)
    weights = np.ones(len(rows)) if sample.weights is None else sample.weights[rows]
    groups = None if sample.groups is None else sample.groups[rows]
    training = Training.of(sample.labels[label][rows], weights, groups, fit_rows)
    search = Search(SearchTasks(arrays, label, label), rounds)
    return search.run(training, features, context.record.columns.dense, base_score)


@dataclass(frozen=True)
class _Rounds:
    """Makes each round of a search a named Spark job."""

    spark: SparkSession
    label: str
    cpu_seconds: list[float]

    def __call__(self, title: str, work: Callable[[Any], Any], units: Sequence[Any]) -> list[Any]:
        log.info("%s: %s", self.label, title)
        name_stage(self.spark, f"{self.label}: {title}")
        results = spread(self.spark, with_cpu_seconds(work), units)
        self.cpu_seconds.extend(seconds for _, seconds in results)
        return [result for result, _ in results]
