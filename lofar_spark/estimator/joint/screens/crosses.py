"""The screen for crosses: which two features' frequent IDs explain a residual only together."""

import math

import numpy as np

from lofar_spark.estimator.compiled import compiled
from lofar_spark.estimator.joint.fitting.terms import BUCKETS
from lofar_spark.estimator.joint.screens.subsample import CELL_RIDGE, MAX_ROWS
from lofar_spark.metrics import Floats, Ints, Singles

_UNIT = 2**31 // (2 * MAX_ROWS)
"""Residuals have a mean square of 1, so their sums fit into 32 bits in this fixed point."""


def cross_scores(left: Ints, right: Ints, residuals: Singles, is_same: bool) -> Floats:
    """For each row of buckets on the left and each on the right, a z-score of their interaction.

    When both sides are the same, only the part above the diagonal is filled in.
    """
    # One integer holds a residual and its square in fixed point, so a row costs one addition.
    sums, squares = (np.rint(own * _UNIT).astype(np.int64) for own in (residuals, residuals**2))
    return _interactions(left, np.ascontiguousarray(right.T), sums << 32 | squares, is_same)


@compiled
def _interactions(left: Ints, right: Ints, moments: Ints, is_same: bool) -> Floats:
    """`left` is [features, rows], and `right` [rows, features]."""
    scores = np.zeros((len(left), right.shape[1]))
    totals = _cells(np.zeros_like(left[0]), right, moments, 0, -1)[0]
    for a in range(len(left)):
        # The commonest bucket, which is often the placeholder, is what the others leave over.
        first, commonest = a + 1 if is_same else 0, int(np.bincount(left[a]).argmax())
        cells = _cells(left[a], right, moments, first, commonest)
        cells[commonest] = totals - cells.sum(axis=0)
        for b in range(first, right.shape[1]):
            scores[a, b] = _excess((cells[:, b] >> 32) / _UNIT, (cells[:, b] & 0xFFFFFFFF) / _UNIT)
    return scores


@compiled
def _cells(left: Ints, right: Ints, moments: Ints, first: int, skipped: int) -> Ints:
    """[left bucket, right feature, its bucket]. No addition waits for the one before."""
    cells = np.zeros((BUCKETS, right.shape[1], BUCKETS), np.int64)
    for row in np.flatnonzero(left != skipped):
        bucket, moment = np.uint8(left[row]), moments[row]
        for b in range(np.uint32(first), np.uint32(right.shape[1])):
            cells[bucket, b, np.uint8(right[np.uint32(row), b])] += moment
    return cells


@compiled
def _excess(sums: Floats, squares: Floats) -> float:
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
