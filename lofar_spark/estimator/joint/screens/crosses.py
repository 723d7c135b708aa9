"""The screen for crosses: which two features' frequent IDs explain a residual only together."""

import math

import numpy as np

from lofar_spark.estimator.compiled import compiled
from lofar_spark.estimator.joint.screens.subsample import CELL_RIDGE
from lofar_spark.estimator.joint.terms import BUCKETS
from lofar_spark.metrics import Floats, Ints, Singles


def cross_scores(left: Ints, right: Ints, residuals: Singles, is_same: bool) -> Floats:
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
            weight = 1 / (noise + CELL_RIDGE)
            excess += weight * ((sums[a, b] - own * noise) ** 2 - noise)
            variance += 2 * (weight * noise) ** 2
    return excess / math.sqrt(variance + 1e-30)
