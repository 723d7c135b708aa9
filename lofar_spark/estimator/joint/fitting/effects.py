"""Fits one term's effect for each ID, by ridge regression on what a prediction leaves over."""

from dataclasses import dataclass, replace

import numpy as np

from lofar_spark.estimator.joint.fitting.newton import descend
from lofar_spark.estimator.joint.fitting.prediction import Prediction
from lofar_spark.estimator.joint.fitting.slope import admit_slope, refit_slope
from lofar_spark.estimator.joint.fitting.terms import Term
from lofar_spark.metrics import Floats

_ROW_VARIANCES = np.geomspace(1e-5, 8, 40)
_MAX_RIDGE_INCREASES = 6


@dataclass(frozen=True)
class Effects:
    """`slope` is that of the term's inputs, and 0 if the model does without them."""

    values: Floats
    ridge: float
    slope: float = 0.0


@dataclass(frozen=True)
class Fit:
    """A term's effects, and the prediction that includes them."""

    effects: Effects
    prediction: Prediction


def fit_term(term: Term, before: Prediction) -> Fit:
    """Fits a slope for the inputs, if the scored rows admit one, and then effects for the rest.

    The ridge is that of empirical Bayes, or a larger one if the effects fade on scored rows.
    """
    slope = 0.0
    if term.inputs is not None:
        slope, before = admit_slope(term.inputs, before)
    derivatives = term.derivatives(*before.fitted.derivatives)

    def attempt(ridge: float) -> Fit:
        values, logits = descend(term, before.fitted, np.zeros(term.width), ridge, derivatives)
        return Fit(Effects(values, ridge, slope), replace(before, logits=logits))

    noise = before.dispersion
    scaled = derivatives.gradients / noise, derivatives.curvatures / noise
    best = attempt(noise * empirical_bayes_ridge(*scaled, term.mean_share))
    gain = best.prediction.gain_over(before)
    for _ in range(_MAX_RIDGE_INCREASES):
        if gain.expected >= gain.promised / 2:
            break
        stronger = attempt(4 * best.effects.ridge)
        if (other := stronger.prediction.gain_over(before)).expected <= gain.expected:
            break
        best, gain = stronger, other
    return best


def refit_term(term: Term, fit: Fit) -> Fit:
    slope, ridge, before = fit.effects.slope, fit.effects.ridge, fit.prediction
    if term.inputs is not None and slope:
        slope, before = refit_slope(term.inputs, before, slope)
    values, logits = descend(term, before.fitted, fit.effects.values, ridge)
    return Fit(Effects(values, ridge, slope), replace(before, logits=logits))


def empirical_bayes_ridge(gradients: Floats, curvatures: Floats, mean_share: float) -> float:
    """Empirical Bayes: one over the variance that the IDs' true effects are likely to have.

    An ID's gradient is normal with variance `h + v·h²`, for curvature `h` and effect variance `v`.
    A mean over long lists dilutes effects, so the variances tried grow with the lists.
    """
    seen = curvatures > 0
    if not seen.any():
        return 1.0
    gradients, curvatures = gradients[seen], curvatures[seen]
    # IDs of about the same curvature are pooled, so the cost does not grow with the grid.
    bands = (4 * np.log2(curvatures / curvatures.min())).astype(np.intp)
    ids, curvature, squares = (np.bincount(bands, w) for w in (None, curvatures, gradients**2))
    variances = _ROW_VARIANCES[:, None] / mean_share
    spreads = 1 + variances * curvature / np.maximum(ids, 1)
    evidence = (squares * variances / spreads - ids * np.log(spreads)).sum(axis=1) / 2
    return float(1 / np.average(variances[:, 0], weights=np.exp(evidence - evidence.max())))
