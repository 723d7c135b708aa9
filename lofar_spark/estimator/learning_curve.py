"""Whether more rows would change a feature's score.

Both functions take `totals`, the counts that rates are learned from, and `fit`, those of the `fit`
rows under the sampling weights. Neither counts the placeholder, which is code 0.
"""

from lofar_spark.estimator.compiled import compiled
from lofar_spark.estimator.counts import IdCounts
from lofar_spark.metrics import Floats, Ints

MIN_OTHER_OCCURRENCES = 3
"""An ID with fewer is as good as unseen: its own rate could be 0, a half or 1 and nothing else."""
_FREQUENT = 50.0
"""Beyond about this count, an ID's rate is precise enough to weigh as much as any other's."""


def unseen_share(totals: IdCounts, fit: IdCounts) -> float:
    """The share of `fit` occurrences whose ID has hardly any other occurrence."""
    return _unseen_share(totals.n[1:], fit.n[1:])


def rise_on_doubling(totals: IdCounts, fit: IdCounts, gain: float) -> float:
    """The share by which twice the rows would raise a gain, given in nats for each occurrence.

    In a beta-binomial model, an ID with `n` occurrences yields `n / (n + k)` of what its true rate
    would. `k` comes from the method of moments: the covariance of a `fit` occurrence's label with
    the labels of the ID's other occurrences is the variance of the true rates.
    """
    n, p = totals.n[1:], totals.p[1:]
    fit_n, fit_p = fit.weighted_n[1:], fit.weighted_p[1:]
    if not (correlation := _intraclass_correlation(n, p, fit_n, fit_p)) > 0:
        return 0.0
    now, doubled = _reliabilities(n, fit_n, max(1 / correlation - 1, 1e-9))
    # More rows do nothing for a gain that has another source, such as the placeholder.
    whole_gain = max(now, 2 * gain * float(fit.weighted_n.sum()) / correlation)
    # Rounding hides the order in which the IDs were summed.
    return round((doubled - now) / whole_gain, 3)


@compiled
def _unseen_share(n: Ints, fit_n: Ints) -> float:
    unseen = occurrences = 0
    for code in range(len(n)):
        unseen += fit_n[code] * (n[code] <= MIN_OTHER_OCCURRENCES)
        occurrences += fit_n[code]
    return unseen / max(occurrences, 1)


@compiled
def _intraclass_correlation(n: Ints, p: Ints, fit_n: Floats, fit_p: Floats) -> float:
    rate, fit_rate = p.sum() / max(n.sum(), 1), fit_p.sum() / max(fit_n.sum(), 1e-30)
    products = pairs = 0.0
    for code in range(len(n)):
        others = n[code] - 1
        if others > 0:
            weight = 1 / (others + _FREQUENT)
            residual = fit_p[code] - fit_rate * fit_n[code]
            products += weight * (
                residual * (p[code] - rate * others) - fit_p[code] * (1 - fit_rate)
            )
            pairs += weight * fit_n[code] * others
    variance = pairs * fit_rate * (1 - fit_rate)
    return products / variance if variance > 0 else 0.0


@compiled
def _reliabilities(n: Ints, fit_n: Floats, k: float) -> tuple[float, float]:
    now = doubled = 0.0
    for code in range(len(n)):
        others = n[code] - 1
        if others > 0:
            now += fit_n[code] * others / (others + k)
            doubled += fit_n[code] * others / (others + k / 2)
    return now, doubled
