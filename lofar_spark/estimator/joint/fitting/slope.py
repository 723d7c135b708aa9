"""Fits the slope of a background input or an affinity, by logistic regression on the scored rows.

The fitted rows cannot serve. Under a split by time or by group, they have background rows from
their own session or user, and new rows have not.
"""

from dataclasses import replace

import numpy as np

from lofar_spark.estimator.joint.fitting.newton import (
    Column,
    descend,
    weighted_product,
    with_best_intercept,
)
from lofar_spark.estimator.joint.fitting.prediction import Prediction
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
        return 0.0, replace(before, refused_slopes=before.refused_slopes + 1)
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
    best = max(float(descend(column, before.scored, np.array([slope]))[0][0]), 0.0)
    after = before.plus(np.float32(best - slope) * inputs)
    return best, replace(after, logits=with_best_intercept(after.fitted))


def score_test(inputs: Singles, before: Prediction) -> tuple[float, float]:
    """The z-score of a slope, and the nats by which fitting it would overstate a gain."""
    scored, groups = inputs.take(before.training.scored), before.training.outcomes.groups
    residuals, curvatures = before.scored.derivatives
    at = Column(scored).derivatives(residuals, curvatures)
    if (information := float(at.curvatures[0])) <= _MIN_VARIANCE * at.intercept_curvature:
        return 0.0, 0.0
    gradients = residuals * (scored - at.means)
    sums = gradients if groups is None else np.bincount(groups, gradients)
    variance = max(float(np.square(sums).sum()), information)
    return float(at.gradients[0]) / variance**0.5, variance / information


def _partialled_out(inputs: Singles, before: Prediction) -> Singles:
    """The input less its regression on the model's logits."""
    curvatures, rows = before.scored.derivatives[1], before.training.scored
    at = Column(before.logits.take(rows)).derivatives(*before.scored.derivatives)
    logits = before.logits - np.float32(at.means[0])
    covariance = weighted_product(curvatures, logits.take(rows), inputs.take(rows))
    variance = at.curvatures[0] + _MIN_VARIANCE * at.intercept_curvature
    return inputs - np.float32(covariance / variance) * logits
