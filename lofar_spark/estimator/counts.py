"""How often each ID occurs on `fit` rows, and how often in positive ones."""

from dataclasses import dataclass, replace

import numpy as np

from lofar_spark.estimator.compiled import compiled
from lofar_spark.estimator.lists import Exploded
from lofar_spark.estimator.rows import Fractions
from lofar_spark.metrics import MIN_WEIGHT_RATIO, Floats, Ints


@dataclass(frozen=True)
class IdCounts:
    """By code: occurrences `n`, those in positive rows `p`, and the weighted forms of both.

    `p` has fractions only if IDs have weights or the label is a share.
    """

    n: Ints
    p: np.ndarray
    weighted_n: Floats
    weighted_p: Floats

    @classmethod
    def plain(cls, n: Ints, p: np.ndarray) -> "IdCounts":
        return cls(n, p, n.astype(np.float64), p.astype(np.float64))

    @classmethod
    def of_fractions(
        cls, n: Floats, p: Floats, weighted_n: Floats, weighted_p: Floats
    ) -> "IdCounts":
        """Rounds `n`, by which IDs find their neighbours, and keeps each ID's rate."""
        whole = np.maximum(np.rint(n), n > 0)
        scale = np.divide(whole, n, out=np.zeros(len(n)), where=n > 0)
        return cls(whole.astype(np.int64), p * scale, weighted_n, weighted_p)

    def __add__(self, more: "IdCounts") -> "IdCounts":
        weighted = self.weighted_n + more.weighted_n, self.weighted_p + more.weighted_p
        return IdCounts(self.n + more.n, self.p + more.p, *weighted)

    def over(self, unit: float) -> "IdCounts":
        """The counts with their weights in this unit, and bounded so that sums stay finite."""
        n = np.clip(self.weighted_n, self.n * MIN_WEIGHT_RATIO * unit, None)
        with np.errstate(over="ignore"):
            scaled = np.minimum(n / unit, self.n / MIN_WEIGHT_RATIO)
        rates = np.divide(self.weighted_p, n, out=np.zeros(len(n)), where=n > 0)
        return IdCounts(self.n, self.p, scaled, scaled * rates)

    def __sub__(self, part: "IdCounts") -> "IdCounts":
        n, p = self.n - part.n, self.p - part.p
        # Where nothing remains, rounding must not leave any weight.
        weighted_n = (self.weighted_n - part.weighted_n) * (n > 0)
        return IdCounts(n, p, weighted_n, (self.weighted_p - part.weighted_p) * (p > 0))

    @property
    def prior(self) -> float:
        return float(self.weighted_p.sum() / self.weighted_n.sum())


def count_ids(
    lists: Exploded, labels: Ints, weights: Floats | None, fractions: Fractions | None = None
) -> IdCounts:
    if lists.weights is not None or fractions:
        sizes, shares = occurrence_sizes(lists, labels, fractions)
        heavy = sizes if weights is None else sizes * weights[lists.rows]
        parts = sizes, sizes * shares, heavy, heavy * shares
        sums = (np.bincount(lists.codes, part, lists.code_count).astype(float) for part in parts)
        return IdCounts.of_fractions(*sums)
    counts = IdCounts.plain(*_count(lists.rows, lists.codes, lists.code_count, labels))
    if weights is None:
        return counts
    n, p = _weigh(lists.rows, lists.codes, lists.code_count, labels, weights)
    return replace(counts, weighted_n=n, weighted_p=p)


def occurrence_sizes(
    lists: Exploded, labels: Ints, fractions: Fractions | None
) -> tuple[Floats, Floats]:
    """How many occurrences each entry counts for, and the share of those that is positive."""
    trials = np.where(labels >= 0, fractions.trials if fractions else 1.0, 0.0)[lists.rows]
    shares = fractions.shares if fractions else (labels == 1).astype(np.float64)
    return trials if lists.weights is None else trials * lists.weights, shares[lists.rows]


@compiled
def _count(rows: Ints, codes: Ints, code_count: int, labels: Ints) -> tuple[Ints, Ints]:
    # One 64-bit cell holds both counts, so an occurrence costs a single write. A sample
    # has fewer than 2**31 occurrences, so neither half overflows.
    steps = np.array([0, 1 << 32, (1 << 32) + 1])
    cells = np.zeros(code_count, np.int64)
    for at in range(len(codes)):
        cells[np.uint32(codes[at])] += steps[np.uint8(labels[np.uint32(rows[at])] + 1)]
    return cells >> 32, cells & 0xFFFFFFFF


@compiled
def _weigh(
    rows: Ints, codes: Ints, code_count: int, labels: Ints, weights: Floats
) -> tuple[Floats, Floats]:
    n, p = np.zeros(code_count), np.zeros(code_count)
    for at, code in enumerate(codes):
        row = rows[at]
        n[code] += weights[row] * (labels[row] >= 0)
        p[code] += weights[row] * (labels[row] == 1)
    return n, p
