"""Chooses K by cross-validation, since no one K suits every feature and label."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lofar_spark.estimator.counts import IdCounts
from lofar_spark.estimator.lists import Tally
from lofar_spark.estimator.lofar.neighbors import FrequencyNeighbors
from lofar_spark.estimator.lofar.rates import backed_off_rates
from lofar_spark.metrics import Floats, Ints, log_losses

K_CHOICES = tuple(1 << power for power in range(2, 17))
_ROUNDING = 1e-12


def choose_k(counts: IdCounts, tally: Tally, fit_labels: Ints) -> int:
    """The K with the least leave-one-row-out log loss on `fit` rows, which `counts` describe."""
    # IDs with equal counts have equal losses, so they form one group.
    keys = counts.n << 32 | counts.p
    groups, sizes = np.unique(keys, return_counts=True)
    n, p = groups >> 32, groups & 0xFFFFFFFF
    repeat_groups = np.searchsorted(groups, keys[tally.repeat_codes])
    cases = LeftOutRows.of(n * sizes, p * sizes, repeat_groups, tally, fit_labels)

    plain, others = IdCounts.plain(counts.n, counts.p), cases.others(n, p)
    neighbors, prior = FrequencyNeighbors(plain, others.n), plain.prior

    def predict(k: int) -> Floats:
        return backed_off_rates(others, neighbors.pooled_rates(k), k, prior)

    return least_loss_k(predict, cases.positive, cases.occurrences)


def least_loss_k(
    predict: Callable[[int], Floats], positive: np.ndarray, weights: np.ndarray, tie: float = 0.0
) -> int:
    """The largest K whose predictions come within `tie` nats of the least weighted log loss."""
    losses = {k: float((weights * log_losses(predict(k), positive)).sum()) for k in K_CHOICES}
    least = min(losses.values())
    return max(k for k, loss in losses.items() if loss <= least * (1 + _ROUNDING) + tie)


@dataclass(frozen=True)
class LeftOutRows:
    """A histogram of `fit` occurrences: by group of IDs, times in the row, and the row's label."""

    groups: Ints
    times: Ints
    positive: np.ndarray
    occurrences: Ints

    @classmethod
    def of(cls, n: Ints, p: Ints, repeat_groups: Ints, tally: Tally, labels: Ints) -> "LeftOutRows":
        """`n` and `p` are by group, and `repeat_groups` has the group of each repeat in `tally`."""
        row_labels = labels[tally.repeat_rows]
        repeats = repeat_groups.astype(np.int64) << 32 | tally.repeat_counts << 1 | row_labels
        kinds, rows = np.unique(repeats[row_labels >= 0], return_counts=True)
        group, times, label = kinds >> 32, (kinds & 0xFFFFFFFF) >> 1, kinds & 1

        # All the other occurrences are in rows that hold the ID once.
        once = np.stack([n - p, p])
        np.subtract.at(once, (label, group), times * rows)
        single_label, single = np.nonzero(once)
        return cls(
            groups=np.append(single, group),
            times=np.append(np.ones_like(single), times),
            positive=np.append(single_label, label) == 1,
            occurrences=np.append(once[single_label, single], times * rows),
        )

    def others(self, n: Ints, p: Ints) -> IdCounts:
        """The counts without the row, given those of one ID of each group."""
        own = self.times
        return IdCounts.plain(n[self.groups] - own, p[self.groups] - own * self.positive)
