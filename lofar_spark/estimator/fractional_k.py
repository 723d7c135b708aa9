"""Chooses K when IDs have weights or a label is a share, so that counts are no whole numbers."""

import math

import numpy as np

from lofar_spark.estimator.background_k import TIE_NATS, weight_of_a_positive
from lofar_spark.estimator.background_rates import LearnedCounts, Pools, corrected_rates
from lofar_spark.estimator.counts import IdCounts, occurrence_sizes
from lofar_spark.estimator.lists import Exploded
from lofar_spark.estimator.neighbors import distinct
from lofar_spark.estimator.rates import K_CHOICES, log_loss, with_least_loss
from lofar_spark.estimator.rows import Target
from lofar_spark.metrics import MIN_WEIGHT_RATIO, Ints

_MAX_OCCURRENCES = 300_000
"""No histogram can stand for fractional cases, so the loss is taken on evenly spaced rows."""


def k_for_fractions(counts: LearnedCounts, fit: Exploded, labels: Ints, target: Target) -> int:
    """The K with the least leave-one-row-out log loss. A row leaves with all its trials."""
    sizes, shares = occurrence_sizes(fit, labels, target.fractions)
    chosen = (sizes > 0) & (fit.rows % math.ceil(len(sizes) / _MAX_OCCURRENCES) == 0)
    if not chosen.any():
        return int(K_CHOICES[-1])
    pairs = fit.rows[chosen].astype(np.int64) << 32 | fit.codes[chosen]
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
    levels, level_of = distinct(n, np.sort(n))
    pools, losses = Pools(totals, counts.weighted, counts.min_neighbors), {}
    for k in K_CHOICES:
        pooled_p, pooled_n, radius = (values[level_of] for values in pools.around(levels, k))
        left_out = in_pools * (totals.n[codes] - n <= radius)
        pooled = (pooled_p - left_out * shares) / np.maximum(pooled_n - left_out, MIN_WEIGHT_RATIO)
        rates = corrected_rates(others, pooled, k, counts.prior, counts.weighted.prior)
        losses[k] = log_loss(rates, shares, in_pools)
    return with_least_loss(losses, TIE_NATS * weight_of_a_positive(counts.sampled))
