"""Fits the slope of a background input or an affinity, by logistic regression on the scored rows.

The fitted rows cannot serve. Under a split by time or by group, they have background rows from
their own session or user, and new rows have not.
"""

from dataclasses import replace

import numpy as np

from lofar_spark.estimator.joint.fitting.newton import (
    Column,
    LogisticLoss,
    descend,
    weighted_product,
    with_best_intercept,
)
from lofar_spark.estimator.joint.fitting.prediction import Prediction, Training
from lofar_spark.metrics import Singles

_MIN_Z = 2.0
"""About one input in forty without signal passes, and adds too little to enter the model."""
_MIN_VARIANCE = 1e-6
"""Inputs have variance 1 over all rows, so one with less than this on scored rows is constant."""


def admit_slope(inputs: Singles, before: Prediction) -> tuple[float, Prediction]:
    """The slope and the prediction with it, if a one-sided score test passes. Else the slope is 0.

    The prediction records the optimism of this fit, by Takeuchi's information criterion.
    """
    z, optimism = score_test(inputs, before)
    if z <= _MIN_Z:
        # It may be worth all that its test asks for, which is two such errors.
        error = optimism or 1
        return 0.0, replace(before, refused_slopes=before.refused_slopes + error**2)
    # A rate also holds the effects of correlated features, which the model may have already.
    partial = _partialled_out(inputs, before)
    if (other := score_test(partial, before))[0] > z:
        inputs, optimism = partial, other[1]
    slope, after = refit_slope(inputs, before, 0.0)
    return (slope, replace(after, optimism=before.optimism + optimism)) if slope else (0.0, before)


def refit_slope(inputs: Singles, before: Prediction, slope: float) -> tuple[float, Prediction]:
    """Fits a slope, which does not fall below 0, and then the intercept on the fitted rows.

    The scored rows have an intercept of their own meanwhile, so that a drifting rate is no slope.
    """
    column = Column(inputs.take(before.training.scored))
    (best,), logits = descend(column, before.scored, np.array([slope]))
    if before.training.controls:
        at_best = replace(before.scored, logits=logits)
        gradient, _, information = _gradient(column, at_best, before.training)
        best += gradient / information if information else 0
    best = max(float(best), 0.0)
    after = before.plus(np.float32(best - slope) * inputs)
    return best, replace(after, logits=with_best_intercept(after.fitted))


def score_test(inputs: Singles, before: Prediction) -> tuple[float, float]:
    """The z-score of a slope, and the nats by which fitting it would overstate a gain."""
    column = Column(inputs.take(before.training.scored))
    gradient, variance, information = _gradient(column, before.scored, before.training)
    return (gradient / variance**0.5, variance / information) if information else (0.0, 0.0)


def _gradient(column: Column, loss: LogisticLoss, training: Training) -> tuple[float, float, float]:
    """The likelihood's gradient in a slope, its variance, and the Fisher information."""
    at = column.derivatives(*loss.derivatives)
    if (information := float(at.curvatures[0])) <= _MIN_VARIANCE * at.intercept_curvature:
        return 0.0, 0.0, 0.0
    of_rows = loss.derivatives[0] / loss.weights * (column.values - at.means)
    gradient, error = training.total_and_error(of_rows)
    # A few positives can vary less than they should by luck, so the model's variance is a floor.
    plain = training.outcomes.standard_error(of_rows) * training.outcomes.total_weight
    variance = error**2 * max(information / plain**2, 1) if plain else information
    return gradient, variance, information


def _partialled_out(inputs: Singles, before: Prediction) -> Singles:
    """The input less its regression on the model's logits."""
    curvatures, rows = before.scored.derivatives[1], before.training.scored
    at = Column(before.logits.take(rows)).derivatives(*before.scored.derivatives)
    logits = before.logits - np.float32(at.means[0])
    covariance = weighted_product(curvatures, logits.take(rows), inputs.take(rows))
    variance = at.curvatures[0] + _MIN_VARIANCE * at.intercept_curvature
    return inputs - np.float32(covariance / variance) * logits
