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

MIN_WEIGHT_RATIO = 1e-9
"""A smaller share of the largest weight would be lost to rounding in sums over many rows."""
_BLOCKS = 32
"""An error from so many blocks is itself known to an eighth."""
_FEW_ROWS = 100
"""With fewer effective rows in a class, the error of its rate is far from normal."""


@dataclass(frozen=True)
class Outcomes:
    """What happened in the evaluated rows. `groups` numbers rows that are not independent.

    `positive` holds booleans or, for a label that is a share, numbers from 0 to 1. `blocks` are a
    few large groups, such as spans of time. They can only make an error larger.
    """

    positive: np.ndarray
    weights: Floats
    groups: Ints | None = None
    blocks: Ints | None = None

    @classmethod
    def of(cls, labels: np.ndarray, weights: Floats, groups: Ints | None = None) -> "Outcomes":
        """From labels of either kind, as numbers."""
        is_binary = ((labels == 0) | (labels == 1)).all()
        return cls(labels == 1 if is_binary else labels.astype(np.float64), weights, groups)

    @property
    def is_binary(self) -> bool:
        return bool(self.positive.dtype == np.bool_)

    def expanded(self) -> tuple[Ints, "Outcomes"]:
        """Each share as a positive and a negative row that divide its weight, and their places."""
        rows = np.arange(len(self.positive))
        if self.is_binary:
            return rows, self
        weights = np.append(self.weights * self.positive, self.weights * (1 - self.positive))
        kept = np.flatnonzero(weights)
        return np.tile(rows, 2)[kept], Outcomes(kept < len(rows), weights[kept])

    @property
    def class_weights(self) -> list[Floats]:
        """The weights of negative and of positive rows. Shares are all of one class."""
        if not self.is_binary:
            return [self.weights]
        return [self.weights[~self.positive], self.weights[self.positive]]

    @property
    def positive_weight(self) -> float:
        own = self.weights[self.positive] if self.is_binary else self.weights * self.positive
        return float(own.sum())

    @cached_property
    def total_weight(self) -> float:
        return float(self.weights.sum())

    @cached_property
    def is_unweighted(self) -> bool:
        return bool((self.weights == 1).all())

    @cached_property
    def positive_rate(self) -> float:
        return self.positive_weight / self.total_weight

    @property
    def entropy(self) -> float:
        rate = self.positive_rate
        return -(rate * math.log(rate) + (1 - rate) * math.log1p(-rate))

    @cached_property
    def _scaled_weights(self) -> Floats:
        """Squares of raw weights could overflow. A power of two changes no digit of a result."""
        return self.weights / _power_of_two(self.total_weight)

    @cached_property
    def class_rows(self) -> tuple[Ints, Ints]:
        """The places of the negative rows and of the positive ones, for a binary label."""
        return np.flatnonzero(~self.positive), np.flatnonzero(self.positive)

    def losses(self, predictions: Floats | float) -> Floats:
        return log_losses(predictions, self.positive)

    def mean(self, values: Floats | Singles) -> float:
        weighted = values if self.is_unweighted else values * self.weights
        return float(weighted.sum(dtype=np.float64)) / self.total_weight

    def standard_error(self, values: Floats) -> float:
        """The standard error of `mean(values)`, from the sums of rows or of groups."""
        scale = _power_of_two(self.total_weight)
        residuals = np.subtract(values, self.mean(values), dtype=np.float64)
        residuals *= self._scaled_weights
        of_blocks = 0.0 if self.blocks is None else _variance_of_sum(residuals, self.blocks)
        variance = max(_variance_of_sum(residuals, self.groups), of_blocks)
        return math.sqrt(variance) / (self.total_weight / scale)


def _variance_of_sum(residuals: Floats, clusters: Ints | None) -> float:
    if clusters is not None:
        residuals = np.bincount(clusters, residuals)[np.bincount(clusters) > 0].astype(np.float64)
    return float(np.square(residuals).sum()) * len(residuals) / max(len(residuals) - 1, 1)


def blocks_of(bonds: np.ndarray) -> Ints:
    """Cuts rows into blocks of about equal size, which keep equal and near `bonds` together."""
    cuts = np.arange(1, _BLOCKS) / _BLOCKS
    starts = np.quantile(bonds, cuts, method="lower") if len(bonds) else bonds
    return np.searchsorted(starts, bonds, "right").astype(np.int8)


@dataclass(frozen=True)
class Quality:
    log_loss: float
    ne: float
    auc: float
    average_precision: float


def log_losses(predictions: Floats | float, positive: np.ndarray) -> Floats:
    """Each row's log loss. Predictions lie strictly between 0 and 1."""
    if positive.dtype == np.bool_:
        return np.asarray(-np.log(np.abs(np.subtract(predictions, ~positive, dtype=np.float64))))
    return np.asarray(-positive * np.log(predictions) - (1 - positive) * np.log1p(-predictions))


def evaluate(predictions: Floats, outcomes: Outcomes, losses: Floats | None = None) -> Quality:
    """`losses` are those of the predictions, if the caller has them already."""
    log_loss = outcomes.mean(outcomes.losses(predictions) if losses is None else losses)
    ne = log_loss / outcomes.entropy
    if not outcomes.is_binary:
        rows, outcomes = outcomes.expanded()
        predictions = predictions[rows]
    return Quality(log_loss, ne, *_ordering(predictions, outcomes))


def ne_difference(losses: Floats, reference: Floats, outcomes: Outcomes) -> tuple[float, float]:
    """NE minus the reference's NE on the same rows, and its paired standard error."""
    difference = losses - reference
    entropy = outcomes.entropy
    return outcomes.mean(difference) / entropy, outcomes.standard_error(difference) / entropy


def bounded(weights: Floats) -> Floats:
    """Scales the largest weight to about 1, and raises any below `MIN_WEIGHT_RATIO` to that."""
    if not len(weights):
        return weights
    scaled = weights / _power_of_two(float(weights.max()))
    return np.where(weights > 0, np.maximum(scaled, MIN_WEIGHT_RATIO), 0)


def effective_rows(weights: Floats) -> float:
    """Kish's effective sample size: how many equal rows would give as precise a mean."""
    shares = weights / weights.max()
    return float(shares.sum() ** 2 / np.square(shares).sum())


def weight_error(fit: Outcomes, scored: Outcomes, reference_losses: Floats) -> float:
    """The error of a gain in NE that comes from uneven weights, and that the rows cannot show.

    A few heavy rows decide the positive rate, so a feature can beat the reference by predicting
    another level, and their residuals are too few to reveal that. The first term is four times the
    expected loss from the variance that the weights add to the log odds. The second is all that a
    better level could gain, and fades as the effective rows grow. Both are 0 if weights are equal
    within each class.
    """
    variance = _added_variance(fit) + _added_variance(scored)
    rate, entropy = scored.positive_rate, scored.entropy
    miscalibration = max(scored.mean(reference_losses) - entropy, 0)
    error = 2 * variance * rate * (1 - rate) + min(_FEW_ROWS * variance, 1) * miscalibration
    return error / entropy


def _added_variance(outcomes: Outcomes) -> float:
    """What uneven weights add to the variance of the log odds. Shares vary less than coins do."""
    if outcomes.is_binary:
        classes = filter(len, outcomes.class_weights)
        return sum(max(1 / effective_rows(w) - 1 / len(w), 0) for w in classes)
    rate, shares = outcomes.positive_rate, outcomes.weights / outcomes.total_weight
    whole = float(np.square(shares * (outcomes.positive - rate)).sum()) / (rate * (1 - rate)) ** 2
    return whole * max(1 - effective_rows(shares) / len(shares), 0)


def _power_of_two(value: float) -> float:
    """The largest power of two that is at most this positive value."""
    return math.ldexp(1, math.frexp(value)[1] - 1)


def _ordering(predictions: Floats, outcomes: Outcomes) -> tuple[float, float]:
    """AUC and average precision. Predictions that are equal as float32 tie."""
    rounded = predictions.astype(np.float32)
    positives, positive_mass = _in_order(rounded, outcomes, outcomes.class_rows[1])
    negatives, negative_mass = _in_order(rounded, outcomes, outcomes.class_rows[0])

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
    values: NDArray[np.float32], outcomes: Outcomes, chosen: Ints
) -> tuple[NDArray[np.float32], Floats]:
    """The chosen values, sorted, and the weight that lies before each and after the last."""
    values = values.take(chosen, mode="clip")
    if outcomes.is_unweighted:
        return np.sort(values), np.arange(len(values) + 1, dtype=np.float64)
    order = np.argsort(values, kind="stable")
    weights = outcomes.weights[chosen[order]] / _power_of_two(outcomes.total_weight)
    return values[order], np.append(0.0, np.cumsum(weights))
