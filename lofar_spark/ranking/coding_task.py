"""What a worker does with one column before a joint search: it stores the column's codes."""

from dataclasses import dataclass

import numpy as np

from lofar_spark.columns.id_lists import dense_values, id_lists
from lofar_spark.config.rank import ColumnSettings
from lofar_spark.estimator.joint.arrays import ArrayStore, ColumnFacts, probabilities_key
from lofar_spark.estimator.joint.inputs import put_column
from lofar_spark.estimator.lists import IdLists, binned
from lofar_spark.metrics import Ints
from lofar_spark.runs.sample import Role, Sample, SampleRef
from lofar_spark.runs.targets import rows_and_targets
from lofar_spark.store.columns import Read, Unit
from lofar_spark.store.counting import Counting

_QUANTILES = 32


def training_rows(sample: Sample) -> tuple[Ints, int]:
    """The `fit` rows and then the `score` rows, and how many the first are."""
    fit = sample.rows(Role.FIT)
    return np.append(fit, sample.rows(Role.SCORE)), len(fit)


@dataclass(frozen=True)
class CodingTask:
    sample: SampleRef
    store: ArrayStore
    settings: ColumnSettings
    dense: frozenset[str]
    base_scores: frozenset[str]
    counts: Counting | None

    def __call__(self, unit: Unit, read: Read) -> ColumnFacts:
        (name,) = unit
        rows, fit_rows = training_rows(self.sample.load())
        background = None
        if name in self.dense or name in self.base_scores:
            values = dense_values(read(name))
            lists = binned(values, rows[:fit_rows], _QUANTILES)
            if name in self.base_scores:
                self.store.put(probabilities_key(name), {"probabilities": values[rows]})
        else:
            lists = id_lists(read(name), self.settings.format_of(name))
            background = self.counts.read(name)[0] if self.counts else None
        is_late = rows_and_targets(self.sample.load())[0].is_late
        return put_column(self.store, name, lists, rows, fit_rows, background, is_late)


@dataclass(frozen=True)
class TrainingLists:
    """Reads a feature's raw IDs, which a match compares, in some of the training rows."""

    sample: SampleRef
    read: Read
    settings: ColumnSettings

    def __call__(self, name: str, rows: Ints) -> IdLists:
        column = self.read(name).take(training_rows(self.sample.load())[0][rows])
        return id_lists(column, self.settings.format_of(name))
