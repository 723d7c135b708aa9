"""Runs the joint searches of a job on Spark: all labels side by side, each round a named job."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from multiprocessing.pool import ThreadPool
from threading import Event
from typing import Any

import numpy as np

from lofar_spark.estimator.joint.arrays import ArrayStore, ColumnFacts, SearchArrays, Stored
from lofar_spark.estimator.joint.fitting.prediction import Training
from lofar_spark.estimator.joint.inputs import Refresh, put_column
from lofar_spark.estimator.joint.rounds import remembered
from lofar_spark.estimator.joint.search import Search
from lofar_spark.estimator.lists import IdLists, binned
from lofar_spark.metrics import Ints, blocks_of
from lofar_spark.progress import log
from lofar_spark.ranking.context import Context
from lofar_spark.runs.arrays import FolderArrays
from lofar_spark.runs.folder import RunFolder
from lofar_spark.runs.sample import UNLABELLED, Role, Sample, SampleRef
from lofar_spark.runs.searches import Searched, Starts, searches
from lofar_spark.runs.targets import rows_and_targets
from lofar_spark.sampling.judging_rows import sampled_pooled_rows
from lofar_spark.sampling.periods import lessons_of
from lofar_spark.spark.session import name_stage
from lofar_spark.spark.spread import spread
from lofar_spark.spark.stages import with_cpu_seconds
from lofar_spark.store.column import Read, Unit

_LABELS_AT_ONCE = 4
_QUANTILES = 32


def run_searches(
    context: Context,
    features: Sequence[str],
    starts: Starts,
    keys: Mapping[str, str],
    cpu_seconds: list[float],
) -> None:
    """Stores the search of each label that has none under its key."""

    def missing() -> list[str]:
        stored = searches(context.run).read(keys.values())
        return [label for label in starts if keys[label] not in stored]

    def search(label: str) -> None:
        started, rounds = time.thread_time(), list[list[float]]()

        def run_round(title: str, work: Callable[[Any], Any], units: Sequence[Any]) -> list[Any]:
            """Notes each task's CPU time in `rounds`. `has_ended` stops a thread after Ctrl-C."""
            if has_ended.is_set():
                raise InterruptedError
            log.info("%s: %s", label, title)
            name_stage(store.spark, f"{label}: {title}")
            results = spread(store.spark, with_cpu_seconds(work), units)
            rounds.append([seconds for _, seconds in results])
            return [result for result, _ in results]

        found = Search(SearchArrays(arrays, label), lists, run_round).run(
            training_of(store.sample.load(), label, bool(context.record.config.held_out)),
            {name: facts[name] for name in features},
            context.record.columns.dense,
            starts[label],
        )
        serial = time.thread_time() - started + sum(r[0] for r in rounds if len(r) == 1)
        parallel = sum(sum(r) for r in rounds if len(r) > 1) + coding / len(starts)
        cpu_seconds.extend(map(sum, rounds))
        searched = Searched(result=found, serial_share=serial / (serial + parallel))
        searches(context.run).write(keys[label], searched)

    with scratch(context.run, min(keys.values())) as arrays:
        code = partial(_code_columns, context, arrays, features, starts, cpu_seconds)
        facts = remembered(arrays, "facts", dict[str, ColumnFacts], code)
        store, coding, has_ended = context.store, sum(cpu_seconds), Event()
        lists = TrainingLists(store.sample, store.stored(features))
        try:
            with ThreadPool(_LABELS_AT_ONCE) as pool:
                pool.map(search, missing(), chunksize=1)
        except Exception:
            # An object store has no lock, so another job may have finished and cleared the arrays.
            if missing():
                raise
        finally:
            has_ended.set()


@contextmanager
def scratch(run: RunFolder, key: str) -> Iterator[FolderArrays]:
    """The arrays of the searches with this key. They outlive a job that is killed.

    Jobs that overlap on an object store share a folder only if they would write the same arrays.
    """
    shared = run.private("scratch")
    own = shared / key
    if shared.is_local and not own.files():
        # The run is locked, so whatever is here was left by a job with other settings.
        shared.delete()
    try:
        yield FolderArrays(own)
    except Exception:
        if shared.is_local:  # A damaged array would otherwise fail every attempt.
            shared.delete()
        raise
    (shared if shared.is_local else own).delete()


def _code_columns(
    context: Context,
    arrays: FolderArrays,
    features: Sequence[str],
    starts: Starts,
    cpu_seconds: list[float],
) -> dict[str, ColumnFacts]:
    base_scores = frozenset(filter(None, starts.values()))
    dense = frozenset(context.record.columns.dense if None in starts.values() else ())
    is_counted = context.background or context.record.config.refresh
    largest = context.store.background().rule.largest_weight if is_counted else None
    task = with_cpu_seconds(CodingTask(context.store.sample, arrays, dense, base_scores, largest))
    names = [*features, *sorted(dense | base_scores)]
    results = context.store.map("Preparing the search", task, list(zip(names)), context.background)
    cpu_seconds.extend(seconds for _, seconds in results)
    return {name: facts for name, (facts, _) in zip(names, results, strict=True)}


def training_of(sample: Sample, label: str, validates: bool) -> Training:
    """A run with no `held_out` may lack counts for the IDs of its validation rows."""
    training = _scored_on(Role.SCORE, sample, label)
    truth = sample.truth(label, sample.rows(Role.VALIDATION, label))
    if validates and len(truth) and 0 < truth.mean() < 1:
        training = replace(training, validation=_scored_on(Role.VALIDATION, sample, label))
    return replace(training, members=sample.members(sample.searched_rows[training.fit_rows :]))


def _scored_on(role: Role, sample: Sample, label: str) -> Training:
    rows, bonds, blocks = sample.searched_rows, sample.bonds, None
    is_scored, is_fitted = sample.roles[rows] == role, sample.roles[rows] == Role.FIT
    groups = None if sample.groups is None else sample.groups[rows]
    if bonds is not None and groups is None:
        blocks = np.zeros(len(rows), np.int8)
        blocks[is_scored] = blocks_of(bonds[rows[is_scored]])
    fit_rows = int(is_fitted.sum())
    if (periods := sample.facts.periods) and sample.times is not None:
        # The labels of these last periods would not be known yet when the scored rows begin.
        own = periods.of(sample.times[rows])
        is_fitted &= own < own[fit_rows:].min() - periods.lag
    labels = np.where(is_scored | is_fitted, sample.truth(label, rows), UNLABELLED)
    training = Training.of(labels, sample.loss_weights(label, rows), groups, fit_rows)
    return replace(training, is_by_time=sample.times is not None, blocks=blocks)


@dataclass(frozen=True)
class CodingTask:
    """What a worker does with one column before a search: it stores the column's codes."""

    sample: SampleRef
    store: ArrayStore
    dense: frozenset[str]
    base_scores: frozenset[str]
    largest_weight: float | None

    def __call__(self, unit: Unit, read: Read) -> ColumnFacts:
        (name,) = unit
        sample, column = self.sample.load(), read(name)
        rows, fit_rows = sample.searched_rows, len(sample.rows(Role.FIT))
        if name in self.dense or name in self.base_scores:
            values = column.numbers
            lists = binned(values, rows[:fit_rows], _QUANTILES)
            if name in self.base_scores:
                self.store.put((Stored.PROBABILITIES, name), {"probabilities": values[rows]})
        else:
            lists = column.lists
        is_late, background = rows_and_targets(sample)[0].is_late, column.background
        is_refreshed = sample.facts.periods and name not in self.dense | self.base_scores
        pooled = sampled_pooled_rows(sample, self.largest_weight) if background else None
        refresh = _refresh(sample, self.largest_weight) if is_refreshed else None
        return put_column(
            self.store, name, lists, rows, fit_rows, background, is_late, pooled, refresh
        )


@lru_cache(maxsize=1)
def _refresh(sample: Sample, largest_weight: float | None) -> Refresh:
    assert sample.facts.periods
    assert sample.times is not None
    times = sample.times[sample.searched_rows]
    lessons = {
        label: lessons_of(sample, label, rows, times, np.ones(len(times), np.bool_))
        for label, rows in sampled_pooled_rows(sample, largest_weight).items()
    }
    return Refresh(sample.facts.periods.of(times), lessons)


@dataclass(frozen=True)
class TrainingLists:
    """Reads a feature's raw IDs, which a match compares, in some of the searched rows."""

    sample: SampleRef
    read: Read

    def __call__(self, name: str, rows: Ints) -> IdLists:
        return self.read(name).lists_in(self.sample.load().searched_rows[rows])
