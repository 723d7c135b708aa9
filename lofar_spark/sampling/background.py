"""Background rows: the labelled rows outside the sample that the split would have put in `fit`."""

from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate

import numpy as np
import pyarrow as pa

from lofar_spark.errors import InputError
from lofar_spark.estimator.rows import Fractions
from lofar_spark.metrics import Bools, Ints
from lofar_spark.runs.parts import part_key
from lofar_spark.runs.sample import (
    TRAIN,
    UNLABELLED,
    Role,
    Sample,
    SampleRef,
    trials_column,
    value_column,
)
from lofar_spark.runs.targets import first_late_time
from lofar_spark.sampling.folds import folds_of
from lofar_spark.sampling.keys import RowKeys
from lofar_spark.sampling.row_groups import file_name
from lofar_spark.sampling.strata import Strata

BARRED = 0
"""The class of a row from which a label may not learn. Others are `1 + 2 * part + label value`."""


def class_column(label: str) -> str:
    return f"class:{label}"


def fractions_of(rows: pa.Table, label: str) -> Fractions | None:
    """What `BackgroundRule.classify` says of a label that is a share or an amount."""
    if value_column(label) not in rows.column_names:
        return None
    has_trials = trials_column(label) in rows.column_names
    trials = rows[trials_column(label)].to_numpy() if has_trials else np.ones(len(rows))
    return Fractions(rows[value_column(label)].to_numpy(), trials)


def labels_of(classes: Ints) -> Ints:
    """The label's value in each row, or `UNLABELLED` where it is barred."""
    return np.where(classes == BARRED, UNLABELLED, (classes - 1) % 2)


@dataclass(frozen=True)
class BackgroundRule:
    """Says which rows are background, and in which part each is counted.

    With `folds`, the groups of `score` rows are background too, and each fold is a part. Under
    `--time`, the rows before the last fifth of the `fit` rows are one part, and the rest another.
    """

    sample: SampleRef
    strata: Strata
    has_split: bool
    folds: int | None = None

    def classify(self, keys: pa.Table, is_sampled: Bools | None = None) -> pa.Table:
        """Each row's class or share for each label, and its weight, from the columns of `RowKeys`.

        Without `is_sampled`, a row is taken to be sampled if a sampled row has its identity.
        """
        sample = self.sample.load()
        held_out = _held_out(sample, self.folds)
        columns = {name: keys[name].to_numpy() for name in keys.column_names}
        if is_sampled is None:
            is_sampled = _is_among(columns["identity"], held_out.identities)
        allowed, part = ~is_sampled, np.zeros(len(keys), np.int8)
        if "weight" in columns:
            allowed &= np.isfinite(columns["weight"]) & (columns["weight"] > 0)
        if "group" in columns:
            allowed &= ~_is_among(columns["group"], held_out.groups)
            part = np.searchsorted(held_out.fold_starts, columns["group"], "right").astype(np.int8)
        if "time" in columns:
            allowed &= columns["time"] < held_out.first_time
            part = (columns["time"] >= held_out.first_late_time).astype(np.int8)
        if self.has_split:
            allowed &= np.isin(self.strata.split(columns["stratum"]), [Role.FIT, TRAIN])

        classes = {
            class_column(label): (1 + 2 * part + values) * (allowed & (values != UNLABELLED))
            for label, values in self.strata.decode(columns["stratum"]).items()
        }
        for label in sample.values:
            classes[value_column(label)] = sample.shares_of(label, columns[value_column(label)])
        classes |= {trials_column(label): columns[trials_column(label)] for label in sample.trials}
        if "weight" in columns:
            # A row heavier than any `fit` row would move rates, and no error would show it.
            weights = np.minimum(columns["weight"], held_out.largest_weight)
            classes["weight"] = np.where(allowed, weights, 0.0)
        return pa.table(classes)

    @property
    def largest_weight(self) -> float:
        return _held_out(self.sample.load(), self.folds).largest_weight

    @property
    def is_by_time(self) -> bool:
        return self.sample.load().times is not None

    @property
    def parts(self) -> int:
        """Into how many parts the rows are counted."""
        if self.is_by_time:
            return 2
        return len(_held_out(self.sample.load(), self.folds).fold_starts) + 1


@dataclass(frozen=True)
class _HeldOut:
    """All arrays are sorted. `fold_starts` has the first group of each fold after the first.

    `largest_weight` is the largest of the user's weights in `fit` rows.
    """

    identities: Ints
    first_time: float
    first_late_time: float
    groups: Ints
    fold_starts: Ints
    largest_weight: float


@lru_cache(maxsize=1)
def _held_out(sample: Sample, folds: int | None) -> _HeldOut:
    assert sample.identities is not None
    first_time = late_time = np.inf
    if sample.times is not None:
        first_time = float(sample.times[sample.roles != Role.FIT].min())
        late_time = first_late_time(sample)
    groups = fold_starts = np.empty(0, np.int64)
    if sample.group_hashes is not None:
        groups = np.unique(sample.group_hashes[sample.roles > (Role.SCORE if folds else Role.FIT)])
        if folds:
            cut = folds_of(sample, folds)
            fold_starts = np.minimum.reduceat(sample.group_hashes[cut.rows], cut.bounds[:-1])[1:]
    largest = np.inf
    if sample.weights is not None:
        sampling = 1 if sample.sampling_weights is None else sample.sampling_weights
        largest = float((sample.weights / sampling)[sample.roles == Role.FIT].max())
    return _HeldOut(
        np.unique(sample.identities), first_time, late_time, groups, fold_starts, largest
    )


def _is_among(values: Ints, known: Ints) -> Bools:
    """Sampled hashes are the lowest and held-out ones the highest, so few need to be looked up."""
    found = np.zeros(len(values), bool)
    if len(known):
        near = np.flatnonzero((known[0] <= values) & (values <= known[-1]))
        found[near] = known[np.searchsorted(known, values[near])] == values[near]
    return found


def files_to_learn_from(keys: RowKeys, rows: int) -> tuple[list[str], Mapping[str, int]]:
    """The first files, in a seeded order, that hold `rows` usable rows, and the others' rows."""
    if not keys.source.is_located:
        raise InputError(
            f"--learn-from {rows} takes whole Parquet files, but {keys.source.reason}.\n"
            "Give --learn-from all or sample, and read less with --where."
        )
    counts = keys.source.frame.where(keys.usable()).groupBy(file_name()).count().collect()
    in_order = sorted(counts, key=lambda row: part_key(keys.seed, row[0]))
    enough = bisect_left(list(accumulate(row[1] for row in in_order)), rows) + 1
    return sorted(row[0] for row in in_order[:enough]), {r[0]: r[1] for r in in_order[enough:]}
