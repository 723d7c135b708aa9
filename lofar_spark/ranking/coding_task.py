"""What a worker does with one column before a joint search: it stores the column's codes."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from lofar_spark.estimator.joint.arrays import ArrayStore, ColumnFacts, probabilities_key
from lofar_spark.estimator.joint.inputs import put_column
from lofar_spark.estimator.joint.refreshed import Refresh
from lofar_spark.estimator.lists import IdLists, binned
from lofar_spark.metrics import Ints
from lofar_spark.runs.sample import Role, Sample, SampleRef
from lofar_spark.runs.targets import rows_and_targets
from lofar_spark.sampling.judging_rows import sampled_pooled_rows
from lofar_spark.sampling.periods import lessons_of
from lofar_spark.store.column import Read, Unit

_QUANTILES = 32


@dataclass(frozen=True)
class CodingTask:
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
                self.store.put(probabilities_key(name), {"probabilities": values[rows]})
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
