"""Whether more rows would change a feature's score.

Both functions take `totals`, the counts that rates are learned from, and `fit`, those of the `fit`
rows under the sampling weights. Neither counts the placeholder, which is code 0.
"""

import numpy as np

from lofar_spark.estimator.counts import IdCounts

MIN_OTHER_OCCURRENCES = 3
"""An ID with fewer is as good as unseen: its own rate could be 0, a half or 1 and nothing else."""
_FREQUENT = 50.0
"""Beyond about this count, an ID's rate is precise enough to weigh as much as any other's."""


def unseen_share(totals: IdCounts, fit: IdCounts) -> float:
    """The share of `fit` occurrences whose ID has hardly any other occurrence."""
    unseen = fit.n[1:] * (totals.n[1:] <= MIN_OTHER_OCCURRENCES)
    return int(unseen.sum()) / max(int(fit.n[1:].sum()), 1)


def rise_on_doubling(totals: IdCounts, fit: IdCounts, gain: float) -> float:
    """The share by which twice the rows would raise a gain, given in nats for each occurrence.

    In a beta-binomial model, an ID with `n` occurrences yields `n / (n + k)` of what its true rate
    would. `k` comes from the method of moments: the covariance of a `fit` occurrence's label with
    the labels of the ID's other occurrences is the variance of the true rates.
    """
    rate = totals.p[1:].sum() / max(totals.n[1:].sum(), 1)
    fit_rate = fit.weighted_p[1:].sum() / max(fit.weighted_n[1:].sum(), 1e-30)
    codes = 1 + np.flatnonzero(totals.n[1:] > 1)
    others, fit_n, fit_p = totals.n[codes] - 1, fit.weighted_n[codes], fit.weighted_p[codes]
    products = (fit_p - fit_rate * fit_n) * (totals.p[codes] - rate * others)
    covariance = ((products - fit_p * (1 - fit_rate)) / (others + _FREQUENT)).sum()

    def reliability(k: float) -> float:
        return float((fit_n * others / (others + k)).sum())

    variance = reliability(_FREQUENT) * fit_rate * (1 - fit_rate)
    if variance <= 0 or (correlation := float(covariance / variance)) <= 0:
        return 0.0
    k = max(1 / correlation - 1, 1e-9)
    # More rows do nothing for a gain that has another source, such as the placeholder.
    whole_gain = max(reliability(k), 2 * gain * float(fit.weighted_n.sum()) / correlation)
    # Rounding hides the order in which the IDs were summed.
    return round((reliability(k / 2) - reliability(k)) / whole_gain, 3)
