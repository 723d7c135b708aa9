"""Counts by which all the source's rows can judge a feature. See docs/reference/joint.md.

A row pools its IDs by their mean, so each occurrence counts for its share of the row.
"""

import numpy as np

from lofar_spark.estimator.compiled import compiled
from lofar_spark.estimator.lists import PLACEHOLDER_CODE
from lofar_spark.estimator.rows import FIRST_BLOCK, JUDGING_BLOCKS, UNUSED, VALIDATING, PooledRows
from lofar_spark.metrics import Floats, Ints, Singles

OCCURRENCES = UNUSED
"""The spare slot counts plain occurrences, on which an ID's chance to be fitted or scored rests."""
_STEPS = 2.0**24
"""Amounts are rounded to so many steps in a row, so that their sums are exact in any order."""


def no_pooled_counts(codes: int) -> Floats:
    """[code, slot, negative or positive]."""
    return np.zeros((codes, FIRST_BLOCK + JUDGING_BLOCKS, 2))


def add_pooled_counts(
    cells: Floats, offsets: Ints, codes: Ints, weights: Singles | None, rows: PooledRows
) -> None:
    if len(codes) == len(offsets) - 1 and (offsets[1:] != offsets[:-1]).all():
        _add_scalars(cells, codes, *rows)
    else:
        _add(cells, offsets, codes, weights, *rows)


@compiled
def _add_scalars(
    cells: Floats, codes: Ints, slots: Ints, labels: Ints, sizes: Floats, shares: Floats
) -> None:
    """A row that is not used adds zeros, since a branch on its slot could not be predicted."""
    for row in range(len(slots)):
        code, slot = np.uint32(codes[row]), np.uint8(slots[row])
        is_used = (slot != UNUSED) & (labels[row] >= 0)
        amount, share = _STEPS * sizes[row] if is_used else 0.0, shares[row] if is_used else 0.0
        cells[code, OCCURRENCES, np.uint8(labels[row] > 0)] += is_used & (slot != VALIDATING)
        cells[code, slot, 0] += np.rint(amount * (1 - share)) / _STEPS
        cells[code, slot, 1] += np.rint(amount * share) / _STEPS


@compiled
def _add(
    cells: Floats,
    offsets: Ints,
    codes: Ints,
    weights: Singles | None,
    slots: Ints,
    labels: Ints,
    sizes: Floats,
    shares: Floats,
) -> None:
    for row in range(len(slots)):
        if slots[row] == UNUSED or labels[row] < 0:
            continue
        start, stop, slot = offsets[row], offsets[row + 1], np.uint8(slots[row])
        whole = float(max(stop - start, 1))
        if weights is not None and stop > start:
            whole = weights[start:stop].sum()
        for at in range(start, max(stop, start + 1)):
            code, amount = np.uint32(PLACEHOLDER_CODE), _STEPS * sizes[row] / whole
            if at < stop:
                code = np.uint32(codes[np.uint32(at)])
                amount *= 1.0 if weights is None else weights[at]
            cells[code, OCCURRENCES, np.uint8(labels[row])] += slot != VALIDATING
            cells[code, slot, 0] += np.rint(amount * (1 - shares[row])) / _STEPS
            cells[code, slot, 1] += np.rint(amount * shares[row]) / _STEPS
