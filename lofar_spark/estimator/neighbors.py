"""The pooled rate of the K training IDs nearest to a rare one."""

import numpy as np

from lofar_spark.estimator.compiled import compiled
from lofar_spark.estimator.counts import IdCounts
from lofar_spark.metrics import Floats, Ints

_MAX_TABLE = 1 << 24
"""The largest count that is looked up in a table, which then takes 128 MB of address space."""


class FrequencyNeighbors:
    """IDs are near when they occur about equally often. All ties are neighbours."""

    def __init__(self, counts: IdCounts) -> None:
        frequencies = np.sort(counts.n)
        self._sorted = frequencies[np.searchsorted(frequencies, 1) :]
        self.levels, self.level_of = distinct(counts.n, frequencies)
        self._n = _running_total(np.bincount(self.level_of, counts.weighted_n))
        self._p = _running_total(np.bincount(self.level_of, counts.weighted_p))

    def pooled_rates(self, frequencies: Ints, k: int) -> Floats:
        p, n, _ = self.pools(frequencies, k)
        return p / n

    def pools(self, frequencies: Ints, k: int) -> tuple[Floats, Floats, Ints]:
        """For each frequency, its neighbours' weighted `p` and `n`, and the farthest's distance."""
        k = min(k, len(self._sorted))
        first = _nearest_window(self._sorted, frequencies, k)
        radius = np.maximum(
            frequencies - self._sorted[first], self._sorted[first + k - 1] - frequencies
        )
        low = np.searchsorted(self.levels, frequencies - radius, "left")
        high = np.searchsorted(self.levels, frequencies + radius, "right")
        return self._p[high] - self._p[low], self._n[high] - self._n[low], radius


def pooled_by_frequency(counts: IdCounts, k: int) -> Floats:
    neighbors = FrequencyNeighbors(counts)
    return neighbors.pooled_rates(neighbors.levels, k)[neighbors.level_of]


def pooled_by_id(counts: IdCounts, ids: Ints, k: int) -> Floats:
    """IDs are near when their values are. Of two that are equally near, the lower is taken."""
    seen = np.flatnonzero(counts.n)
    seen = seen[np.argsort(ids[seen])]
    k = min(k, len(seen))
    first = _nearest_window(ids[seen], ids, k)
    n, p = _running_total(counts.weighted_n[seen]), _running_total(counts.weighted_p[seen])
    return (p[first + k] - p[first]) / (n[first + k] - n[first])


def distinct(counts: Ints, in_order: Ints) -> tuple[Ints, Ints]:
    """`np.unique` with its inverse, for counts, without the slow argsort."""
    levels = in_order[np.append(True, in_order[1:] != in_order[:-1])]
    if levels[-1] > _MAX_TABLE:
        return levels, np.searchsorted(levels, counts)
    index = np.empty(levels[-1] + 1, np.intp)
    index[levels] = np.arange(len(levels))
    return levels, index[counts]


@compiled
def _nearest_window(values: Ints, queries: Ints, k: int) -> Ints:
    """Where the k sorted values nearest to each query start.

    A window moves right while the query is past the midpoint of the value that would leave and
    the one that would enter.
    """
    firsts = np.empty(len(queries), np.int64)
    for at, query in enumerate(queries):
        low, high = 0, len(values) - k
        while low < high:
            middle = (low + high) // 2
            leaving, entering = values[middle], values[middle + k]
            # The plain sum could overflow 64 bits.
            is_past = query > (leaving & entering) + ((leaving ^ entering) >> 1)
            low, high = (middle + 1, high) if is_past else (low, middle)
        firsts[at] = low
    return firsts


def _running_total(values: np.ndarray) -> Floats:
    return np.concatenate([[0.0], np.cumsum(values)])
