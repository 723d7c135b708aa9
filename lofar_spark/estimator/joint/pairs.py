"""The screen for pairs: which two features' frequent IDs explain a residual only together."""

import math
from dataclasses import dataclass

import numpy as np

from lofar_spark.estimator.compiled import compiled
from lofar_spark.estimator.joint.prediction import Prediction
from lofar_spark.estimator.joint.results import ScreenSize
from lofar_spark.estimator.joint.terms import BUCKETS
from lofar_spark.metrics import Floats, Ints, Singles

MAX_VISITS = 10**10
"""The screen's cap, in pairs times rows."""
MAX_ROWS, MIN_ROWS = 200_000, 10_000
_CELL_RIDGE = 20.0


def screen_size(features: int, rows: int) -> ScreenSize:
    """Meets the cap by taking fewer rows and, if that is not enough, fewer features."""
    features = min(features, math.isqrt(2 * MAX_VISITS // MIN_ROWS))
    return ScreenSize(features, min(rows, MAX_ROWS, MAX_VISITS // max(math.comb(features, 2), 1)))


@dataclass(frozen=True)
class Subsample:
    """Some fitted rows, with residuals that are scaled to stand for all of them."""

    rows: Ints
    residuals: Singles

    @classmethod
    def of(cls, prediction: Prediction, size: int) -> "Subsample":
        """Priority sampling: a row counts by its residual, so a rare label keeps its positives."""
        residuals = prediction.fit_derivatives[0]
        priorities = np.abs(residuals) / (1 - np.random.default_rng(0).random(len(residuals)))
        cut = np.partition(priorities, -size - 1)[-size - 1] if size < len(residuals) else 0.0
        rows = np.flatnonzero(priorities > cut)
        scaled = np.copysign(np.maximum(np.abs(residuals[rows]), cut), residuals[rows])
        return cls(rows, (scaled / np.sqrt(np.square(scaled).mean())).astype(np.float32))


def interactions(left: Ints, right: Ints, residuals: Singles, is_same: bool) -> Floats:
    """For each row of buckets on the left and each on the right, a z-score of their interaction.

    When both sides are the same, only the part above the diagonal is filled in.
    """
    return _interactions(left, right, (residuals + 1j * residuals**2).astype(np.complex64), is_same)


@compiled
def _interactions(left: Ints, right: Ints, moments: np.ndarray, is_same: bool) -> Floats:
    # A complex cell holds the sum of residuals and of their squares, so a row costs one addition.
    scores = np.zeros((len(left), len(right)))
    cells = np.empty(BUCKETS * BUCKETS, np.complex64)
    for a in range(len(left)):
        starts = left[a].astype(np.uint16) * np.uint16(BUCKETS)
        for b in range(a + 1 if is_same else 0, len(right)):
            cells[:], columns = 0, right[b]
            for row in range(len(moments)):
                cells[np.uint16(starts[row] + columns[row])] += moments[row]
            square = cells.reshape(BUCKETS, BUCKETS)
            scores[a, b] = _excess(square.real, square.imag)
    return scores


@compiled
def _excess(sums: Singles, squares: Singles) -> float:
    """A z-score for overdispersion of the cells' sums, with each side's main effects removed."""
    row_sums, row_squares, column_sums, column_squares = np.zeros((4, BUCKETS))
    for a in range(BUCKETS):
        for b in range(BUCKETS):
            row_sums[a] += sums[a, b]
            row_squares[a] += squares[a, b]
            column_sums[b] += sums[a, b]
            column_squares[b] += squares[a, b]
    of_row, of_column = row_sums / (row_squares + 1e-30), column_sums / (column_squares + 1e-30)
    excess = variance = 0.0
    for a in range(BUCKETS):
        for b in range(BUCKETS):
            noise, own = squares[a, b], of_row[a] + of_column[b]
            weight = 1 / (noise + _CELL_RIDGE)
            excess += weight * ((sums[a, b] - own * noise) ** 2 - noise)
            variance += 2 * (weight * noise) ** 2
    return excess / math.sqrt(variance + 1e-30)
