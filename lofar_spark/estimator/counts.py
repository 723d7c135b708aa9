"""How often each ID occurs on `fit` rows, and how often in positive ones."""

from dataclasses import dataclass, replace

import numpy as np

from lofar_spark.estimator.compiled import compiled
from lofar_spark.estimator.lists import Exploded
from lofar_spark.estimator.rows import Target
from lofar_spark.metrics import Floats, Ints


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

    @property
    def prior(self) -> float:
        return float(self.weighted_p.sum() / self.weighted_n.sum())


def count_ids(fit: Exploded, target: Target) -> IdCounts:
    counts = IdCounts.plain(*_count(fit.rows, fit.codes, fit.code_count, target.fit_labels))
    if target.fit_weights is None:
        return counts
    n, p = _weigh(fit.rows, fit.codes, fit.code_count, target.fit_labels, target.fit_weights)
    return replace(counts, weighted_n=n, weighted_p=p)


@compiled
def _count(rows: Ints, codes: Ints, code_count: int, labels: Ints) -> tuple[Ints, Ints]:
    # One 64-bit cell holds both counts, so an occurrence costs a single write.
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
