"""The local estimator when background rows are counted too, or the sample favours positives.

An ID's own counts come from `fit` and background rows. The sample decides which IDs have such
counts, so whatever is pooled over IDs comes from `fit` occurrences, under the sampling weights.
"""

from dataclasses import dataclass, replace

import numpy as np

from lofar_spark.config.rank import EstimatorSettings
from lofar_spark.estimator.counts import IdCounts, count_ids
from lofar_spark.estimator.lists import Exploded, Tally
from lofar_spark.estimator.neighbors import FrequencyNeighbors, distinct, pooled_by_id
from lofar_spark.estimator.rates import K_CHOICES, backed_off_rates, log_loss, with_least_loss
from lofar_spark.estimator.rows import Target
from lofar_spark.metrics import MIN_WEIGHT_RATIO, Bools, Floats, Ints

_TIE_NATS = 2.0
"""Losses this close tie. It is the margin of a likelihood-ratio test at two standard errors."""


@dataclass(frozen=True)
class LearnedCounts:
    """Counts by code, with a last entry for the IDs that the sample lacks.

    `totals` cover `fit` and background rows, under the user's weights. The other two cover `fit`
    rows: `sampled` under the sampling weights, and `weighted` under both kinds.
    """

    totals: IdCounts
    sampled: IdCounts
    weighted: IdCounts

    @classmethod
    def of(
        cls, fit: Exploded, labels: Ints, target: Target, background: IdCounts | None
    ) -> "LearnedCounts":
        fit = replace(fit, code_count=fit.code_count + 1)
        own = weighted = count_ids(fit, labels, target.fit_weights)
        sampled = IdCounts.plain(own.n, own.p)
        if target.sampling_weights is not None:
            own = count_ids(fit, labels, target.user_weights)
            sampled = count_ids(fit, labels, target.sampling_weights)
        totals = own if background is None else own + background.over(target.mean_user_weight)
        return cls(totals, sampled, weighted)

    @property
    def odds_ratio(self) -> float:
        """The odds of a positive in all that was counted, over those in the `fit` rows."""
        positives, occurrences = int(self.totals.p.sum()), int(self.totals.n.sum())
        rate = self.sampled.prior
        return positives / (occurrences - positives) * (1 - rate) / rate

    def neighbors(self, pooled: IdCounts) -> FrequencyNeighbors:
        """The IDs of `fit` rows, which are near by their totals and pool these weighted counts."""
        return FrequencyNeighbors(replace(pooled, n=self.totals.n * (pooled.n > 0)))


def rates_with_background(
    ids: Ints, counts: LearnedCounts, tally: Tally, labels: Ints, settings: EstimatorSettings
) -> tuple[int, Floats]:
    """Returns K, and the rate of each code."""
    k = _choose_k(counts, tally, labels) if settings.k == "auto" else settings.k
    totals = counts.totals
    if settings.neighbors == "id":
        pooled = pooled_by_id(counts.weighted, np.append(ids, 0), k)
    else:
        levels, level_of = distinct(totals.n, np.sort(totals.n))
        pooled = counts.neighbors(counts.weighted).pooled_rates(levels, k)[level_of]
    # One extreme weight in the background could round the prior to 0 or 1.
    prior = min(max(totals.prior, MIN_WEIGHT_RATIO), 1 - MIN_WEIGHT_RATIO)
    return k, _corrected_rates(totals, pooled, k, prior, counts.odds_ratio)


def _corrected_rates(
    counts: IdCounts, pooled: Floats, k: int, prior: float, odds_ratio: float
) -> Floats:
    """Backs off at the counts' own level, and applies a prior correction to that of `fit` rows.

    The reference predicts the rate of the `fit` rows. Without the correction, every frequent ID
    would gain or lose by the difference between the two levels, which is no signal of its own.
    """
    rates = backed_off_rates(counts, _times_odds(pooled.clip(0, 1), odds_ratio), k, prior)
    return _times_odds(rates, 1 / odds_ratio)


def _times_odds(rates: Floats, factor: float) -> Floats:
    return factor * rates / (1 + (factor - 1) * rates)


def _choose_k(counts: LearnedCounts, tally: Tally, labels: Ints) -> int:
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
    neighbors, odds_ratio = counts.neighbors(sampled), counts.odds_ratio
    prior = int(totals.p.sum()) / int(totals.n.sum())
    losses: dict[int, float] = {}
    for k in K_CHOICES:
        p, n, radius = neighbors.pools(levels, k)
        left_out = own * (times <= radius[level_of])
        pooled = (p[level_of] - left_out * positive) / (n[level_of] - left_out)
        rates = _corrected_rates(others, pooled, k, prior, odds_ratio)
        losses[k] = log_loss(rates, positive, weights)
    # A favoured positive weighs less in the loss, but is as much evidence as any other.
    return with_least_loss(losses, _TIE_NATS * sampled.weighted_p.sum() / sampled.p.sum())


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
