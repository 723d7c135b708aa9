"""A feature's counts in the background rows: those outside the sample that may be learned from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import reduce

import numpy as np

from lofar_spark.estimator.counts import IdCounts
from lofar_spark.estimator.lists import places_of
from lofar_spark.metrics import Bools, Floats, Ints


@dataclass(frozen=True)
class Background:
    """`ids` are the distinct IDs of the sample but for its `test` rows, the placeholder first.

    Each label has one `IdCounts`, or one for each fold under `--group` with `--folds`. If it
    `is_by_time`, there are two: of the rows before the late `fit` rows, and of the rest. Their
    arrays have an entry for each of `ids`, and a last one that pools all other IDs. The weighted
    counts use the user's weights, with no scaling. `pooled` has each label's `pooled_counts`,
    unless an earlier release did the counting. Under `--refresh`, `by_period` has its
    `period_counts`.
    """

    ids: Ints
    counts: Mapping[str, tuple[IdCounts, ...]]
    is_by_time: bool = False
    pooled: Mapping[str, Floats] = field(default_factory=dict)
    by_period: Mapping[str, Floats] = field(default_factory=dict)

    def in_order_of(self, ids: Ints) -> "Background":
        """The same counts for these distinct IDs, which include all of its own. Others count 0."""
        known, places = len(self.ids), places_of(ids, self.ids)
        places = np.append(places + (places == known), known)

        def moved(counts: IdCounts) -> IdCounts:
            n, p = (np.append(a, np.int64(0))[places] for a in (counts.n, counts.p))
            weighted = (np.append(a, 0.0)[places] for a in (counts.weighted_n, counts.weighted_p))
            return IdCounts(n, p, *weighted)

        counts = {label: tuple(map(moved, parts)) for label, parts in self.counts.items()}
        pooled = {x: np.append(a, 0 * a[:1], axis=0)[places] for x, a in self.pooled.items()}
        return Background(ids, counts, self.is_by_time, pooled, self.by_period)

    def occurs(self) -> Bools:
        """Whether each of `ids` is in any background row."""
        seen = (counts.n[:-1] > 0 for parts in self.counts.values() for counts in parts)
        return reduce(np.logical_or, seen, np.zeros(len(self.ids), np.bool_))

    def of(self, label: str) -> IdCounts | None:
        """A label's counts, or None if no background row has that label."""
        if len(self.counts[label]) > 1 and not self.is_by_time:
            raise ValueError("Counts by fold hold rows of scored groups, so choose folds first.")
        return _total(self.counts[label])

    def early(self, label: str) -> IdCounts:
        """A label's counts in the rows that come before the late `fit` rows."""
        if not self.is_by_time:
            raise ValueError("These counts were not kept by time.")
        return self.counts[label][0]

    def outside_fold(self, label: str, fold: int, folds: int) -> IdCounts | None:
        """The counts that one of so many folds may learn from, or None if there are none."""
        parts = self.counts[label]
        if len(parts) == 1:
            return self.of(label)
        if len(parts) != folds:
            raise ValueError(f"There are {folds} folds, but background counts for {len(parts)}.")
        return _total(parts[:fold] + parts[fold + 1 :])


def _total(parts: tuple[IdCounts, ...]) -> IdCounts | None:
    counts = sum(parts[1:], parts[0])
    return counts if counts.n.any() else None
