"""The sample's training rows in folds, for `--folds`."""

from functools import lru_cache
from itertools import pairwise

import numpy as np

from lofar_spark.errors import InputError
from lofar_spark.estimator.rows import Folds, Target
from lofar_spark.metrics import Ints
from lofar_spark.runs.sample import UNLABELLED, Role, Sample
from lofar_spark.runs.targets import bounded_outcomes, target_of
from lofar_spark.sampling.splits import assign_folds
from lofar_spark.sampling.strata import Strata


@lru_cache(maxsize=1)
def folds_of(sample: Sample, count: int) -> Folds:
    """Cached, as it serves every feature."""
    assert sample.identities is not None
    training = np.flatnonzero(sample.roles <= Role.SCORE).astype(np.int32)
    labels = sorted(sample.labels, reverse=True)
    strata = Strata(labels).encode([sample.labels[n][training].astype(np.int64) for n in labels])
    groups = None if sample.groups is None else sample.groups[training]
    fold_of = assign_folds(sample.identities[training], strata, groups, count)

    rows = training[np.argsort(fold_of, kind="stable")]
    bounds = np.unique(np.append(0, np.bincount(fold_of).cumsum()))
    return Folds(
        rows, bounds, {name: _target(sample, name, rows, bounds) for name in sample.labels}
    )


def _target(sample: Sample, label: str, rows: Ints, bounds: Ints) -> Target:
    labels = sample.labels[label][rows]
    scored = labels != UNLABELLED
    base_rates = np.empty(len(rows))
    for start, stop in pairwise(bounds):
        others = np.delete(rows, np.s_[start:stop])[np.delete(scored, np.s_[start:stop])]
        fit = bounded_outcomes(sample, label, others)
        if not 0 < fit.positive_weight < fit.total_weight:
            raise InputError(
                f"--folds cannot score label {label!r}: one fold has all the rows of a class.\n"
                "Take more rows, or leave --folds out."
            )
        base_rates[start:stop] = fit.positive_rate
    return target_of(sample, label, rows, rows, base_rates[scored])
