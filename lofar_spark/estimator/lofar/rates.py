"""The local estimator: a positive rate for each ID (the paper's stage 4)."""

import numpy as np

from lofar_spark.estimator.counts import IdCounts
from lofar_spark.metrics import Floats


def backed_off_rates(counts: IdCounts, pooled: Floats, k: int, prior: float) -> Floats:
    """Neighbours fill the places, out of K, that an ID's own occurrences leave open."""
    open_places = np.maximum(k - counts.n, 0)
    rates = (counts.weighted_p + open_places * pooled) / (counts.weighted_n + open_places)
    # A rate of 0 or 1 counts as half an occurrence.
    half = 0.5 / np.maximum(counts.n, k)
    clipped: Floats = rates.clip(np.minimum(prior, half), 1 - np.minimum(1 - prior, half))
    return clipped
