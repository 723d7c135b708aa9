"""What a worker does with one column before a joint search: it stores the column's codes."""

from dataclasses import dataclass

import numpy as np

from lofar_spark.estimator.joint.arrays import ArrayStore, ColumnFacts, probabilities_key
from lofar_spark.estimator.joint.inputs import put_column
from lofar_spark.estimator.lists import IdLists, binned
from lofar_spark.metrics import Ints
from lofar_spark.runs.sample import Role, Sample, SampleRef
from lofar_spark.runs.targets import rows_and_targets
from lofar_spark.sampling.judging_rows import sampled_pooled_rows
from lofar_spark.store.column import Read, Unit

_QUANTILES = 32


def training_rows(sample: Sample) -> tuple[Ints, int]:
    """The `fit` rows and then the `score` rows, and how many the first are."""
    fit = sample.rows(Role.FIT)
    return np.append(fit, sample.rows(Role.SCORE)), len(fit)


@dataclass(frozen=True)
class CodingTask:
    sample: SampleRef
    store: ArrayStore
    dense: frozenset[str]
    base_scores: frozenset[str]
    largest_weight: float | None

    def __call__(self, unit: Unit, read: Read) -> ColumnFacts:
        (name,) = unit
        rows, fit_rows = training_rows(self.sample.load())
        column = read(name)
        if name in self.dense or name in self.base_scores:
            values = column.numbers
            lists = binned(values, rows[:fit_rows], _QUANTILES)
            if name in self.base_scores:
                self.store.put(probabilities_key(name), {"probabilities": values[rows]})
        else:
            lists = column.lists
        is_late = rows_and_targets(self.sample.load())[0].is_late
        background = column.background
        pooled = (
            sampled_pooled_rows(self.sample.load(), self.largest_weight) if background else None
        )
        return put_column(self.store, name, lists, rows, fit_rows, background, is_late, pooled)


@dataclass(frozen=True)
class TrainingLists:
    """Reads a feature's raw IDs, which a match compares, in some of the training rows."""

    sample: SampleRef
    read: Read

    def __call__(self, name: str, rows: Ints) -> IdLists:
        return self.read(name).lists_in(training_rows(self.sample.load())[0][rows])
