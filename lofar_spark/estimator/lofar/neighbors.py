"""The pooled rate of the K training IDs nearest to a rare one."""

import numpy as np

from lofar_spark.estimator.counts import IdCounts
from lofar_spark.metrics import Floats, Ints

_MAX_TABLE = 1 << 24
"""The largest count that is looked up in a table, which then takes 128 MB of address space."""


class FrequencyNeighbors:
    """IDs are near when they occur about equally often. All ties are neighbours.

    It finds at least `least` neighbours for each of `frequencies`, among the IDs of `counts`.
    """

    def __init__(self, counts: IdCounts, frequencies: Ints, least: int = 1) -> None:
        self._known, known_of = _distinct(counts.n)
        self._sorted = self._known.repeat(np.bincount(known_of) * (self._known > 0))
        self._n = _running_total(np.bincount(known_of, counts.weighted_n))
        self._p = _running_total(np.bincount(known_of, counts.weighted_p))
        self._levels, self.level_of = _distinct(frequencies)
        self._least = least

    def pooled_rates(self, k: int) -> Floats:
        p, n, _ = self.pools(k)
        return (p / n)[self.level_of]

    def pools(self, k: int) -> tuple[Floats, Floats, Ints]:
        """For each distinct frequency, its neighbours' weighted `p` and `n`, and their radius."""
        k, levels = min(max(k, self._least), len(self._sorted)), self._levels
        first = _nearest_window(self._sorted, levels, k)
        radius = np.maximum(levels - self._sorted[first], self._sorted[first + k - 1] - levels)
        low = np.searchsorted(self._known, levels - radius, "left")
        high = np.searchsorted(self._known, levels + radius, "right")
        return self._p[high] - self._p[low], self._n[high] - self._n[low], radius


def pooled_by_frequency(counts: IdCounts, k: int) -> Floats:
    return FrequencyNeighbors(counts, counts.n).pooled_rates(k)


def pooled_by_id(counts: IdCounts, ids: Ints, k: int) -> Floats:
    """IDs are near when their values are. Of two that are equally near, the lower is taken."""
    seen = np.flatnonzero(counts.n)
    seen = seen[np.argsort(ids[seen])]
    k = min(k, len(seen))
    first = _nearest_window(ids[seen], ids, k)
    n, p = _running_total(counts.weighted_n[seen]), _running_total(counts.weighted_p[seen])
    return (p[first + k] - p[first]) / (n[first + k] - n[first])


def _distinct(counts: Ints) -> tuple[Ints, Ints]:
    """`np.unique` with its inverse, for counts, without the slow argsort."""
    in_order = np.sort(counts)
    levels = in_order[np.append(True, in_order[1:] != in_order[:-1])]
    if levels[-1] > _MAX_TABLE:
        return levels, np.searchsorted(levels, counts)
    index = np.empty(levels[-1] + 1, np.intp)
    index[levels] = np.arange(len(levels))
    return levels, index[counts]


def _nearest_window(values: Ints, queries: Ints, k: int) -> Ints:
    """Where the k sorted values nearest to each query start.

    A window moves right while the query is past the midpoint of the value that would leave and
    the one that would enter.
    """
    leaving, entering = values[:-k], values[k:]
    # The plain sum could overflow 64 bits.
    return np.searchsorted((leaving & entering) + ((leaving ^ entering) >> 1), queries)


def _running_total(values: np.ndarray) -> Floats:
    return np.concatenate([[0.0], np.cumsum(values)])
