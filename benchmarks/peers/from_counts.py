"""A scalar feature's score, from a peer's counts over all rows and the sampled rows' IDs.

A peer need not find the background rows. It counts every row, and the few that are held out are
taken away here.
"""

import numpy as np

from benchmarks.peers.assignment import FIT, SCORE

MIN_NEIGHBORS = 1024
"""With background rows, a pooled rate rests on at least this many IDs."""


def score_from_counts(
    counts: list[np.ndarray], sampled: np.ndarray, roles: np.ndarray, y: np.ndarray, k: int
) -> float:
    """`counts` are the sampled IDs in order, then their n and p, then the totals of both."""
    ids, n, p, all_n, all_p = counts
    codes, is_fit = np.searchsorted(ids, sampled), roles == FIT
    fit_n, fit_p = (np.bincount(codes[is_fit], w, len(ids)) for w in (None, y[is_fit]))
    n, p = (
        total - np.bincount(codes[~is_fit], w, len(ids))
        for total, w in ((n, None), (p, y[~is_fit]))
    )
    prior, base = (all_p - y[~is_fit].sum()) / (all_n - np.count_nonzero(~is_fit)), y[is_fit].mean()
    odds = prior / (1 - prior) * (1 - base) / base

    codes, y = codes[roles == SCORE], y[roles == SCORE]
    neighbors = max(k, MIN_NEIGHBORS) if all_n > len(sampled) else k
    pooled = _times_odds(_pooled(n, fit_n, fit_p, n[codes], neighbors), odds)
    places = np.maximum(n[codes], k)
    rates, half = (p[codes] + (places - n[codes]) * pooled) / places, 0.5 / places
    rates = _times_odds(rates.clip(half.clip(max=prior), 1 - half.clip(max=1 - prior)), 1 / odds)

    def loss(predictions: np.ndarray | float) -> float:
        return -np.log(np.where(y, predictions, 1 - predictions)).mean()

    return (loss(base) - loss(rates)) / loss(y.mean())


def _pooled(
    n: np.ndarray, fit_n: np.ndarray, fit_p: np.ndarray, wanted: np.ndarray, k: int
) -> np.ndarray:
    order = np.flatnonzero(fit_n)[np.argsort(n[fit_n > 0])]
    n, k = n[order], min(k, len(order))
    wanted, places = np.unique(wanted, return_inverse=True)
    first = np.searchsorted(n[: len(n) - k] + n[k:], 2 * wanted)
    radius = np.maximum(wanted - n[first], n[first + k - 1] - wanted)
    low, high = np.searchsorted(n, wanted - radius), np.searchsorted(n, wanted + radius, "right")
    sum_n, sum_p = (np.append(0, counts[order].cumsum()) for counts in (fit_n, fit_p))
    return ((sum_p[high] - sum_p[low]) / (sum_n[high] - sum_n[low]))[places]


def _times_odds(rates: np.ndarray, factor: float) -> np.ndarray:
    return factor * rates / (1 + (factor - 1) * rates)
