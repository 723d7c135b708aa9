"""From a rate for each ID to a prediction for each row (the paper's stage 5)."""

from typing import Literal

import numpy as np

from lofar_spark.estimator.compiled import compiled
from lofar_spark.estimator.lists import Exploded
from lofar_spark.metrics import Floats, Ints


def aggregate(rates: Floats, lists: Exploded, how: Literal["mean", "median", "max"]) -> Floats:
    """Weighted lists always take their weighted mean."""
    if lists.weights is not None:
        sums = np.bincount(lists.rows, rates[lists.codes] * lists.weights)
        return np.asarray(sums / np.bincount(lists.rows, lists.weights))
    match how:
        case "mean":
            return _means(rates, lists.offsets, lists.rows, lists.codes)
        case "max":
            return np.maximum.reduceat(rates[lists.codes], lists.offsets[:-1])
        case "median":
            return _medians(rates[lists.codes], lists.offsets)


@compiled
def _means(rates: Floats, offsets: Ints, rows: Ints, codes: Ints) -> Floats:
    means = np.zeros(len(offsets) - 1)
    for at in range(len(codes)):
        means[np.uint32(rows[at])] += rates[np.uint32(codes[at])]
    means /= offsets[1:] - offsets[:-1]
    return means


@compiled
def _medians(values: Floats, offsets: Ints) -> Floats:
    medians = np.empty(len(offsets) - 1)
    for row in range(len(medians)):
        medians[row] = np.median(values[offsets[row] : offsets[row + 1]])
    return medians
