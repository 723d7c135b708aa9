"""Damped Newton steps on a logistic loss. They fit effects, slopes and intercepts alike."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Protocol

import numpy as np

from lofar_spark.estimator.compiled import compiled, vectorised
from lofar_spark.metrics import Floats, Singles

_LARGEST_LOGIT = 30
_SQUARINGS = 5
_TAYLOR_SERIES = tuple(np.float32(1 / math.factorial(power)) for power in range(8, -1, -1))
"""Together they give a probability to about six digits."""


@dataclass(frozen=True)
class LogisticLoss:
    """The loss of the first `logits`, as many as there are `labels`. The others move along."""

    logits: Singles
    labels: Singles
    weights: Singles

    @cached_property
    def derivatives(self) -> tuple[Singles, Singles]:
        """Each row's residual, and the curvature of its loss."""
        return _derivatives(self.logits, self.labels, self.weights)

    def line_search(self, change: Singles, descent: float, penalty: float = 0.0) -> float:
        """The share of a change that is best to second order, given the loss's rate of descent."""
        curvature = weighted_product(self.derivatives[1], change, change) + penalty
        return min(max(descent / (curvature + 1e-30), 0.0), 1.0)


@dataclass(frozen=True)
class Derivatives:
    """The likelihood's gradient and its Hessian's diagonal, for columns less their `means`.

    A frequent ID has nearly the same share of every long list. Uncentred, its effect would look
    like the intercept, and hardly move. A step of 1 moves a logit by about `scale`.
    """

    gradients: Floats
    curvatures: Floats
    means: Floats
    scale: float
    intercept_gradient: float
    intercept_curvature: float


class Design(Protocol):
    """A design matrix. Its fit ends at `max_steps`, or when logits move by under `small_step`."""

    max_steps: ClassVar[int]
    small_step: ClassVar[float]

    def derivatives(self, residuals: Singles, curvatures: Singles) -> Derivatives: ...

    def times(self, coefficients: Floats, intercept: float) -> Singles: ...


@dataclass(frozen=True)
class Column:
    """A design of one dense input. One that is all zeros leaves only the intercept to fit."""

    values: Singles
    max_steps: ClassVar[int] = 12
    small_step: ClassVar[float] = 0.005

    def derivatives(self, residuals: Singles, curvatures: Singles) -> Derivatives:
        gradient, curvature, mean, *totals = _moments(self.values, residuals, curvatures)
        return Derivatives(np.array([gradient]), np.array([curvature]), np.array([mean]), *totals)

    def times(self, coefficients: Floats, intercept: float) -> Singles:
        return np.float32(coefficients[0]) * self.values + np.float32(intercept)


def descend(
    design: Design,
    loss: LogisticLoss,
    coefficients: Floats,
    ridge: float = 1e-30,
    at_start: Derivatives | None = None,
) -> tuple[Floats, Singles]:
    """New coefficients and logits, by steps with the Hessian's diagonal. One is often enough.

    The intercept moves too, with no penalty. Only the logits keep it.
    """
    for _ in range(design.max_steps):
        at, at_start = at_start or design.derivatives(*loss.derivatives), None
        gradient = at.gradients - ridge * coefficients
        # Far from the present rate the loss is not quadratic, and a full step would overshoot.
        step = np.arcsinh(gradient / (at.curvatures + ridge) * at.scale) / at.scale
        shift = np.arcsinh(at.intercept_gradient / at.intercept_curvature)
        change = design.times(step, shift - (step * at.means).sum())

        # IDs that share rows would each take the whole step, so its length is found for all.
        descent = float((gradient * step).sum() + shift * at.intercept_gradient)
        length = loss.line_search(change, descent, ridge * float(np.square(step).sum()))
        change *= np.float32(length)
        change += loss.logits
        coefficients, loss = coefficients + length * step, replace(loss, logits=change)
        if length * descent < design.small_step**2 * at.intercept_curvature:
            break
    return coefficients, loss.logits


def with_best_intercept(loss: LogisticLoss) -> Singles:
    return descend(Column(np.zeros_like(loss.logits)), loss, np.zeros(1))[1]


@vectorised
def sigmoid(logits: Singles) -> Singles:
    """A call of `exp` would rule out vector code, so this squares a Taylor series of its root."""
    probabilities, one = np.empty(len(logits), np.float32), np.float32(1)
    for row in range(len(logits)):
        root = min(abs(logits[row]), np.float32(_LARGEST_LOGIT)) / np.float32(2**_SQUARINGS)
        odds = np.float32(0)
        for coefficient in _TAYLOR_SERIES:
            odds = odds * root + coefficient
        for _ in range(_SQUARINGS):
            odds *= odds
        lower = one / (one + odds)
        probabilities[row] = lower if logits[row] < 0 else one - lower
    return probabilities


@compiled
def _derivatives(logits: Singles, labels: Singles, weights: Singles) -> tuple[Singles, Singles]:
    residuals, curvatures = sigmoid(logits[: len(labels)]), np.empty(len(labels), np.float32)
    for row in range(len(labels)):
        curvatures[row] = weights[row] * residuals[row] * (np.float32(1) - residuals[row])
        residuals[row] = weights[row] * (labels[row] - residuals[row])
    return residuals, curvatures


@vectorised
def weighted_product(weights: Singles, one: Singles, other: Singles) -> float:
    """The weighted inner product over the first rows, as many as there are weights."""
    total = 0.0
    for row in range(len(weights)):
        total += float(weights[row]) * one[row] * other[row]
    return total


@vectorised
def _moments(values: Singles, residuals: Singles, curvatures: Singles) -> tuple[float, ...]:
    """The fields of `Derivatives`, for one column."""
    residual, mass, mean = 0.0, 1e-30, 0.0
    for row in range(len(residuals)):
        residual, mass = residual + residuals[row], mass + curvatures[row]
        mean += np.float64(curvatures[row]) * values[row]
    mean /= mass
    gradient = second = fourth = 0.0
    for row in range(len(residuals)):
        centred = values[row] - mean
        gradient += residuals[row] * centred
        second += curvatures[row] * centred**2
        fourth += curvatures[row] * centred**4
    # The input's spread where it is not near 0, which bounds the step for a sparse input too.
    return gradient, second, mean, (fourth / (second + 1e-30)) ** 0.5 + 1e-30, residual, mass
