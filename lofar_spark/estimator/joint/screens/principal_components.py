"""A history's leading principal components, which need no label.

They come from the IDs that lists hold together, so IDs that resemble each other get close vectors.
"""

import numpy as np

from lofar_spark.estimator.joint.fitting.terms import RANK, Term
from lofar_spark.metrics import Singles

_POWER_ITERATIONS = 4


def principal_components(history: Term) -> Singles:
    """[IDs, RANK], by subspace iteration. Pooled over a list, they are white."""
    masses = history.masses()
    # As in correspondence analysis, but damped, or a few rare IDs would make each component.
    scales = (1 / (masses + masses[masses > 0].mean())).astype(np.float32)[:, None]
    vectors = np.random.default_rng(0).normal(size=(history.width, RANK)).astype(np.float32)
    pooled = centred(history.pooled(vectors))
    for _ in range(_POWER_ITERATIONS):
        vectors = scales * history.sums_by_id(pooled)
        pooled = centred(history.pooled(vectors))
        variances, axes = np.linalg.eigh(pooled.T.astype(np.float64) @ pooled / len(pooled))
        deviations = np.sqrt(variances.clip(1e-6 * variances[-1] + 1e-30))
        whitening = (axes / deviations).astype(np.float32)
        vectors, pooled = vectors @ whitening, pooled @ whitening
    return vectors


def centred(values: Singles) -> Singles:
    return np.asarray(values - values.mean(axis=0, dtype=np.float64).astype(np.float32))
