"""The local estimator when background rows are counted too, or the sample favours positives.

An ID's own counts come from `fit` and background rows. The sample decides which IDs have such
counts, so whatever is pooled over IDs comes from `fit` occurrences, under the sampling weights.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from lofar_spark.estimator.counts import IdCounts, count_ids
from lofar_spark.estimator.lists import Exploded
from lofar_spark.estimator.lofar.neighbors import FrequencyNeighbors, pooled_by_id
from lofar_spark.estimator.lofar.rates import backed_off_rates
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

    def unweighted(self) -> "LearnedCounts":
        """The same counts without the user's weights."""
        totals = IdCounts.plain(self.totals.n, self.totals.p)
        return replace(self, totals=totals, weighted=self.sampled)

    @property
    def weight_of_a_positive(self) -> float:
        """A favoured positive weighs less in the loss, but is as much evidence as any other."""
        return float(self.sampled.weighted_p.sum() / self.sampled.p.sum())

    def neighbors(self, frequencies: Ints) -> FrequencyNeighbors:
        """The IDs of `fit` rows, which are near by their totals and pool their `fit` counts."""
        pooled = replace(self.weighted, n=self.totals.n * (self.weighted.n > 0))
        return FrequencyNeighbors(pooled, frequencies, self.min_neighbors)

    def rates(self, own: IdCounts, pooled: Floats, k: int) -> Floats:
        """Backs off at the rate of the totals, and applies a prior correction to that of `fit`.

        The reference predicts the rate of the `fit` rows. Without the correction, every frequent
        ID would gain or lose by the difference between the two, which is no signal of its own.
        """
        # Extreme weights could round the rate to 0 or 1.
        prior = min(max(self.totals.prior, MIN_WEIGHT_RATIO), 1 - MIN_WEIGHT_RATIO)
        odds_ratio = prior / (1 - prior) * (1 - self.weighted.prior) / self.weighted.prior
        rates = backed_off_rates(own, _times_odds(pooled.clip(0, 1), odds_ratio), k, prior)
        return _times_odds(rates, 1 / odds_ratio)


def rates_with_background(ids: Ints, counts: LearnedCounts, k: int, by_id: bool) -> Floats:
    """Returns the rate of each code. With `by_id`, IDs are near when their values are."""
    if by_id:
        return counts.rates(counts.totals, pooled_by_id(counts.weighted, np.append(ids, 0), k), k)
    return counts.rates(counts.totals, counts.neighbors(counts.totals.n).pooled_rates(k), k)


def _times_odds(rates: Floats, factor: float) -> Floats:
    return factor * rates / (1 + (factor - 1) * rates)
