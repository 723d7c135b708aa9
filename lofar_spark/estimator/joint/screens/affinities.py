"""The screen for affinities: which candidates' IDs do better or worse by a history's taste."""

import math

import numpy as np

from lofar_spark.estimator.compiled import compiled
from lofar_spark.estimator.joint.screens.subsample import CELL_RIDGE
from lofar_spark.estimator.joint.tastes import centred, taste_vectors
from lofar_spark.estimator.joint.terms import RANK, Term
from lofar_spark.metrics import Ints, Singles


def weighted_tastes(history: Term, residuals: Singles) -> Singles:
    """[rows, RANK]: each row's residual times its taste."""
    return centred(residuals[:, None] * centred(history.pooled(taste_vectors(history))))


def rows_by_id(candidate: Term) -> tuple[Ints, Ints]:
    """The rows of each ID that occurs twice or more, and where each ID's rows end."""
    counts = np.bincount(candidate.codes)
    kept = np.flatnonzero(counts[candidate.codes] > 1)
    in_order = np.sort(candidate.codes[kept].astype(np.int64) << 32 | candidate.rows[kept])
    return (in_order & 0xFFFFFFFF).astype(np.int32), counts[counts > 1].cumsum()


@compiled
def affinity_score(tastes: Singles, rows: Ints, ends: Ints) -> float:
    """A z-score of how much longer the IDs' sums of weighted tastes are than by chance."""
    sums, squares = np.empty(RANK, np.float32), np.empty(RANK, np.float32)
    excess, variance, start = 0.0, 0.0, 0
    for end in ends:
        sums[:], squares[:] = 0, 0
        for at in range(start, end):
            row = np.uint32(rows[at])
            for k in range(RANK):
                sums[k] += tastes[row, k]
                squares[k] += tastes[row, k] ** 2
        weight, pairs, start = 1 / (squares.mean() + CELL_RIDGE), 1 - 1 / (end - start), end
        for k in range(RANK):
            excess += weight * (sums[k] ** 2 - squares[k])
            variance += 2 * pairs * (weight * squares[k]) ** 2
    return excess / math.sqrt(variance + 1e-30)
