"""Quality of predicted probabilities. Both jobs use these, so their figures can be compared."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Singles = NDArray[np.float32]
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
    def is_unweighted(self) -> bool:
        return bool((self.weights == 1).all())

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
    """AUC and average precision. Predictions that are equal as float32 tie."""
    rounded = predictions.astype(np.float32)
    positives, positive_mass = _in_order(rounded, outcomes, outcomes.positive)
    negatives, negative_mass = _in_order(rounded, outcomes, ~outcomes.positive)

    # Both curves move up only at a positive row's prediction.
    starts = np.flatnonzero(np.append(True, positives[1:] != positives[:-1]))
    levels = positives[starts]
    hits = positive_mass[-1] - positive_mass[starts]
    new_hits = hits - np.append(hits[1:], 0)
    below = negative_mass[np.searchsorted(negatives, levels, "left")]
    not_above = negative_mass[np.searchsorted(negatives, levels, "right")]
    auc = (new_hits * (below + not_above)).sum() / (2 * positive_mass[-1] * negative_mass[-1])
    precision = hits / (hits + negative_mass[-1] - below)
    return float(auc), float((new_hits * precision).sum() / positive_mass[-1])


def _in_order(
    values: NDArray[np.float32], outcomes: Outcomes, chosen: Bools
) -> tuple[NDArray[np.float32], Floats]:
    """The chosen values, sorted, and the weight that lies before each and after the last."""
    values = values.compress(chosen)
    if outcomes.is_unweighted:
        return np.sort(values), np.arange(len(values) + 1, dtype=np.float64)
    order = np.argsort(values, kind="stable")
    return values[order], np.append(0.0, np.cumsum(outcomes.weights.compress(chosen)[order]))
