"""Chooses K when background rows are counted too, or the sample favours positives.

Both ways use plain counts and the sampling weights, and leave the user's weights out.
"""

from dataclasses import dataclass

import numpy as np

from lofar_spark.config.rank import EstimatorSettings
from lofar_spark.estimator.aggregate import aggregate
from lofar_spark.estimator.background_rates import LearnedCounts, Pools, corrected_rates
from lofar_spark.estimator.counts import IdCounts
from lofar_spark.estimator.lists import Exploded, Tally
from lofar_spark.estimator.neighbors import distinct
from lofar_spark.estimator.rates import K_CHOICES, log_loss, with_least_loss
from lofar_spark.estimator.rows import Target
from lofar_spark.metrics import Bools, Ints

TIE_NATS = 2.0
"""Losses this close tie. It is the margin of a likelihood-ratio test at two standard errors."""
_LATE_TIE_NATS = 0.5
"""Losses on the late rows that are this close tie. It is that margin at one standard error."""


@dataclass(frozen=True)
class LateRows:
    """The last fifth of the `fit` rows, which `is_late` marks, and the background before them."""

    is_late: Bools
    lists: Exploded
    early_background: IdCounts


def k_by_late_rows(
    fit: Exploded, late: LateRows, target: Target, settings: EstimatorSettings
) -> int | None:
    """Chooses K by forward validation: the late `fit` rows are predicted from all earlier rows.

    A row that is merely left out still has its whole session in the background, which no `score`
    row has. It returns None if no late row has a label, or the early `fit` rows lack a class.
    """
    labels, early_labels = target.fit_labels[late.is_late], target.fit_labels.copy()
    early_labels[late.is_late] = -1
    early = LearnedCounts.of(fit, early_labels, target, late.early_background)
    labelled = labels >= 0
    if not (labelled.any() and 0 < early.sampled.p.sum() < early.sampled.n.sum()):
        return None
    rows = np.flatnonzero(late.is_late)[labelled]
    positive, weights = labels[labelled] == 1, np.ones(len(rows))
    if target.fractions:
        positive, weights = target.fractions.shares[rows], target.fractions.trials[rows]
    if target.sampling_weights is not None:
        weights = weights * target.sampling_weights[rows]

    totals = IdCounts.plain(early.totals.n, early.totals.p)
    levels, level_of = distinct(totals.n, np.sort(totals.n))
    pools = Pools(totals, early.sampled, early.min_neighbors)
    prior, fit_rate = early.plain_prior, early.sampled.prior
    losses: dict[int, float] = {}
    for k in K_CHOICES:
        p, n, _ = pools.around(levels, k)
        rates = corrected_rates(totals, (p / n)[level_of], k, prior, fit_rate)
        predictions = aggregate(rates, late.lists, settings.aggregate)[labelled]
        losses[k] = log_loss(predictions, positive, weights)
    return with_least_loss(losses, _LATE_TIE_NATS * weight_of_a_positive(early.sampled))


def k_by_leaving_out(counts: LearnedCounts, tally: Tally, labels: Ints) -> int:
    """The K with the least leave-one-row-out log loss on `fit` occurrences.

    The row also leaves the pooled rate. Background counts spread the IDs over many values of `n`,
    and small pools that held the row's own label would win by overfitting.
    """
    totals, sampled = counts.totals, counts.sampled
    codes, times, positive, occurrences = _left_out_cases(sampled, tally, labels)
    positives = sampled.weighted_p[codes]
    mean_weights = np.where(positive, positives, sampled.weighted_n[codes] - positives)
    mean_weights /= np.where(positive, sampled.p[codes], (sampled.n - sampled.p)[codes])
    own, weights = times * mean_weights, occurrences * mean_weights

    others = IdCounts.plain(totals.n[codes] - times, totals.p[codes] - times * positive)
    levels, level_of = distinct(others.n, np.sort(others.n))
    pools = Pools(totals, sampled, counts.min_neighbors)
    prior, fit_rate = counts.plain_prior, sampled.prior
    losses: dict[int, float] = {}
    for k in K_CHOICES:
        p, n, radius = pools.around(levels, k)
        left_out = own * (times <= radius[level_of])
        pooled = (p[level_of] - left_out * positive) / (n[level_of] - left_out)
        rates = corrected_rates(others, pooled, k, prior, fit_rate)
        losses[k] = log_loss(rates, positive, weights)
    return with_least_loss(losses, TIE_NATS * weight_of_a_positive(sampled))


def weight_of_a_positive(sampled: IdCounts) -> float:
    """A favoured positive weighs less in the loss, but is as much evidence as any other."""
    return float(sampled.weighted_p.sum() / sampled.p.sum())


def _left_out_cases(fit: IdCounts, tally: Tally, labels: Ints) -> tuple[Ints, Ints, Bools, Ints]:
    """Each distinct (code, times in a row, that row's label), and its number of occurrences."""
    row_labels = labels[tally.repeat_rows].astype(np.int64)
    repeats = tally.repeat_codes.astype(np.int64) << 32 | tally.repeat_counts << 1 | row_labels
    kinds, rows_of_kind = np.unique(repeats[row_labels >= 0], return_counts=True)
    code, c, y = kinds >> 32, (kinds & 0xFFFFFFFF) >> 1, kinds & 1

    once = np.stack([fit.n - fit.p, fit.p])
    np.subtract.at(once, (y, code), c * rows_of_kind)
    label, single = np.nonzero(once)
    return (
        np.concatenate([single, code]),
        np.concatenate([np.ones_like(single), c]),
        np.concatenate([label, y]) == 1,
        np.concatenate([once[label, single], c * rows_of_kind]),
    )
