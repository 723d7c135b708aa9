"""The sample, as the estimator takes it."""

from functools import lru_cache

import numpy as np

from lofar_spark.estimator.rows import Rows, Target
from lofar_spark.runs.sample import UNLABELLED, Role, Sample


@lru_cache(maxsize=1)
def rows_and_targets(sample: Sample, may_drift: bool = False) -> tuple[Rows, dict[str, Target]]:
    """`may_drift` says that the roles may follow time. Cached, as it serves every feature."""
    fit, score, *others = (sample.rows(role) for role in Role)
    rows = Rows(
        fit=fit,
        score=score,
        later=tuple(filter(len, [score, *others])) if may_drift else (),
        fit_weights=None if sample.weights is None else sample.weights[fit],
        times=sample.times,
    )
    return rows, {label: _target(sample, label, rows) for label in sample.labels}


def _target(sample: Sample, label: str, rows: Rows) -> Target:
    fit = sample.outcomes(label, sample.rows(Role.FIT, label))
    outcomes = sample.outcomes(label, sample.rows(Role.SCORE, label))
    return Target(
        fit_labels=sample.labels[label][rows.fit],
        fit_weights=None if rows.fit_weights is None else rows.fit_weights / np.mean(fit.weights),
        scored=sample.labels[label][rows.score] != UNLABELLED,
        outcomes=outcomes,
        reference_losses=outcomes.losses(fit.positive_rate),
    )
