"""The local estimator: a positive rate for each ID (the paper's stage 4)."""

import numpy as np

from lofar_spark.estimator.counts import IdCounts
from lofar_spark.estimator.lists import Tally
from lofar_spark.estimator.neighbors import FrequencyNeighbors, distinct
from lofar_spark.metrics import Bools, Floats, Ints, log_losses

K_CHOICES = tuple(2**power for power in range(2, 17))
_TIE = 1e-12


def backed_off_rates(counts: IdCounts, pooled: Floats, k: int, prior: float) -> Floats:
    """Neighbours fill the places, out of K, that an ID's own occurrences leave open."""
    open_places = np.maximum(k - counts.n, 0)
    rates = (counts.weighted_p + open_places * pooled) / (counts.weighted_n + open_places)
    # A rate of 0 or 1 counts as half an occurrence.
    half = 0.5 / np.maximum(counts.n, k)
    clipped: Floats = rates.clip(np.minimum(prior, half), 1 - np.minimum(1 - prior, half))
    return clipped


def choose_k(counts: IdCounts, tally: Tally, fit_labels: Ints) -> int:
    """The K with the least leave-one-row-out log loss on `fit` rows, which `counts` describe."""
    plain = IdCounts.plain(counts.n, counts.p)
    neighbors, prior = FrequencyNeighbors(plain), plain.prior
    others, positive, weights = _left_out_cases(plain, tally, fit_labels)
    frequencies, frequency_of = distinct(others.n, np.sort(others.n))

    losses: dict[int, float] = {}
    for k in K_CHOICES:
        pooled = neighbors.pooled_rates(frequencies, k)[frequency_of]
        rates = backed_off_rates(others, pooled, k, prior)
        losses[k] = log_loss(rates, positive, weights)
    return with_least_loss(losses)


def log_loss(rates: Floats, positive: Bools | Floats, weights: Floats | Ints) -> float:
    return float((weights * log_losses(rates, positive)).sum())


def with_least_loss(losses: dict[int, float], margin: float = 0.0) -> int:
    """The largest K whose loss is the least, up to rounding and the margin."""
    least = min(losses.values())
    return max(k for k, loss in losses.items() if loss <= least * (1 + _TIE) + margin)


def _left_out_cases(
    counts: IdCounts, tally: Tally, fit_labels: Ints
) -> tuple[IdCounts, Bools, Ints]:
    """The histogram of (counts without one row, that row's label), weighted by occurrences."""
    labelled = fit_labels[tally.repeat_rows] >= 0
    codes, times = tally.repeat_codes[labelled], tally.repeat_counts[labelled].astype(np.int64)
    labels = fit_labels[tally.repeat_rows[labelled]].astype(np.int64)

    # Rows that hold an ID once: all its occurrences, less those in rows that repeat it.
    cells, ids_in_cell = np.unique(counts.n << 32 | counts.p, return_counts=True)
    n, p = cells >> 32, cells & 0xFFFFFFFF
    once = np.stack([n - p, p]) * ids_in_cell
    kinds, rows_of_kind = np.unique(
        codes.astype(np.int64) << 32 | times << 1 | labels, return_counts=True
    )
    code, c, y = kinds >> 32, (kinds & 0xFFFFFFFF) >> 1, kinds & 1
    cell = np.searchsorted(cells, counts.n[code] << 32 | counts.p[code])
    np.subtract.at(once, (y, cell), c * rows_of_kind)

    label, single = np.nonzero(once)
    others = IdCounts.plain(
        np.concatenate([n[single] - 1, n[cell] - c]),
        np.concatenate([p[single] - label, p[cell] - c * y]),
    )
    weights = np.concatenate([once[label, single], c * rows_of_kind])
    return others, np.concatenate([label, y]) == 1, weights
