"""Fits the slope of a background input or an affinity, by logistic regression on the scored rows.

The fitted rows cannot serve. Under a split by time or by group, they have background rows from
their own session or user, and new rows have not.
"""

from dataclasses import replace

import numpy as np

from lofar_spark.estimator.joint.prediction import Prediction, sigmoid
from lofar_spark.metrics import Floats, Singles

_MIN_Z = 2.0
"""About one input in forty without signal passes, and adds too little to enter the model."""
_MAX_STEPS = 8
_SMALL_GAIN = 0.01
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
    slope = _best_change(inputs.take(before.training.scored), before)
    return (slope, _shifted(before, slope * inputs, optimism)) if slope > 0 else (0.0, before)


def refit_slope(inputs: Singles, prediction: Prediction, slope: float) -> tuple[float, Prediction]:
    """Fits a slope again, given the terms that came after it. It does not fall below 0."""
    change = max(_best_change(inputs.take(prediction.training.scored), prediction), -slope)
    return slope + change, _shifted(prediction, change * inputs, 0.0)


def score_test(inputs: Singles, before: Prediction) -> tuple[float, float]:
    """The z-score of a slope, and the nats by which fitting it would overstate a gain."""
    scored, groups = inputs.take(before.training.scored), before.training.outcomes.groups
    residuals, curvatures = _derivatives(before, before.scored_logits)
    centred = _centred(scored, curvatures)
    information = float((curvatures * np.square(centred)).sum())
    if information <= _MIN_VARIANCE * curvatures.sum():
        return 0.0, 0.0
    gradients = residuals * centred
    sums = gradients if groups is None else np.bincount(groups, gradients)
    variance = max(float(np.square(sums).sum()), information)
    return float(gradients.sum()) / variance**0.5, variance / information


def _partialled_out(inputs: Singles, before: Prediction) -> Singles:
    """The input less its regression on the model's logits."""
    curvatures = before.scored_curvatures + 1e-30
    logits = before.logits - np.float32(np.average(before.scored_logits, weights=curvatures))
    scored = logits.take(before.training.scored)
    covariance = (curvatures * scored * inputs.take(before.training.scored)).sum()
    variance = (curvatures * (np.square(scored) + _MIN_VARIANCE)).sum()
    return inputs - np.float32(covariance / variance) * logits


def _best_change(scored: Singles, before: Prediction) -> float:
    """Damped Newton steps for the slope and an intercept, so that a drifting rate is no slope."""
    logits, slope = before.scored_logits, 0.0
    for _ in range(_MAX_STEPS):
        residuals, curvatures = _derivatives(before, logits)
        centred, total = _centred(scored, curvatures), curvatures.sum()
        gradient = (residuals * centred).sum()
        information = (curvatures * np.square(centred)).sum() + 1e-30
        # The input's spread where it is not near 0, which bounds the step for a sparse input too.
        spread = np.sqrt((curvatures * np.square(np.square(centred))).sum() / information) + 1e-30
        step = np.arcsinh(gradient / information * spread) / spread
        shift = np.arcsinh(residuals.sum() / total)
        logits, slope = logits + (step * centred + shift).astype(np.float32), slope + float(step)
        if step * gradient + shift * residuals.sum() < _SMALL_GAIN:
            break
    return slope


def _shifted(before: Prediction, change: Singles, optimism: float) -> Prediction:
    """Adds the change, and fits the intercept again on the fitted rows."""
    prediction = before.plus(change, optimism)
    for _ in range(_MAX_STEPS):
        residuals, curvatures = prediction.fit_derivatives
        gradient = float(residuals.sum(dtype=np.float64))
        shift = float(np.arcsinh(gradient / (float(curvatures.sum()) + 1e-30)))
        if shift * gradient < _SMALL_GAIN:
            break
        prediction = prediction.plus(np.full(1, shift, np.float32))
    return prediction


def _derivatives(prediction: Prediction, logits: Singles) -> tuple[Floats, Floats]:
    outcomes, probabilities = prediction.training.outcomes, sigmoid(logits)
    curvatures = outcomes.weights * (probabilities * (1 - probabilities)) + 1e-30
    return outcomes.weights * (outcomes.positive - probabilities), curvatures


def _centred(values: Singles, weights: Floats) -> Floats:
    return values.astype(np.float64) - float(np.average(values, weights=weights))
