"""From a rate for each ID to a prediction for each row (the paper's stage 5)."""

from typing import Literal

import numpy as np

from lofar_spark.estimator.compiled import compiled
from lofar_spark.estimator.lists import Exploded
from lofar_spark.metrics import Floats, Ints, Singles


def aggregate(rates: Floats, lists: Exploded, how: Literal["mean", "median", "max"]) -> Floats:
    """Weighted lists always take their weighted mean."""
    if how == "mean" or lists.weights is not None:
        return _means(rates, lists.rows, lists.codes, lists.weights)
    if how == "max":
        return np.maximum.reduceat(rates[lists.codes], lists.offsets[:-1])
    return _medians(rates[lists.codes], lists.offsets)


@compiled
def _means(rates: Floats, rows: Ints, codes: Ints, weights: Singles | None) -> Floats:
    sums, totals = np.zeros((2, rows[-1] + 1 if len(rows) else 0))
    for at in range(len(codes)):
        row, weight = np.uint32(rows[at]), 1.0 if weights is None else weights[at]
        sums[row] += weight * rates[np.uint32(codes[at])]
        totals[row] += weight
    return np.asarray(sums / totals)


@compiled
def _medians(values: Floats, offsets: Ints) -> Floats:
    medians = np.empty(len(offsets) - 1)
    for row in range(len(medians)):
        medians[row] = np.median(values[offsets[row] : offsets[row + 1]])
    return medians
