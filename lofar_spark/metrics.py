"""Quality of predicted probabilities. Both jobs use these, so their figures can be compared."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.signedinteger[Any]]
Bools = NDArray[np.bool_]


@dataclass(frozen=True)
class Outcomes:
    """What happened in the evaluated rows. `groups` numbers rows that are not independent."""

    positive: Bools
    weights: Floats
    groups: Ints | None = None

    @cached_property
    def total_weight(self) -> float:
        return float(self.weights.sum())

    @cached_property
    def positive_rate(self) -> float:
        return float(self.weights[self.positive].sum()) / self.total_weight

    @property
    def entropy(self) -> float:
        rate = self.positive_rate
        return -(rate * math.log(rate) + (1 - rate) * math.log1p(-rate))

    def losses(self, predictions: Floats | float) -> Floats:
        """Each row's log loss. Predictions lie strictly between 0 and 1."""
        return -np.log(np.abs(np.subtract(predictions, ~self.positive, dtype=np.float64)))

    def mean(self, values: Floats) -> float:
        return float((values * self.weights).sum()) / self.total_weight

    def standard_error(self, values: Floats) -> float:
        """The standard error of `mean(values)`, from the sums of rows or of groups."""
        residuals = (values - self.mean(values)) * self.weights
        if self.groups is not None:
            sums = np.bincount(self.groups, residuals)
            residuals = sums[np.bincount(self.groups) > 0].astype(np.float64)
        units = len(residuals)
        variance = float(np.square(residuals).sum()) * units / max(units - 1, 1)
        return math.sqrt(variance) / self.total_weight


@dataclass(frozen=True)
class Quality:
    log_loss: float
    ne: float
    auc: float
    average_precision: float


def evaluate(predictions: Floats, outcomes: Outcomes) -> Quality:
    log_loss = outcomes.mean(outcomes.losses(predictions))
    return Quality(log_loss, log_loss / outcomes.entropy, *_ordering(predictions, outcomes))


def ne_difference(losses: Floats, reference: Floats, outcomes: Outcomes) -> tuple[float, float]:
    """NE minus the reference's NE on the same rows, and its paired standard error."""
    difference = losses - reference
    entropy = outcomes.entropy
    return outcomes.mean(difference) / entropy, outcomes.standard_error(difference) / entropy


def _ordering(predictions: Floats, outcomes: Outcomes) -> tuple[float, float]:
    """AUC and average precision from one sort. Predictions that are equal as float32 tie."""
    # Positive floats sort as their bits do, and sorting plain integers beats argsort severalfold.
    keys = predictions.astype(np.float32).view(np.int32).astype(np.int64) << 32
    keys |= np.arange(len(keys))
    keys = np.sort(keys)[::-1]
    rows, bits = keys & 0xFFFFFFFF, keys >> 32
    tie_ends = np.append(np.flatnonzero(bits[1:] != bits[:-1]), len(rows) - 1)

    weights = outcomes.weights[rows]
    called = np.cumsum(weights)[tie_ends]
    hits = np.cumsum(weights * outcomes.positive[rows])[tie_ends]
    misses = called - hits
    new_hits, new_misses = np.diff(hits, prepend=0.0), np.diff(misses, prepend=0.0)
    auc = (new_misses * (hits - new_hits / 2)).sum() / (hits[-1] * misses[-1])
    return float(auc), float((new_hits * hits / called).sum() / hits[-1])
