"""The sample, as the estimator takes it."""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from lofar_spark.estimator.rows import Fractions, Rows, Target
from lofar_spark.estimator.segments import segments_of
from lofar_spark.metrics import Floats, Ints, Outcomes, bounded, effective_rows, weight_error
from lofar_spark.runs.sample import UNLABELLED, Role, Sample


@lru_cache(maxsize=2)
def rows_and_targets(sample: Sample, may_drift: bool = False) -> tuple[Rows, dict[str, Target]]:
    """`may_drift` says that the roles may follow time. Cached, as it serves every feature."""
    fit, score, *others = (sample.rows(role) for role in Role)
    rows = Rows(
        fit=fit,
        score=score,
        later=tuple(filter(len, [score, *others])) if may_drift else (),
        fit_weights=None if sample.weights is None else bounded(sample.weights[fit]),
        times=sample.times,
        is_late=None if sample.times is None else sample.times[fit] >= first_late_time(sample),
    )
    return rows, {label: _target(sample, label, rows) for label in sample.labels}


def first_late_time(sample: Sample) -> float:
    """The last fifth of the `fit` rows starts at this time, as `score` is of the training rows."""
    assert sample.times is not None
    times = np.sort(sample.times[sample.roles == Role.FIT])
    return float(times[len(times) * 4 // 5]) if len(times) else np.inf


def _target(sample: Sample, label: str, rows: Rows) -> Target:
    fit = bounded_outcomes(sample, label, sample.rows(Role.FIT, label))
    return target_of(sample, label, rows.fit, rows.score, fit.positive_rate)


def target_of(
    sample: Sample, label: str, fit: Ints, score: Ints, base_rates: Floats | float
) -> Target:
    """`base_rates` are what the reference predicts for the `score` rows that have a label."""
    labels = sample.labels[label]
    labelled, scored = labels[fit] != UNLABELLED, labels[score] != UNLABELLED
    outcomes = bounded_outcomes(sample, label, score[scored])
    segments = segments_of(outcomes, sample.members(score[scored]))
    reference = outcomes.losses(base_rates)
    target = Target(labels[fit], None, scored, outcomes, reference, segments=segments)
    if label in sample.values:
        trials = sample.trials[label][fit] if label in sample.trials else np.ones(len(fit))
        target = replace(target, fractions=Fractions(sample.truth(label, fit).clip(0), trials))
    if sample.weights is not None or label in sample.trials:
        fitted = bounded_outcomes(sample, label, fit[labelled])
        error = weight_error(fitted, outcomes, target.reference_losses)
        target = replace(target, weight_error=error)
    if sample.weights is None:
        return target

    def of_fit_rows(weights: Floats) -> Floats:
        spread = np.zeros(len(fit))
        spread[labelled] = weights
        return spread

    weights = bounded(sample.weights[fit[labelled]])
    sampling = None if sample.sampling_weights is None else sample.sampling_weights[fit[labelled]]
    user = weights if sampling is None else weights / sampling
    mean = float(np.average(user, weights=sampling))
    scale = float(sample.weights[fit[labelled]].max()) / float(weights.max())
    return replace(
        target,
        fit_weights=of_fit_rows(weights / np.mean(weights)),
        user_weights=of_fit_rows(user / mean),
        sampling_weights=None if sampling is None else of_fit_rows(sampling),
        mean_user_weight=mean * scale,
    )


def bounded_outcomes(sample: Sample, label: str, rows: Ints) -> Outcomes:
    """The outcomes of these rows, with weights that can neither overflow nor vanish."""
    outcomes = sample.outcomes(label, rows)
    if sample.weights is None:
        return outcomes
    return replace(outcomes, weights=bounded(outcomes.weights))


def effective_training_rows(sample: Sample, label: str) -> tuple[float, int]:
    """The effective number of labelled `fit` and `score` rows, and their actual number.

    Only the user's weights count. Each class is taken by itself, so weights that merely undo a
    downsampling of negatives cost nothing.
    """
    rows = np.append(sample.rows(Role.FIT, label), sample.rows(Role.SCORE, label))
    weights = bounded(sample.row_weights(rows))
    if sample.sampling_weights is not None:
        weights = weights / sample.sampling_weights[rows]
    classes = replace(sample.outcomes(label, rows), weights=weights).class_weights
    kept = min(effective_rows(part) / len(part) for part in classes if len(part))
    return kept * len(rows), len(rows)
