"""Chooses K under background rows, favoured positives, weighted lists or a label that is a share.

Each rule says which rows are predicted, and from which counts. `least_loss_k` does the rest.
"""

import math

import numpy as np

from lofar_spark.config.rank import EstimatorSettings
from lofar_spark.estimator.counts import IdCounts, occurrence_sizes
from lofar_spark.estimator.extensions.background_rates import LearnedCounts
from lofar_spark.estimator.lists import Exploded, Tally
from lofar_spark.estimator.lofar.aggregate import aggregate
from lofar_spark.estimator.lofar.choice_of_k import K_CHOICES, LeftOutRows, least_loss_k
from lofar_spark.estimator.rows import Target
from lofar_spark.metrics import MIN_WEIGHT_RATIO, Bools, Floats, Ints

_TIE_NATS, _LATE_TIE_NATS = 2.0, 0.5
"""Losses this close tie. They are a likelihood-ratio test's margins at two errors and at one."""
_MAX_OCCURRENCES = 300_000
"""No histogram can stand for fractional cases, so the loss is taken on evenly spaced rows."""


def k_by_late_rows(
    fit: Exploded, is_late: Bools, before: IdCounts, target: Target, settings: EstimatorSettings
) -> int | None:
    """Chooses K by forward validation: the late `fit` rows are predicted from all earlier rows.

    `is_late` marks the last fifth of the `fit` rows, and `before` is the background before them.
    A row that is merely left out still has its whole session in the background, which no `score`
    row has. It returns None if no late row has a label, or the early `fit` rows lack a class.
    """
    early_labels = np.where(is_late, np.int8(-1), target.fit_labels)
    early = LearnedCounts.of(fit, early_labels, target, before).unweighted()
    rows = np.flatnonzero(is_late & (target.fit_labels >= 0))
    if not (len(rows) and 0 < early.sampled.p.sum() < early.sampled.n.sum()):
        return None
    positive, weights = target.fit_labels[rows] == 1, np.ones(len(rows))
    if target.fractions:
        positive, weights = target.fractions.shares[rows], target.fractions.trials[rows]
    if target.sampling_weights is not None:
        weights = weights * target.sampling_weights[rows]
    lists, neighbors = fit.take(rows), early.neighbors(early.totals.n)

    def predict(k: int) -> Floats:
        rates = early.rates(early.totals, neighbors.pooled_rates(k), k)
        return aggregate(rates, lists, settings.aggregate)

    return least_loss_k(predict, positive, weights, _LATE_TIE_NATS * early.weight_of_a_positive)


def k_by_leaving_out(counts: LearnedCounts, tally: Tally, labels: Ints) -> int:
    """The K with the least leave-one-row-out log loss, under the sampling weights alone."""
    fit = counts.sampled
    cases = LeftOutRows.of(fit.n, fit.p, tally.repeat_codes, tally, labels)
    codes, positive = cases.groups, cases.positive
    weighted_n, weighted_p = fit.weighted_n[codes], fit.weighted_p[codes]
    mean_weights: Floats = np.where(positive, weighted_p, weighted_n - weighted_p)
    mean_weights /= np.where(positive, fit.p[codes], (fit.n - fit.p)[codes])
    own, weights = mean_weights * cases.times, mean_weights * cases.occurrences
    others = cases.others(counts.totals.n, counts.totals.p)
    return _k_without_rows(counts.unweighted(), codes, others, own, positive, weights)


def k_for_fractions(counts: LearnedCounts, fit: Exploded, labels: Ints, target: Target) -> int:
    """The K with the least leave-one-row-out log loss. A row leaves with all its trials."""
    rows = np.arange(0, len(labels), math.ceil(len(fit.codes) / _MAX_OCCURRENCES))
    lists, fractions = fit.take(rows), target.fractions and target.fractions.take(rows)
    sizes, shares = occurrence_sizes(lists, labels[rows], fractions)
    if not (chosen := sizes > 0).any():
        return K_CHOICES[-1]
    pairs = rows[lists.rows[chosen]] << 32 | lists.codes[chosen]
    cases, firsts, case_of = np.unique(pairs, return_index=True, return_inverse=True)
    rows, codes = cases >> 32, cases & 0xFFFFFFFF
    sizes, shares = np.bincount(case_of, sizes[chosen]).astype(float), shares[chosen][firsts]
    in_totals, in_pools = (
        sizes if weights is None else sizes * weights[rows]
        for weights in (target.user_weights, target.fit_weights)
    )

    totals = counts.totals
    n = np.rint(totals.n[codes] - sizes).clip(0).astype(np.int64)
    weighted_n = np.maximum(totals.weighted_n[codes] - in_totals, n * MIN_WEIGHT_RATIO)
    weighted_p = (totals.weighted_p[codes] - in_totals * shares).clip(0, weighted_n)
    others = IdCounts(n, weighted_p, weighted_n, weighted_p)
    return _k_without_rows(counts, codes, others, in_pools, shares, in_pools)


def _k_without_rows(
    counts: LearnedCounts,
    codes: Ints,
    others: IdCounts,
    in_pools: Floats,
    positive: np.ndarray,
    weights: Floats,
) -> int:
    """Each case is a row that holds a code. Without it, the counts of that code are `others`.

    The row also leaves the pooled rate, where it weighs `in_pools`. Background counts spread the
    IDs over many values of `n`, and small pools that held the row's label would win by overfitting.
    """
    neighbors, distances = counts.neighbors(others.n), counts.totals.n[codes] - others.n

    def predict(k: int) -> Floats:
        p, n, radius = (values[neighbors.level_of] for values in neighbors.pools(k))
        own = in_pools * (distances <= radius)
        return counts.rates(others, (p - own * positive) / np.maximum(n - own, MIN_WEIGHT_RATIO), k)

    return least_loss_k(predict, positive, weights, _TIE_NATS * counts.weight_of_a_positive)
