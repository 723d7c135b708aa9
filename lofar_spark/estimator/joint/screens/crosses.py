"""The screen for crosses: which two features' frequent IDs explain a residual only together."""

import math

import numpy as np

from lofar_spark.estimator.compiled import compiled
from lofar_spark.estimator.joint.fitting.terms import BUCKETS
from lofar_spark.estimator.joint.screens.subsample import CELL_RIDGE, MAX_ROWS
from lofar_spark.estimator.lists import count_codes
from lofar_spark.metrics import Floats, Ints, Singles

_UNIT = 2**31 // (2 * MAX_ROWS)
"""Residuals have a mean square of 1, so their sums fit into 32 bits in this fixed point."""


def cross_scores(left: Ints, right: Ints, residuals: Singles, is_same: bool) -> Floats:
    """For each row of buckets on the left and each on the right, a z-score of their interaction.

    When both sides are the same, only the part above the diagonal is filled in.
    """
    # One integer holds a residual and its square in fixed point, so a row costs one addition.
    sums, squares = (np.rint(own * _UNIT).astype(np.int64) for own in (residuals, residuals**2))
    moments, by_row = sums << 32 | squares, np.ascontiguousarray(right.T)
    totals = _cells(np.arange(len(moments)), np.zeros_like(left[0]), by_row, moments, 0)[0]
    scores = np.zeros((len(left), len(right)))
    for a, buckets in enumerate(left):
        # The commonest bucket, which is often the placeholder, is what the others leave over.
        first, commonest = a + 1 if is_same else 0, int(count_codes(buckets, BUCKETS).argmax())
        cells = _cells(np.flatnonzero(buckets != commonest), buckets, by_row, moments, first)
        cells[commonest] = totals - cells.sum(axis=0)
        scores[a, first:] = [_excess(cells[:, b]) for b in range(first, len(right))]
    return scores


@compiled
def _cells(rows: Ints, left: Ints, right: Ints, moments: Ints, first: int) -> Ints:
    """[left bucket, right feature, its bucket]. `right` is [rows, features]."""
    cells = np.zeros((BUCKETS, right.shape[1], BUCKETS), np.int64)
    for row in rows:
        bucket, moment = np.uint8(left[row]), moments[row]
        # Each feature has cells of its own, so no addition waits for the one before.
        for b in range(np.uint32(first), np.uint32(right.shape[1])):
            cells[bucket, b, np.uint8(right[np.uint32(row), b])] += moment
    return cells


@compiled
def _excess(cells: Ints) -> float:
    """A z-score for overdispersion of the cells' sums, with each side's main effects removed."""
    sums, squares = (cells >> 32) / _UNIT, (cells & 0xFFFFFFFF) / _UNIT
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
