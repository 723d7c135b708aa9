"""The local estimator when background rows are counted too, or the sample favours positives.

An ID's own counts come from `fit` and background rows. The sample decides which IDs have such
counts, so whatever is pooled over IDs comes from `fit` occurrences, under the sampling weights.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from lofar_spark.estimator.counts import IdCounts, count_ids
from lofar_spark.estimator.lists import Exploded
from lofar_spark.estimator.neighbors import FrequencyNeighbors, distinct, pooled_by_id
from lofar_spark.estimator.rates import backed_off_rates
from lofar_spark.estimator.rows import Target
from lofar_spark.metrics import MIN_WEIGHT_RATIO, Floats, Ints

MIN_NEIGHBORS = 1024
"""Background counts break the ties in `n`, so K IDs alone would pool only about K `fit` rows.

The error of a rate pooled from m rows costs about 1 / (2 m) nats a row, which is 0.0005 here.
"""


@dataclass(frozen=True)
class LearnedCounts:
    """Counts by code, with a last entry for the IDs that the sample lacks.

    `totals` cover `fit` and background rows, under the user's weights. The other two cover `fit`
    rows: `sampled` under the sampling weights, and `weighted` under both kinds.
    """

    totals: IdCounts
    sampled: IdCounts
    weighted: IdCounts
    min_neighbors: int

    @classmethod
    def of(
        cls, fit: Exploded, labels: Ints, target: Target, background: IdCounts | None
    ) -> "LearnedCounts":
        fit = replace(fit, code_count=fit.code_count + 1)
        count = partial(count_ids, fit, labels, fractions=target.fractions)
        own = weighted = count(target.fit_weights)
        sampled = IdCounts.plain(own.n, own.p)
        if target.sampling_weights is not None:
            own, sampled = count(target.user_weights), count(target.sampling_weights)
        totals = own if background is None else own + background.over(target.mean_user_weight)
        # A row's trials count in `n`, and often go with its rate. The IDs of the lowest `n` are
        # then unlike an unseen one, so all IDs are neighbours.
        has_trials = target.fractions and (target.fractions.trials[labels >= 0] != 1).any()
        return cls(totals, sampled, weighted, len(totals.n) if has_trials else MIN_NEIGHBORS)

    @property
    def plain_prior(self) -> float:
        """The positive rate of all that was counted, without weights."""
        return float(self.totals.p.sum()) / int(self.totals.n.sum())

    @property
    def prior(self) -> float:
        """The same under the user's weights, extremes of which could round it to 0 or 1."""
        return min(max(self.totals.prior, MIN_WEIGHT_RATIO), 1 - MIN_WEIGHT_RATIO)


class Pools:
    """The IDs of `fit` rows, which are near by their totals and pool the given weighted counts."""

    def __init__(self, totals: IdCounts, pooled: IdCounts, least: int) -> None:
        self._least = least
        self._neighbors = FrequencyNeighbors(replace(pooled, n=totals.n * (pooled.n > 0)))

    def around(self, frequencies: Ints, k: int) -> tuple[Floats, Floats, Ints]:
        """For each frequency, its neighbours' weighted `p` and `n`, and the farthest's distance."""
        return self._neighbors.pools(frequencies, max(k, self._least))


def rates_with_background(ids: Ints, counts: LearnedCounts, k: int, by_id: bool) -> Floats:
    """Returns the rate of each code. With `by_id`, IDs are near when their values are."""
    totals = counts.totals
    if by_id:
        pooled = pooled_by_id(counts.weighted, np.append(ids, 0), k)
    else:
        levels, level_of = distinct(totals.n, np.sort(totals.n))
        p, n, _ = Pools(totals, counts.weighted, counts.min_neighbors).around(levels, k)
        pooled = (p / n)[level_of]
    return corrected_rates(totals, pooled, k, counts.prior, counts.weighted.prior)


def corrected_rates(
    counts: IdCounts, pooled: Floats, k: int, prior: float, fit_rate: float
) -> Floats:
    """Backs off at the counts' own level, `prior`, and applies a prior correction to `fit_rate`.

    The reference predicts the rate of the `fit` rows. Without the correction, every frequent ID
    would gain or lose by the difference between the two levels, which is no signal of its own.
    """
    odds_ratio = prior / (1 - prior) * (1 - fit_rate) / fit_rate
    rates = backed_off_rates(counts, _times_odds(pooled.clip(0, 1), odds_ratio), k, prior)
    return _times_odds(rates, 1 / odds_ratio)


def _times_odds(rates: Floats, factor: float) -> Floats:
    return factor * rates / (1 + (factor - 1) * rates)
