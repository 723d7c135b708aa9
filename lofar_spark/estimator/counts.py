"""How often each ID occurs on `fit` rows, and how often in positive ones."""

from dataclasses import dataclass

import numpy as np

from lofar_spark.estimator.compiled import compiled
from lofar_spark.estimator.lists import Exploded
from lofar_spark.estimator.rows import Fractions
from lofar_spark.metrics import MIN_WEIGHT_RATIO, Floats, Ints, Singles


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
    occurrences = lists.rows, lists.codes, lists.code_count
    if lists.weights is None and fractions is None:
        n, p = _count(*occurrences, labels)
        if weights is None:
            return IdCounts.plain(n, p)
        return IdCounts(n, p, *_weigh(*occurrences, None, weights * (labels >= 0), labels == 1))
    trials, shares = _trials_and_shares(labels, fractions)
    plain = _weigh(*occurrences, lists.weights, trials, shares)
    heavy = (
        plain if weights is None else _weigh(*occurrences, lists.weights, trials * weights, shares)
    )
    return IdCounts.of_fractions(*plain, *heavy)


def occurrence_sizes(
    lists: Exploded, labels: Ints, fractions: Fractions | None
) -> tuple[Floats, Floats]:
    """How many occurrences each entry counts for, and the share of those that is positive."""
    trials, shares = (own[lists.rows] for own in _trials_and_shares(labels, fractions))
    return trials if lists.weights is None else trials * lists.weights, shares


def _trials_and_shares(labels: Ints, fractions: Fractions | None) -> tuple[Floats, Floats]:
    trials = np.where(labels >= 0, fractions.trials if fractions else 1.0, 0.0)
    return trials, fractions.shares if fractions else (labels == 1).astype(np.float64)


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
    rows: Ints, codes: Ints, width: int, own: Singles | None, weights: Floats, shares: np.ndarray
) -> tuple[Floats, Floats]:
    """`own` has a weight for each occurrence. `weights` and the positive `shares` are by row."""
    n, p = np.zeros(width), np.zeros(width)
    for at, code in enumerate(codes):
        weight = weights[rows[at]] * (1.0 if own is None else own[at])
        n[code] += weight
        p[code] += weight * shares[rows[at]]
    return n, p
