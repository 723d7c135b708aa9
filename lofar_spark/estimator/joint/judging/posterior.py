"""Empirical Bayes over all faint features, so that each counts for what its like are worth.

Shrinking them together also undoes the winner's curse: the best of many is not taken at its word.
"""

import numpy as np

from lofar_spark.metrics import Floats

_SHARES = np.linspace(-1, 1, 41)
"""What share of a feature's covariance a model may already have. Under 0, the model hides it."""
_POINTS, _REACH = 40, 5.0
_EM_STEPS = 200
_PSEUDO_FEATURES = 2.0
"""Spread evenly over a prior, so that a few features cannot make it rule anything out."""


def true_squares(values: Floats, errors: Floats, fresh: Floats, its_errors: Floats) -> list[Floats]:
    """The mean and the variance of each true covariance's square, and then both again.

    The second pair is a one-step estimator from `fresh` measurements of the covariances. The square
    is linearised at the posterior mean, so a wrong prior leaves no first-order bias.
    """
    weights, points = _posterior(values, errors)
    means = _moments(weights, points)[0]
    rest, of_rest = _moments(weights, np.square(points - means[:, None]))
    again = means * (2 * fresh - means) + rest, np.square(2 * means * its_errors) + of_rest
    return [*_moments(weights, np.square(points)), *again]


def _posterior(values: Floats, errors: Floats) -> tuple[Floats, Floats]:
    """Weights for the points that each true covariance may be. Reversed effects count for nothing.

    The prior is a point at 0 and a mixture of half-normals (Stephens, Biostatistics 2017).
    """
    least, most = float(np.median(errors)), 2 * float(np.abs(values).max())
    scales = least * 2.0 ** np.arange(max(np.log2(most / least + 1) + 1, 2))
    lowest, highest = (values - _REACH * errors).clip(0), values.clip(0) + _REACH * errors
    step = (highest - lowest)[:, None] / _POINTS
    points = lowest[:, None] + step * (np.arange(_POINTS) + 0.5)
    logs = -np.square((values[:, None] - np.pad(points, [(0, 0), (1, 0)])) / errors[:, None]) / 2
    likelihoods = np.exp(logs - logs.max(axis=1, keepdims=True))
    densities = np.exp(-np.square(points[:, :, None] / scales) / 2) / scales * (2 / np.pi) ** 0.5
    joint = (likelihoods[:, 1:] * step)[:, :, None] * densities
    prior = _mixture(np.column_stack([likelihoods[:, 0], joint.sum(axis=1)]))
    posterior = np.column_stack([likelihoods[:, 0] * prior[0], joint @ prior[1:]])
    return posterior, np.pad(points, [(0, 0), (1, 0)])


def shares_left(
    values: Floats, errors: Floats, explained: Floats, its_errors: Floats
) -> tuple[Floats, Floats]:
    """The mean and the variance of the share of each gain that is left beside a model.

    The model has `explained` of each covariance, which is a share t. One slope for the feature's
    effects would still gain (1 - t)² of it, and effects that are fitted anew up to 1 - t.
    """
    grain = (_SHARES[1] - _SHARES[0]) * values / 2
    variances = np.square(np.hypot(its_errors, grain))[:, None] + np.outer(errors, _SHARES) ** 2
    misses = explained[:, None] - np.outer(values, _SHARES)
    logs = -(np.square(misses) / variances + np.log(variances)) / 2
    # The covariance of a feature with no signal is noise, of which no share means anything.
    logs *= (values > 3 * errors)[:, None]
    likelihoods = np.exp(logs - logs.max(axis=1, keepdims=True))
    posterior = likelihoods * _mixture(likelihoods[values > 3 * errors])
    most = 1 - _SHARES
    mean, variance = _moments(posterior, (most + np.square(most))[None] / 2)
    return mean, variance + _moments(posterior, np.square(most * _SHARES)[None] / 12)[0]


def _mixture(likelihoods: Floats) -> Floats:
    """The weights of a prior's components, by EM, from [feature, component]."""
    components = likelihoods.shape[1]
    prior = np.full(components, 1 / components)
    for _ in range(_EM_STEPS):
        counts = prior * ((1 / (likelihoods @ prior).clip(1e-300)) @ likelihoods)
        prior = (counts + _PSEUDO_FEATURES / components) / (counts.sum() + _PSEUDO_FEATURES)
    return prior


def _moments(weights: Floats, values: Floats) -> tuple[Floats, Floats]:
    weights = weights / weights.sum(axis=1, keepdims=True).clip(1e-300)
    mean = (weights * values).sum(axis=1)
    return mean, (weights * np.square(values - mean[:, None])).sum(axis=1)
