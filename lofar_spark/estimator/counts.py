"""How often each ID occurs on `fit` rows, and how often in positive ones."""

from dataclasses import dataclass, replace

import numpy as np

from lofar_spark.estimator.compiled import compiled
from lofar_spark.estimator.lists import Exploded
from lofar_spark.metrics import MIN_WEIGHT_RATIO, Floats, Ints


@dataclass(frozen=True)
class IdCounts:
    """By code: occurrences `n`, those in positive rows `p`, and the weighted forms of both."""

    n: Ints
    p: Ints
    weighted_n: Floats
    weighted_p: Floats

    @classmethod
    def plain(cls, n: Ints, p: Ints) -> "IdCounts":
        return cls(n, p, n.astype(np.float64), p.astype(np.float64))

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


def count_ids(lists: Exploded, labels: Ints, weights: Floats | None) -> IdCounts:
    counts = IdCounts.plain(*_count(lists.rows, lists.codes, lists.code_count, labels))
    if weights is None:
        return counts
    n, p = _weigh(lists.rows, lists.codes, lists.code_count, labels, weights)
    return replace(counts, weighted_n=n, weighted_p=p)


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
